//! From a consensus and its microdescriptors to the two hash rings in force (rend-spec, section 2.2).

mod cache;
mod consensus;
mod microdesc;
mod period;
mod ring;
mod view;

pub use cache::Directory;
pub use consensus::{Consensus, ConsensusError, ConsensusParser, Params};
pub use microdesc::{Microdesc, MicrodescParser, identity_in};
pub use period::{NetworkKind, Slot};
pub use ring::{HsDir, Ring};
pub use view::NetworkView;
