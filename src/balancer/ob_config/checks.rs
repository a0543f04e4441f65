//! The daemon's `ob_config` checks: those of every service that has a health check through tor.

use std::collections::{BTreeMap, BTreeSet};

use super::attempt::{Answer, Attempt};
use super::record::Record;
use super::service_checks::ServiceChecks;
use super::state::{ObConfigObstacle, ObConfigState};
use super::subject::Subject;
use crate::balancer::backends::ServiceChange;
use crate::balancer::condition::ServiceCondition;
use crate::balancer::context::Context;
use crate::balancer::event::{BackendEvent, Event, ServiceEvent};
use crate::balancer::recently_removed::RecentlyRemoved;
use crate::balancer::requests::{Demand, Queue};
use crate::balancer::timers::Timers;
use crate::config::{Via, WantedService};
use crate::crypto::{OnionAddress, TimePeriod};
use crate::directory::Ring;
use crate::time::Moment;

#[derive(Default)]
pub struct ObConfigChecks {
    services: BTreeMap<OnionAddress, Box<ServiceChecks>>,
    /// The deadline of each service's attempt.
    deadlines: Timers<OnionAddress>,
    removed: RecentlyRemoved<BackendOfService, Box<Record>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BackendOfService {
    service: OnionAddress,
    backend: OnionAddress,
}

/// What the balancer has to do after an update.
#[derive(Default)]
pub struct Consequences {
    /// This backend may only have restarted, and have new introduction points.
    pub needs_lookup: Option<OnionAddress>,
    pub has_new_state: bool,
}

impl ObConfigChecks {
    pub fn apply(&mut self, change: &ServiceChange, cx: &mut Context) {
        let service = change.address;
        let now = cx.now.moment;
        let Some(wanted) = change.new.as_ref().filter(|new| is_checked(new)) else {
            return self.remove(service, cx);
        };
        let checks =
            self.services.entry(service).or_insert_with(|| ServiceChecks::new(wanted.clone()).into());
        checks.wanted = wanted.clone();
        let backends: BTreeSet<_> = wanted.backends.iter().map(|backend| backend.address).collect();
        for (backend, record) in checks.records.extract_if(.., |backend, _| !backends.contains(backend)) {
            self.removed.remember(BackendOfService { service, backend }, record, now);
        }
        for backend in backends {
            if let Some(record) = self.removed.recall(BackendOfService { service, backend }, now) {
                checks.records.insert(backend, record);
            }
        }
    }

    fn remove(&mut self, service: OnionAddress, cx: &mut Context) {
        let Some(mut checks) = self.services.remove(&service) else { return };
        checks.end_attempt(cx);
        self.deadlines.set(service, None);
        cx.requests.schedule(Queue::ObConfig, service, Demand::NONE);
        for (backend, record) in checks.records {
            self.removed.remember(BackendOfService { service, backend }, record, cx.now.moment);
        }
    }

    pub fn forget_expired(&mut self, now: Moment) {
        self.removed.forget_expired(now);
    }

    pub fn covers(&self, service: OnionAddress) -> bool {
        self.services.contains_key(&service)
    }

    pub fn state(&self, service: OnionAddress, backend: OnionAddress) -> ObConfigState {
        self.services.get(&service).map_or(ObConfigState::Unchecked, |checks| checks.state(backend))
    }

    pub fn obstacle(&self, service: OnionAddress) -> Option<ObConfigObstacle> {
        self.services.get(&service)?.obstacle()
    }

    /// The service whose address has this key, if its attempt depends on what is in tor's cache. Just those attempts
    /// have a deadline of their own.
    pub fn using_cache_of(&self, key: &[u8; 32]) -> Option<OnionAddress> {
        self.deadlines.keys().find(|service| service.as_bytes() == key)
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.deadlines.earliest()
    }

    /// A service whose attempt is to be told that it is [`Answer::Overdue`].
    pub fn pop_overdue(&mut self, now: Moment) -> Option<OnionAddress> {
        self.deadlines.pop_due(now)
    }

    /// Ends every attempt but those of the `current` period. Each service must be updated afterwards.
    pub fn end_attempts(&mut self, current: Option<TimePeriod>, cx: &mut Context) {
        for (&service, checks) in &mut self.services {
            if checks.attempt.as_ref().is_some_and(|attempt| Some(attempt.period) != current) {
                checks.end_attempt(cx);
                self.deadlines.set(service, None);
            }
        }
    }

    /// Passes an answer to a service's attempt, if there is an answer. `subjects` are its backends that can be
    /// checked now.
    pub fn update(
        &mut self,
        service: OnionAddress,
        subjects: &[Subject<'_>],
        answer: Option<Answer<'_>>,
        cx: &mut Context,
    ) -> Consequences {
        self.change(service, subjects, cx, |checks, cx| checks.advance(answer?, subjects, cx))
    }

    /// The service's turn has come.
    pub fn start_attempt(
        &mut self,
        service: OnionAddress,
        subjects: &[Subject<'_>],
        ring: &Ring,
        cx: &mut Context,
    ) -> Consequences {
        self.change(service, subjects, cx, |checks, cx| {
            checks.start_attempt(subjects, ring, cx);
            None
        })
    }

    /// Changes a service's checks, sets their timers, and reports what is new.
    fn change(
        &mut self,
        service: OnionAddress,
        subjects: &[Subject<'_>],
        cx: &mut Context,
        change: impl FnOnce(&mut ServiceChecks, &mut Context) -> Option<OnionAddress>,
    ) -> Consequences {
        let Some(checks) = self.services.get_mut(&service) else { return Consequences::default() };
        let wanted = checks.wanted.clone();
        let old_states: Vec<_> =
            wanted.backends.iter().map(|backend| checks.state(backend.address)).collect();
        let was_obstructed = checks.obstacle().is_some();
        let needs_lookup = change(checks, cx);
        checks.follow(subjects, cx);
        self.deadlines.set(service, checks.attempt.as_ref().and_then(Attempt::deadline));

        let mut has_new_state = false;
        for (backend, old) in wanted.backends.iter().zip(old_states) {
            let new = checks.state(backend.address);
            if new == old {
                continue;
            }
            has_new_state = true;
            let event = match new {
                ObConfigState::Passed => BackendEvent::ObConfigPassed { frontend: service },
                ObConfigState::Failed => BackendEvent::ObConfigFailed { frontend: service },
                _ => continue,
            };
            cx.report(Event::Backend(backend.named(), event));
        }
        if !was_obstructed && let Some(obstacle) = checks.obstacle() {
            let condition = ServiceCondition::ObConfigObstructed(obstacle);
            cx.report(Event::Service(wanted.frontend(), ServiceEvent::ConditionBegan(condition)));
        }
        Consequences { needs_lookup, has_new_state }
    }
}

fn is_checked(service: &WantedService) -> bool {
    service.health_check.as_ref().is_some_and(|check| check.via == Via::Tor)
}
