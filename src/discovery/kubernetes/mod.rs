//! The config behind `-name` and `-namespace`: tor-controller's OnionBalancedService, and the key in the pod's
//! Secret mount. `frontends` has the config of `onionbraid controller`.

mod frontends;
mod object;
mod pod;
mod status;

pub use super::guard_secret::GuardSecret;
pub use frontends::{Frontend, Frontends, feed_of};
pub use object::{API_VERSION, KIND};
pub use pod::{Fault, Pod, Present, Subject, start};
