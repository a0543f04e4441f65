//! From a consensus and its microdescriptors to the two hash rings in force (rend-spec, section 2.2).

mod cache;
mod consensus;
mod microdesc;
mod period;
mod ring;

pub use cache::Directory;
pub use consensus::{Consensus, ConsensusError, ConsensusParser, Params};
pub use microdesc::{Microdesc, MicrodescParser, identity_in};
pub use period::{NetworkKind, Slot};
pub use ring::{HsDir, Ring};

use std::time::Duration;

use crate::time::UnixTime;

/// All that the balancer needs to know of the network, shared by every service.
#[derive(Debug)]
pub struct NetworkView {
    pub valid_after: UnixTime,
    pub valid_until: UnixTime,
    pub params: Params,
    /// The rings of the first and the second descriptor.
    pub rings: [Ring; 2],
    /// The index of the current ring.
    pub current: usize,
}

impl NetworkView {
    /// The ring on which clients with this consensus look, and the only one that HSFETCH can ask about.
    pub fn current_ring(&self) -> &Ring {
        &self.rings[self.current]
    }

    /// tor's "reasonably live": it goes on using a consensus for a day either side of its validity.
    pub fn is_usable_at(&self, now: UnixTime) -> bool {
        (self.valid_after - GRACE..=self.valid_until + GRACE).contains(&now)
    }
}

const GRACE: Duration = Duration::from_hours(24);
