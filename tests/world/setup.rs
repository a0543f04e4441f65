//! The size and kind of a new world.

use std::sync::Arc;

use onionbraid::config::WantedService;
use onionbraid::time::UnixTime;

use super::backends::BackendTor;
use crate::support::circuits::Profile;
use crate::support::synthetic;

#[derive(Clone, Copy)]
pub struct Setup {
    pub services: usize,
    /// Service 0 has the first this many backends, service 1 the next, and so on.
    pub backends_each: usize,
    /// Every second one is an HSDir.
    pub relays: u64,
    pub profile: Profile,
    /// It fixes everything that is left to chance.
    pub seed: u64,
    pub start: UnixTime,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            services: 1,
            backends_each: 3,
            relays: 200,
            profile: Profile::Loopback,
            seed: 0,
            // 2026-01-01 03:00:00 UTC, nine hours before the time period changes.
            start: UnixTime(1_767_236_400),
        }
    }
}

/// The same number gives the same frontend key.
pub fn service(number: usize, backends: &[BackendTor]) -> Arc<WantedService> {
    let key = synthetic::key(1_000_000 + number as u64);
    Arc::new(WantedService::new(key, backends.iter().map(|backend| backend.address().into()).collect()))
}
