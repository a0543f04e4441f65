//! The balancer's state as plain data, from which status, metrics and readiness are all drawn.

use std::sync::Arc;
use std::time::Duration;

use super::condition::ServiceCondition;
use super::event::Backlog;
use super::failure::FetchFailure;
use super::health::Health;
use super::known_descriptor::KnownDescriptor;
use super::ob_config::ObConfigState;
use super::plan::{Allotment, Plan};
use super::reachability;
use super::reachability::{Doubt, Reachability};
use super::requests::{Priority, QueueSnapshot};
use super::selection::ServiceBackends;
use super::service::Outstanding;
use super::service::Service;
use super::service_backend::{BackendTables, ServiceBackend};
use super::status::{BackendState, BackendStatus, DescriptorState, HealthState};
use crate::config::{AdminState, Generation, JoinState, Named, Overridden, WantedBackend};
use crate::time::{Now, UnixTime};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub taken: UnixTime,
    pub tor: TorStatus,
    pub consensus_valid_after: Option<UnixTime>,
    /// That of the wanted state in force.
    pub generation: Generation,
    /// The latest whose changes, and all before them, every HSDir that clients ask has confirmed.
    pub confirmed_generation: Generation,
    /// In the order of the wanted state.
    pub services: Vec<ServiceSnapshot>,
    pub load: LoadSnapshot,
}

/// How well tor and the checks keep up.
#[derive(Clone, Debug)]
pub struct LoadSnapshot {
    pub queues: [QueueSnapshot; Priority::ALL.len()],
    /// The fetches and uploads that await an answer.
    pub open_requests: usize,
    /// How many circuits tor is given to build at once.
    pub window: usize,
    /// How long the most overdue probe has been waiting to start.
    pub probe_delay: Duration,
    pub backlogs: Vec<Backlog>,
}

/// Whether there is a tor to work through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TorStatus {
    /// It is not connected, or has not bootstrapped.
    Disconnected,
    /// It is there, but its consensus is too far from the wall clock to use.
    Outdated,
    Ready,
}

#[derive(Clone, Debug)]
pub struct ServiceSnapshot {
    pub frontend: Named,
    /// Clients can find a current descriptor.
    pub ready: bool,
    /// Whether a new visitor can get a page.
    pub reachability: Reachability,
    /// The first and the second descriptor, once the consensus is known.
    pub periods: Vec<PeriodSnapshot>,
    /// The number of the period that clients ask for.
    pub current_period: Option<u64>,
    pub last_confirmed: Option<UnixTime>,
    pub backends: Vec<BackendSnapshot>,
    /// How many different descriptors the HSDirs of one period get.
    pub descriptors: usize,
    /// How many clients may read them, if not everyone.
    pub clients: Option<usize>,
    pub delegation_runs_out: Option<UnixTime>,
    pub is_withdrawn: bool,
    pub outstanding: Outstanding,
    /// Those that hold now. A cause comes before its effects.
    pub conditions: Vec<ServiceCondition>,
}

impl ServiceSnapshot {
    pub fn backends_in(&self, state: BackendState) -> usize {
        self.backends.iter().filter(|backend| backend.status.state() == state).count()
    }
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
    pub status: BackendStatus,
    /// Why the last lookup of its descriptor failed, if it did.
    pub failure: Option<FetchFailure>,
    pub descriptor: Option<DescriptorSnapshot>,
    /// It keeps this while it is drained.
    pub weight: u32,
    pub overridden: Option<Arc<Overridden>>,
    /// `None` if it is not checked.
    pub health: Option<Health>,
    pub ob_config: ObConfigState,
    pub allotment: Allotment,
    /// `None` unless it has joined.
    pub join: Option<JoinState>,
    /// It serves both a public and a private service.
    pub is_barred: bool,
}

impl BackendSnapshot {
    /// Its weight, or zero while it is drained.
    pub fn effective_weight(&self) -> u32 {
        match self.status.admin {
            AdminState::Active => self.weight,
            AdminState::Drained => 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct DescriptorSnapshot {
    pub points: usize,
    /// Time since this revision was first seen.
    pub age: Duration,
    pub received: UnixTime,
    pub points_changed: UnixTime,
}

/// `current_period` is the number of the period that clients ask for, if the consensus is usable.
pub(super) fn of_service(
    service: &Service,
    tables: &BackendTables<'_>,
    tor: TorStatus,
    current_period: Option<u64>,
    now: Now,
) -> ServiceSnapshot {
    let wanted = &service.wanted;
    let gathered = tables.gather();
    let backends = ServiceBackends { service: wanted, gathered: &gathered };
    let plan = service.selection.plan().map(AsRef::as_ref);
    let periods: Vec<_> = service.publications.iter().map(|publication| publication.snapshot(now)).collect();
    let clients = wanted.audience.clients().map(<[_]>::len);
    let delegation_runs_out = wanted.key.delegation().map(|delegation| delegation.runs_out);

    let is_findable = periods.iter().any(|period| Some(period.period) == current_period && period.findable);
    let is_readable = clients != Some(0);
    let may_sign = delegation_runs_out.is_none_or(|end| now.wall < end);
    let found = match tor {
        TorStatus::Ready => reachability::from_evidence(service, backends, now),
        TorStatus::Disconnected | TorStatus::Outdated => Reachability::Unknown(Doubt::NoTor),
    };
    let mut backend_snapshots = Vec::with_capacity(wanted.backends.len());
    backend_snapshots.extend(backends.all().map(|each| of_backend(&each, plan, now)));
    let asked = service.precautions.asked.backends.iter().enumerate();
    for (place, barred) in asked.filter(|(_, backend)| wanted.barred.contains(&backend.address)) {
        backend_snapshots.insert(place.min(backend_snapshots.len()), of_barred(barred));
    }
    let mut snapshot = ServiceSnapshot {
        frontend: wanted.frontend(),
        ready: is_findable && is_readable && may_sign,
        reachability: service.reachability.answer(found, now.moment),
        periods,
        current_period,
        last_confirmed: service.last_confirmed,
        backends: backend_snapshots,
        descriptors: plan.map_or(0, |plan| plan.descriptors.len()),
        clients,
        delegation_runs_out,
        is_withdrawn: wanted.is_withdrawn,
        outstanding: service.outstanding(backends, now),
        conditions: service.conditions(backends),
    };
    snapshot.conditions.extend(service.delegation_condition(now.wall));
    snapshot
        .conditions
        .extend(tables.ob_config.obstacle(wanted.key.address()).map(ServiceCondition::ObConfigObstructed));
    add_summary_conditions(&mut snapshot);
    snapshot
}

/// No event marks the beginning of these two. They hold at every start, and each of their causes has an event.
fn add_summary_conditions(service: &mut ServiceSnapshot) {
    if !service.ready {
        service.conditions.push(ServiceCondition::NotReady);
    }
    let active = service.backends.len() - service.backends_in(BackendState::Draining);
    let down = active - service.backends_in(BackendState::Up);
    if down > 0 {
        service.conditions.push(ServiceCondition::BackendsDown { down, active });
    }
}

fn of_backend(each: &ServiceBackend<'_>, plan: Option<&Plan>, now: Now) -> BackendSnapshot {
    BackendSnapshot {
        named: each.wanted.named(),
        status: each.status,
        failure: each.backend.failure.clone(),
        descriptor: each.backend.known.as_ref().map(|known| of_descriptor(known, now)),
        weight: each.wanted.weight,
        overridden: each.wanted.overridden.clone(),
        health: each.health.cloned(),
        ob_config: each.ob_config,
        join: each.wanted.join_state(),
        is_barred: false,
        allotment: plan.and_then(|plan| plan.listed.get(&each.wanted.address)).copied().unwrap_or_default(),
    }
}

/// It is neither fetched nor checked.
fn of_barred(backend: &WantedBackend) -> BackendSnapshot {
    BackendSnapshot {
        named: backend.named(),
        status: BackendStatus {
            descriptor: DescriptorState::Missing,
            health: HealthState::Unchecked,
            admin: backend.effective_admin(),
            tier: backend.tier,
        },
        failure: None,
        descriptor: None,
        weight: backend.weight,
        overridden: backend.overridden.clone(),
        health: None,
        ob_config: ObConfigState::Unchecked,
        join: backend.join_state(),
        is_barred: true,
        allotment: Allotment::default(),
    }
}

fn of_descriptor(known: &KnownDescriptor, now: Now) -> DescriptorSnapshot {
    DescriptorSnapshot {
        points: known.descriptor.listing.points.len(),
        age: now.moment.since(known.renewed),
        received: known.received,
        points_changed: known.points_changed,
    }
}
