//! The balancer's state as plain data, from which status, metrics and readiness are all drawn.

use std::time::Duration;

use super::service::Service;
use super::{Balancer, FetchFailure, Link};
use crate::config::Named;
use crate::time::{Now, UnixTime};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub taken: UnixTime,
    pub link: Link,
    pub consensus_valid_after: Option<UnixTime>,
    /// In the order of the settings.
    pub services: Vec<ServiceSnapshot>,
}

#[derive(Clone, Debug)]
pub struct ServiceSnapshot {
    pub frontend: Named,
    /// Clients can find a current descriptor.
    pub ready: bool,
    /// The first and the second descriptor, once the consensus is known.
    pub periods: Vec<PeriodSnapshot>,
    /// The number of the period that clients ask for.
    pub current_period: Option<u64>,
    pub last_confirmed: Option<UnixTime>,
    pub backends: Vec<BackendSnapshot>,
}

#[derive(Clone, Debug)]
pub struct PeriodSnapshot {
    pub period: u64,
    pub hsdirs: usize,
    /// The HSDirs that hold what we list now.
    pub confirmed: usize,
    /// An HSDir that clients ask holds an unexpired descriptor of ours.
    pub findable: bool,
    pub revision: Option<u64>,
    pub last_attempt: Option<UnixTime>,
}

#[derive(Clone, Debug)]
pub struct BackendSnapshot {
    pub named: Named,
    pub state: BackendState,
    /// Why the last search for its descriptor failed, if it did.
    pub failure: Option<FetchFailure>,
    pub descriptor: Option<HeldSnapshot>,
    pub listed_points: usize,
    /// The expected share of new visitors, from 0 to 1.
    pub share: f64,
}

#[derive(Clone, Debug)]
pub struct HeldSnapshot {
    pub points: usize,
    /// Time since this revision was first seen.
    pub age: Duration,
    pub received: UnixTime,
    pub points_changed: UnixTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendState {
    /// The first search for its descriptor is under way.
    Pending,
    Up,
    /// It has no descriptor with a usable point.
    Missing,
    /// Its descriptor has not been renewed for too long.
    Stale,
}

impl Balancer {
    pub fn snapshot(&self, now: Now) -> Snapshot {
        let services = self.order.iter().filter_map(|address| self.services.get(address));
        Snapshot {
            taken: now.wall,
            link: self.link,
            consensus_valid_after: self.network.as_ref().map(|network| network.valid_after),
            services: services.map(|service| self.service_snapshot(service, now)).collect(),
        }
    }

    fn service_snapshot(&self, service: &Service, now: Now) -> ServiceSnapshot {
        let network = self.network.as_ref().filter(|network| network.is_usable_at(now.wall));
        let current_period = network.map(|network| network.current_ring().slot.period.number);
        let periods: Vec<_> =
            service.publications.iter().map(|publication| publication.snapshot(now)).collect();
        let backends = service.settings.backends.iter().filter_map(|named| {
            let backend = self.backends.get(&named.address)?;
            let selection = service.selection.as_deref();
            let listed_points = selection.map_or(0, |selection| selection.points_of(&named.address));
            Some(BackendSnapshot {
                named: named.clone(),
                state: backend.state(),
                failure: backend.failure.clone(),
                descriptor: backend.held.as_ref().map(|held| HeldSnapshot {
                    points: held.descriptor.listing.points.len(),
                    age: now.moment.since(held.renewed),
                    received: held.received,
                    points_changed: held.points_changed,
                }),
                listed_points,
                share: selection
                    .map_or(0.0, |selection| listed_points as f64 / selection.listing.points.len() as f64),
            })
        });
        ServiceSnapshot {
            frontend: service.settings.frontend(),
            ready: periods.iter().any(|period| Some(period.period) == current_period && period.findable),
            backends: backends.collect(),
            periods,
            current_period,
            last_confirmed: service.last_confirmed,
        }
    }
}
