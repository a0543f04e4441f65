//! How the process's file descriptors are shared out, so that peers of the servers can never use up those of probes.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For tor, the resolver and the files that are read.
const FOR_OTHER_WORK: usize = 64;
/// The HTTP port and the status socket.
const SERVERS: usize = 2;
const MOST_FOR_A_SERVER: usize = 256;
const FEWEST_FOR_A_SERVER: usize = 4;
/// The servers get only what is left beyond this.
const RESERVED_FOR_PROBES: usize = 128;
const FEWEST_FOR_PROBES: usize = 16;
/// Probes to one port of tor's each need a local port of their own, and Linux has 28,000 of those.
const MOST_FOR_PROBES: usize = 16_384;
const MOST_OF_USE: usize = FOR_OTHER_WORK + SERVERS * MOST_FOR_A_SERVER + MOST_FOR_PROBES;

#[derive(Clone, Copy)]
pub struct OpenFiles {
    limit: usize,
}

impl OpenFiles {
    /// Raises the soft limit as far as is allowed and of use.
    pub fn raise_limit() -> Self {
        let limits = getrlimit(Resource::Nofile);
        let raised = limits.maximum.unwrap_or(u64::MAX).min(MOST_OF_USE as u64);
        if limits.current.is_some_and(|current| current < raised) {
            _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limits });
        }
        Self::current()
    }

    pub(super) fn current() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self { limit: limit.min(MOST_OF_USE as u64) as usize }
    }

    pub(super) fn for_each_server(self) -> usize {
        let left = self.limit.saturating_sub(FOR_OTHER_WORK + RESERVED_FOR_PROBES);
        (left / SERVERS).clamp(FEWEST_FOR_A_SERVER, MOST_FOR_A_SERVER)
    }

    pub fn for_probes(self) -> usize {
        self.limit.saturating_sub(FOR_OTHER_WORK + SERVERS * self.for_each_server()).max(FEWEST_FOR_PROBES)
    }
}
