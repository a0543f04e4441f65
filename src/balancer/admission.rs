//! When a newcomer has shown enough to be listed.

use super::newcomers::{Checks, Newcomer, ServiceNewcomers};
use super::ob_config::ObConfigState;
use super::phase::InheritedState;
use super::selection::ServiceBackends;
use super::service::Service;
use super::service_backend::ServiceBackend;
use super::status::{BackendState, HealthState};

/// The backends that are still newcomers, with what each still waits for.
pub(super) fn remaining_newcomers(service: &Service, backends: ServiceBackends<'_>) -> ServiceNewcomers {
    let may_be_served_by_unknown_points = service.inheritance.state() != InheritedState::NothingToCarry;
    let is_served = may_be_served_by_unknown_points
        || backends.active().any(|each| service.publishes(&each) && is_fit(&each));
    let does_any_pass = backends.active().any(|each| each.status.health == HealthState::Passing);

    let mut remaining = ServiceNewcomers::new();
    for each in backends.active().filter(|each| !service.publishes(each)) {
        let Some(Newcomer { mut awaits_lookup, mut awaits }) = each.newcomer else { continue };
        if each.backend.is_looked_up && !each.backend.was_met_with_silence() {
            awaits_lookup = false;
        }
        if awaits == Checks::Both && !is_served {
            awaits = Checks::HealthCheck;
        }
        // Where no check can be made at all, waiting for one would keep the operator's change out for good.
        let is_excused = each.health.is_none_or(|health| health.obstacle.is_some() && !does_any_pass);
        // Until the lookup has ended, a pass may be one with the points that the backend had before.
        if is_excused || (!awaits_lookup && has_passed(&each, awaits)) {
            awaits = Checks::None;
        }
        if awaits_lookup || awaits != Checks::None {
            remaining.insert(each.wanted.address, Newcomer { awaits_lookup, awaits });
        }
    }
    remaining
}

fn is_fit(each: &ServiceBackend<'_>) -> bool {
    matches!(each.status.state(), BackendState::Up | BackendState::Pending)
}

fn has_passed(each: &ServiceBackend<'_>, checks: Checks) -> bool {
    let passes =
        each.health.is_some_and(|health| health.has_passed) && each.status.health != HealthState::Failing;
    let awaits_visit = each.ob_config == ObConfigState::Awaited;
    match checks {
        Checks::Both => passes && !awaits_visit,
        Checks::HealthCheck => passes,
        Checks::None => true,
    }
}
