//! The interface that every source of backends has.

use super::disk::Disk;
use crate::config::{Candidate, Warnings};

pub(super) trait Provider: Send {
    /// Records in `state` whatever has changed since the last call.
    ///
    /// It is called whenever anything may have changed, on a thread that may block. So it must return at once when
    /// it has nothing new, and must never wait for the network: a task does that, and wakes `follow`.
    fn refresh(&mut self, disk: &mut Disk, state: &mut ProviderState);
}

#[derive(Default)]
pub(super) struct ProviderState {
    /// The last good answer. `None` means not known yet, which is not the same as no backends.
    pub answer: Option<Answer>,
    /// Why the latest attempt gave no answer, or left a part of it as it was.
    pub trouble: Option<String>,
    /// Why backends cannot be joined, which holds no setting back.
    pub join_troubles: Vec<String>,
}

/// All of a source's backends, in order.
#[derive(Default)]
pub(super) struct Answer {
    pub backends: Vec<Candidate>,
    pub warnings: Warnings,
}
