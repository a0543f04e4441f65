//! How far the changes to what is wanted of one service have got.

use crate::config::Generation;

/// `since` is the first generation that is not confirmed.
#[derive(Clone, Copy)]
pub(super) enum Rollout {
    AwaitsSelection { since: Generation },
    AwaitsHsDirs { since: Generation },
    Confirmed,
}

impl Rollout {
    /// The first generation whose changes to this service are not known to be on the network.
    pub fn unconfirmed_since(self) -> Option<Generation> {
        match self {
            Self::AwaitsSelection { since } | Self::AwaitsHsDirs { since } => Some(since),
            Self::Confirmed => None,
        }
    }

    pub fn note_change(&mut self, generation: Generation) {
        *self = Self::AwaitsSelection { since: self.unconfirmed_since().unwrap_or(generation) };
    }

    /// A selection has been made with no backend pending.
    pub fn note_selection(&mut self) {
        if let Self::AwaitsSelection { since } = *self {
            *self = Self::AwaitsHsDirs { since };
        }
    }
}
