//! The config behind `-name` and `-namespace`: tor-controller's OnionBalancedService, and the key in the pod's
//! Secret mount.

mod api;
mod object;
mod pod;
mod status;
mod subject;

pub use api::{API_VERSION, ApiError, KIND, bounded, connect};
pub use pod::{Pod, start};
pub use subject::{Fault, Present, Subject};
