//! The answer to "can a new visitor get a page?".
//!
//! It is yes only on evidence for every step of a visit: an HSDir that clients ask has lately been seen to hold our
//! descriptor, and that lists a current point of a backend which answers through tor, also under the frontend's
//! address. It is no if some step is known to fail for everyone. Anything else is unknown.

use std::time::Duration;

use super::condition::ServiceCondition;
use super::health::new_visitor_detection;
use super::ob_config::ObConfigState;
use super::selection::ServiceBackends;
use super::service::Service;
use super::service_backend::ServiceBackend;
use super::status::{BackendState, HealthState};
use crate::config::{HealthCheck, Via};
use crate::descriptor::{LIFETIME, Listing};
use crate::time::{Moment, Now};

/// Audits are at most 15 minutes apart. This leaves time for one that gets no answer.
pub(super) const SIGHTING_COUNTS_FOR: Duration = Duration::from_mins(17);
/// A change of points takes some seconds to be tested and confirmed, and the points before it mostly still work.
const BENEFIT_OF_THE_DOUBT: Duration = Duration::from_mins(2);
/// The longest that the answer can stay yes when every HSDir has lost the descriptor: the two times above, and a
/// minute for the last sighting to have been on its way.
pub const DETECTION_OF_LOST_DESCRIPTORS: Duration = Duration::from_mins(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reachability {
    Yes,
    No(Outage),
    Unknown(Doubt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Withdrawn,
    NoClients,
    /// Every backend fails its check, is taken for dead, or has no descriptor.
    NoBackendWorks,
    /// Nothing is being published, or what was has run out.
    NoDescriptor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    NoTor,
    Unchecked,
    /// A direct check does not pass through the backend's tor.
    CheckedDirectly,
    CannotBeChecked,
    /// No backend has passed both its check and the visit under the frontend's address.
    NotYetChecked,
    /// No HSDir has lately shown that it holds a point of such a backend.
    Unconfirmed,
}

/// The answer that was last reported.
#[derive(Clone, Copy)]
pub(super) struct ReportedReachability {
    answer: Reachability,
    /// Since when the evidence for a yes has been lacking.
    doubted_since: Option<Moment>,
}

impl ReportedReachability {
    pub const AT_START: Self = Self { answer: Reachability::Unknown(Doubt::NoTor), doubted_since: None };

    /// The answer to give, when the evidence alone says `found`.
    pub fn answer(self, found: Reachability, now: Moment) -> Reachability {
        let is_passing_doubt =
            matches!(found, Reachability::Unknown(Doubt::NotYetChecked | Doubt::Unconfirmed));
        let is_recent = self.doubted_since.is_none_or(|since| now < since + BENEFIT_OF_THE_DOUBT);
        if self.answer == Reachability::Yes && is_passing_doubt && is_recent {
            Reachability::Yes
        } else {
            found
        }
    }

    /// Returns the answer if it has changed between yes, no and unknown.
    pub fn update(&mut self, found: Reachability, now: Moment) -> Option<Reachability> {
        let answer = self.answer(found, now);
        let has_changed = std::mem::discriminant(&answer) != std::mem::discriminant(&self.answer);
        self.doubted_since = (answer != found).then(|| self.doubted_since.unwrap_or(now));
        self.answer = answer;
        has_changed.then_some(answer)
    }
}

/// It holds only while there is a tor to gather the evidence with.
pub(super) fn from_evidence(service: &Service, backends: ServiceBackends<'_>, now: Now) -> Reachability {
    if let Some(outage) = outage(service, backends, now) {
        return Reachability::No(outage);
    }
    match doubt(service, backends, now) {
        Some(doubt) => Reachability::Unknown(doubt),
        None => Reachability::Yes,
    }
}

fn outage(service: &Service, backends: ServiceBackends<'_>, now: Now) -> Option<Outage> {
    if service.wanted.is_withdrawn {
        return Some(Outage::Withdrawn);
    }
    if service.wanted.audience.is_nobody() {
        return Some(Outage::NoClients);
    }
    let is_known_not_to_work = |each: ServiceBackend<'_>| match each.status.state() {
        BackendState::Unhealthy | BackendState::Stale => true,
        BackendState::Missing => each.backend.has_answer,
        BackendState::Pending | BackendState::Up | BackendState::Draining => false,
    };
    let has_active_backend = backends.active().next().is_some();
    if has_active_backend && backends.active().all(is_known_not_to_work) {
        return Some(Outage::NoBackendWorks);
    }
    let current = service.current_publication()?;
    let cannot_publish = !has_active_backend
        || !current.can_sign()
        || matches!(service.delegation_condition(now.wall), Some(ServiceCondition::DelegationOver { .. }))
        || service.selection.is_too_large();
    let has_run_out = current.last_sighting.is_some_and(|seen| now.moment.since(seen) >= LIFETIME);
    ((cannot_publish || has_run_out) && !current.is_stored_for_clients(now)).then_some(Outage::NoDescriptor)
}

fn doubt(service: &Service, backends: ServiceBackends<'_>, now: Now) -> Option<Doubt> {
    let Some(rule) = &service.wanted.health_check else { return Some(Doubt::Unchecked) };
    if rule.via == Via::Direct {
        return Some(Doubt::CheckedDirectly);
    }
    let proven = backends.all().filter(|each| is_proven(each, rule, now.moment));
    let proven: Vec<_> = proven.filter_map(|each| each.backend.listing()).collect();
    if proven.is_empty() {
        let is_blind = |each: ServiceBackend<'_>| {
            each.health.is_some_and(|health| health.obstacle.is_some())
                || each.ob_config == ObConfigState::Obstructed
        };
        return Some(if backends.all().any(is_blind) {
            Doubt::CannotBeChecked
        } else {
            Doubt::NotYetChecked
        });
    }

    let Some(current) = service.current_publication() else { return Some(Doubt::Unconfirmed) };
    let was_seen_lately = current.last_sighting.is_some_and(|seen| now.moment < seen + SIGHTING_COUNTS_FOR);
    let has_a_proven_point = |listing: &Listing| {
        listing.points.iter().any(|point| proven.iter().any(|backend| backend.points.contains(point)))
    };
    let is_published = was_seen_lately && current.held_for_clients(now).any(has_a_proven_point);
    (!is_published).then_some(Doubt::Unconfirmed)
}

fn is_proven(each: &ServiceBackend<'_>, rule: &HealthCheck, now: Moment) -> bool {
    let last_new_circuit = each.health.and_then(|health| health.last_new_circuit);
    let takes_new_visitors = last_new_circuit.is_some_and(|at| now.since(at) <= new_visitor_detection(rule));
    // After a failed lookup, the points that we know of may not be those that the probes have used.
    let are_points_current = each.backend.failure.is_none();
    each.status.health == HealthState::Passing
        && takes_new_visitors
        && each.ob_config == ObConfigState::Passed
        && are_points_current
}
