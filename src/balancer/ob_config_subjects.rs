//! Which backends of a service can have their `ob_config` checked now.

use super::backends::Backends;
use super::health::{Health, HealthChecks};
use super::ob_config::Subject;
use super::phase::InheritedState;
use super::service::Service;
use super::status::{DescriptorState, HealthState};

/// A backend that fails its health check would only keep the others waiting for their turn.
pub(super) fn of<'a>(
    service: &'a Service,
    backends: &'a Backends,
    checks: &HealthChecks,
) -> Vec<Subject<'a>> {
    let frontend = service.wanted.key.address();
    let mut subjects = Vec::new();
    // What is published may yet show that the service is private.
    if service.inheritance.state() == InheritedState::BeingFetched {
        return subjects;
    }
    for wanted in &service.wanted.backends {
        let is_passing =
            checks.health(frontend, wanted.address).map(Health::state) == Some(HealthState::Passing);
        if is_passing
            && let Some(backend) = backends.get(wanted.address)
            && backend.descriptor_state() == DescriptorState::Fresh
            && let Some(known) = &backend.known
        {
            subjects.push(Subject {
                wanted,
                points: &known.descriptor.listing.points,
                fetched: known.received,
                follows_other_period: known.follows_other_period,
                is_listed: service
                    .selection
                    .plan()
                    .is_some_and(|plan| plan.listed.contains_key(&wanted.address)),
            });
        }
    }
    subjects
}
