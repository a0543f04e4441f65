//! The balancer's state as plain data, from which status, metrics and readiness are all drawn.

use std::time::Duration;

use super::choice::{Fleet, Member};
use super::service::Service;
use super::{Allotment, Balancer, FetchFailure, Health, Link, ServiceNotice};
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
    /// How many different descriptors the HSDirs of one period get.
    pub descriptors: usize,
    /// How many may read them, if not everyone.
    pub clients: Option<usize>,
    pub delegation_runs_out: Option<UnixTime>,
    /// The lasting conditions that hold now.
    pub conditions: Vec<ServiceNotice>,
}

#[derive(Clone, Debug)]
pub struct PeriodSnapshot {
    pub period: u64,
    pub hsdirs: usize,
    /// The HSDirs that hold what we list now.
    pub confirmed: usize,
    /// An HSDir that clients ask holds an unexpired descriptor of ours.
    pub findable: bool,
    pub last_attempt: Option<UnixTime>,
}

#[derive(Clone, Debug)]
pub struct BackendSnapshot {
    pub named: Named,
    /// Whether or not it is drained.
    pub state: BackendState,
    /// Why the last search for its descriptor failed, if it did.
    pub failure: Option<FetchFailure>,
    pub descriptor: Option<HeldSnapshot>,
    /// Zero while it is drained.
    pub weight: u32,
    /// `None` if it is not checked.
    pub health: Option<Health>,
    pub allotment: Allotment,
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
    /// It has a descriptor, and fails its health check.
    Unhealthy,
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
        let (settings, plan) = (&service.settings, service.plan.as_deref());
        let members = Fleet { backends: &self.backends, checks: &self.checks }.members(settings);
        let backends = members.map(|Member { settings: own, backend, state }| BackendSnapshot {
            named: own.named(),
            state,
            failure: backend.failure.clone(),
            descriptor: backend.held.as_ref().map(|held| HeldSnapshot {
                points: held.descriptor.listing.points.len(),
                age: now.moment.since(held.renewed),
                received: held.received,
                points_changed: held.points_changed,
            }),
            weight: own.effective_weight(),
            health: self.checks.health(settings.key.address(), own.address).cloned(),
            allotment: plan.and_then(|plan| plan.listed.get(&own.address)).copied().unwrap_or_default(),
        });
        let clients = settings.audience.clients().map(<[_]>::len);
        let delegation_runs_out = settings.key.delegation().map(|delegation| delegation.runs_out);
        let findable = periods.iter().any(|period| Some(period.period) == current_period && period.findable);
        ServiceSnapshot {
            frontend: settings.frontend(),
            ready: findable && clients != Some(0) && delegation_runs_out.is_none_or(|end| now.wall < end),
            backends: backends.collect(),
            periods,
            current_period,
            last_confirmed: service.last_confirmed,
            descriptors: plan.map_or(0, |plan| plan.descriptors.len()),
            clients,
            delegation_runs_out,
            conditions: service.conditions.iter().chain(&service.key_condition).cloned().collect(),
        }
    }
}
