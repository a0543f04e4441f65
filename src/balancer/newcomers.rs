//! The backends that have yet to show that they should be listed.
//!
//! A backend is a newcomer from when the daemon starts, or it is added or undrained, until it has passed its health
//! check or is found in the published descriptor. Meanwhile its state is pending. An undrained backend's descriptor
//! is fetched anew too, since it has most likely been restarted.

use std::collections::BTreeMap;

use super::backends::ServiceChange;
use super::ob_config::ObConfigState;
use super::phase::InheritedState;
use super::selection::ServiceBackends;
use super::service::Service;
use super::service_backend::ServiceBackend;
use super::status::{BackendState, HealthState};
use crate::config::AdminState;
use crate::crypto::OnionAddress;

/// By service, and then by backend. A service with none has no entry.
#[derive(Default)]
pub(super) struct Newcomers(BTreeMap<OnionAddress, ServiceNewcomers>);

pub(super) type ServiceNewcomers = BTreeMap<OnionAddress, Newcomer>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Newcomer {
    pub awaits_lookup: bool,
    pub awaits: Checks,
}

/// What a newcomer has yet to pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checks {
    /// Its health check, and the visit under the frontend's address.
    Both,
    /// Only its health check. Visits under the frontend's address take turns, and while nobody serves the site,
    /// waiting for them would send every visitor to the first backend.
    HealthCheck,
    None,
}

impl Newcomers {
    /// Returns the backends that the change undrains.
    pub fn apply(&mut self, change: &ServiceChange) -> Vec<OnionAddress> {
        let mut earlier = self.0.remove(&change.address).unwrap_or_default();
        let Some(service) = &change.new else { return Vec::new() };
        let old_backends = change.old.iter().flat_map(|old| &old.backends);
        let old_states: BTreeMap<_, _> =
            old_backends.map(|old| (old.address, old.effective_admin())).collect();
        let awaits = if service.health_check.is_some() { Checks::Both } else { Checks::None };

        let mut newcomers = ServiceNewcomers::new();
        let mut undrained = Vec::new();
        for backend in service.backends.iter().filter(|backend| backend.is_active()) {
            let newcomer = match old_states.get(&backend.address) {
                Some(AdminState::Active) => earlier.remove(&backend.address),
                Some(AdminState::Drained) => {
                    undrained.push(backend.address);
                    Some(Newcomer { awaits_lookup: true, awaits })
                }
                None => (awaits != Checks::None).then_some(Newcomer { awaits_lookup: false, awaits }),
            };
            newcomers.extend(newcomer.map(|newcomer| (backend.address, newcomer)));
        }
        self.set(change.address, newcomers);
        undrained
    }

    pub fn of(&self, service: OnionAddress) -> Option<&ServiceNewcomers> {
        self.0.get(&service)
    }

    pub fn set(&mut self, service: OnionAddress, newcomers: ServiceNewcomers) {
        if newcomers.is_empty() {
            self.0.remove(&service);
        } else {
            self.0.insert(service, newcomers);
        }
    }
}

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
