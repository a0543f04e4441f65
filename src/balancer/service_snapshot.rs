//! Takes the snapshot of one service, and works out its readiness and its conditions.

use super::condition::ServiceCondition;
use super::evidence;
use super::known_descriptor::KnownDescriptor;
use super::ob_config::ObConfigState;
use super::plan::{Allotment, Plan};
use super::reachability::{Doubt, Reachability};
use super::selection::ServiceBackends;
use super::service::Service;
use super::service_backend::{BackendTables, ServiceBackend};
use super::snapshot::{BackendSnapshot, DescriptorSnapshot, ServiceSnapshot, TorStatus};
use super::status::{BackendState, BackendStatus, DescriptorState, HealthState};
use crate::config::WantedBackend;
use crate::time::Now;

/// `current_period` is the number of the period that clients ask for, if the consensus is usable.
pub(super) fn take(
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
        TorStatus::Ready => evidence::reachability(service, backends, now),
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
