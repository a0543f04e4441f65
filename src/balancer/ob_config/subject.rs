//! A backend whose `ob_config` can be checked now: it has introduction points, and answers at its own address.

use crate::balancer::backends::Backends;
use crate::balancer::health::{Health, HealthChecks};
use crate::balancer::phase::InheritedState;
use crate::balancer::service::Service;
use crate::balancer::status::{DescriptorState, HealthState};
use crate::config::WantedBackend;
use crate::descriptor::IntroPoint;
use crate::time::UnixTime;

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub wanted: &'a WantedBackend,
    pub points: &'a [IntroPoint],
    /// When an HSDir last served those points.
    pub fetched: UnixTime,
    pub is_listed: bool,
    /// Its points are new because the time period is, and not because it has restarted.
    pub follows_other_period: bool,
}

/// The auth keys of the introduction points that a backend had at some time.
#[derive(Clone, Default)]
pub(super) struct AuthKeys(Vec<[u8; 32]>);

impl AuthKeys {
    pub fn of(points: &[IntroPoint]) -> Self {
        Self(points.iter().map(|point| point.auth_key).collect())
    }

    /// A tor that restarts keeps none of its points, and a new `ob_config` takes a restart.
    pub fn are_all_gone_from(&self, points: &[IntroPoint]) -> bool {
        !points.iter().any(|point| self.0.contains(&point.auth_key))
    }
}

/// A backend that fails its health check would only keep the others waiting for their turn.
pub(in crate::balancer) fn subjects_of<'a>(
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
