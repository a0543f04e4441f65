//! Lets a command see whether the daemon wants what the files say now.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::joined::Origin;
use super::wanted::{WantedBackend, WantedService, WantedState};

/// A hash of all that bears on what is published, and of no secret. It compares only within one build of onionbraid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    pub fn of(wanted: &WantedState) -> Self {
        let mut hasher = DefaultHasher::new();
        for service in &wanted.services {
            hash_service(service, &mut hasher);
        }
        Self(hasher.finish())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

fn hash_service(service: &WantedService, hasher: &mut DefaultHasher) {
    let WantedService {
        key,
        name,
        backends,
        barred: _,
        discover,
        max_points,
        health_check,
        audience,
        publicity,
        counter_kind,
        is_withdrawn,
        stray_client: _,
        may_lack_overrides: _,
    } = service;
    let delegated_until = key.delegation().map(|delegation| delegation.runs_out.0);
    (key.address(), delegated_until, name, max_points, health_check, counter_kind, is_withdrawn).hash(hasher);
    (audience.clients(), publicity).hash(hasher);
    discover.as_ref().map(|discover| &discover.addresses).hash(hasher);
    // A command knows nothing of the backends that have joined the daemon.
    let listed = backends.iter().filter(|backend| !matches!(backend.origin, Origin::Joined(_)));
    listed.clone().count().hash(hasher);
    for backend in listed {
        let WantedBackend {
            address,
            name,
            weight,
            admin,
            tier,
            check_address,
            client_key,
            overridden: _,
            origin: _,
        } = backend;
        // Its name may be the one that it has announced.
        let name = name.as_ref().filter(|_| discover.is_none());
        (address, name, weight, admin, tier, check_address, client_key.is_some()).hash(hasher);
    }
}
