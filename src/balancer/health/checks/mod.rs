//! Every service's checks of its backends, and whose turn it is.

mod ending;
mod starting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::check::Check;
use super::load::Load;
use super::verdict::{Health, Verdict};
use crate::balancer::backends::ServiceChange;
use crate::balancer::context::Context;
use crate::balancer::recently_removed::RecentlyRemoved;
use crate::balancer::status::HealthState;
use crate::balancer::timers::Timers;
use crate::config::{HealthCheck, Via, WantedBackend};
use crate::crypto::OnionAddress;
use crate::time::Moment;

#[derive(Default)]
pub(in crate::balancer) struct HealthChecks {
    all: BTreeMap<CheckId, Box<Check>>,
    /// When a probe may start that opens a routine circuit. These wait for room of their own.
    opening_probes: Timers<CheckId>,
    /// Those that were due, and wait for room for a circuit that a verdict depends on.
    held_probes: Timers<CheckId>,
    /// When any other probe is to start.
    next_probes: Timers<CheckId>,
    /// When an open probe wants another new circuit.
    races: Timers<CheckId>,
    /// Those whose open probe has added one.
    racing: BTreeSet<CheckId>,
    /// When an open probe's time is up.
    deadlines: Timers<CheckId>,
    load: Load,
    last_serial: u64,
    removed: RecentlyRemoved<CheckId, Verdict>,
}

/// Two services may check one backend in different ways, so each has its own verdict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::balancer) struct CheckId {
    pub service: OnionAddress,
    pub backend: OnionAddress,
}

/// What the balancer has to do after a step of a check.
#[derive(Default)]
pub(in crate::balancer) struct ProbeOutcome {
    /// This backend may only have restarted, and have new introduction points.
    pub backend_to_look_up: Option<OnionAddress>,
    /// This check has a new verdict or obstacle, or its probe has had another kind of result than the last.
    pub changed: Option<CheckId>,
}

/// Which checks there are.
impl HealthChecks {
    /// A backend whose check changes keeps its verdict until the new check says otherwise.
    pub fn apply(&mut self, change: &ServiceChange, cx: &mut Context) {
        let now = cx.now.moment;
        let mut still_wanted = BTreeSet::new();
        let mut still_checked = BTreeSet::new();
        if let Some(service) = &change.new {
            for backend in &service.backends {
                still_wanted.insert(backend.address);
                let Some(rule) = &service.health_check else { continue };
                // A leaving backend would take the probes for a visitor, and wait for them to end.
                let is_checkable = rule.via == Via::Tor || backend.check_address.is_some();
                if is_checkable && !backend.is_coming_or_going() {
                    still_checked.insert(backend.address);
                    self.set(
                        CheckId { service: change.address, backend: backend.address },
                        rule,
                        backend,
                        now,
                    );
                }
            }
        }
        for backend in change.old.iter().flat_map(|service| &service.backends) {
            if still_checked.contains(&backend.address) {
                continue;
            }
            let id = CheckId { service: change.address, backend: backend.address };
            let Some(check) = self.all.remove(&id) else { continue };
            self.clear_timers(id);
            if !still_wanted.contains(&backend.address) {
                self.removed.remember(id, check.verdict, now);
            }
        }
    }

    fn set(&mut self, id: CheckId, rule: &Arc<HealthCheck>, backend: &WantedBackend, now: Moment) {
        let Some(check) = self.all.get_mut(&id) else {
            let verdict = self.removed.recall(id, now).unwrap_or_default();
            self.all.insert(id, Check::new(rule.clone(), backend.clone(), verdict).into());
            return self.schedule_probe(id, now);
        };
        let has_new_rule = check.rule != *rule;
        let is_undrained = !check.backend.is_active() && backend.is_active();
        check.rule = rule.clone();
        check.backend = backend.clone();
        if is_undrained {
            check.start_afresh();
            self.schedule_probe(id, now);
        } else if has_new_rule {
            check.abandon_probe();
            self.schedule_probe(id, now);
        }
    }

    pub fn forget_expired(&mut self, now: Moment) {
        self.removed.forget_expired(now);
    }

    pub fn is_passing_through_tor(&self, service: OnionAddress, backend: OnionAddress) -> bool {
        self.all.get(&CheckId { service, backend }).is_some_and(|check| {
            let health = &check.verdict.health;
            check.direct_address().is_none()
                && health.state() == HealthState::Passing
                && health.last == Some(Ok(()))
        })
    }

    /// `None` if the service does not check this backend.
    pub fn health(&self, service: OnionAddress, backend: OnionAddress) -> Option<&Health> {
        self.all.get(&CheckId { service, backend }).map(|check| &check.verdict.health)
    }
}

/// What the rest of the balancer has seen.
impl HealthChecks {
    /// What open probes report from now on may be our tor's fault, so they are made again.
    pub fn repeat_open_probes(&mut self, now: Moment) {
        self.load.forget_all();
        let mut interrupted = Vec::new();
        for (&id, check) in &mut self.all {
            if check.probe.is_some() {
                interrupted.push(id);
            }
            check.abandon_probe();
        }
        for id in interrupted {
            self.schedule_probe(id, now);
        }
    }

    pub fn fetch_sent(&mut self, now: Moment) {
        self.load.fetch_sent(now);
    }

    pub fn fetch_answered(&mut self, sent: Moment, now: Moment) {
        self.load.circuit_built(sent, now);
    }

    /// A lookup of the backend has ended. A first probe may have been waiting for it.
    pub fn backend_looked_up(&mut self, service: OnionAddress, backend: OnionAddress, now: Moment) {
        let id = CheckId { service, backend };
        let Some(check) = self.all.get_mut(&id) else { return };
        if check.probe.is_some() {
            check.introductions_were_cut_short(now);
            self.races.set(id, check.next_race_at(now));
        } else if check.is_new && !self.opening_probes.is_due(&id, now) {
            self.schedule_probe(id, now);
        }
    }
}

/// Timers.
impl HealthChecks {
    fn clear_timers(&mut self, id: CheckId) {
        self.racing.remove(&id);
        for timers in [
            &mut self.opening_probes,
            &mut self.held_probes,
            &mut self.next_probes,
            &mut self.races,
            &mut self.deadlines,
        ] {
            timers.set(id, None);
        }
    }

    fn schedule_probe(&mut self, id: CheckId, at: Moment) {
        self.clear_timers(id);
        let Some(check) = self.all.get(&id) else { return };
        if check.needs_routine_circuit() {
            self.opening_probes.set(id, Some(at));
        } else {
            self.next_probes.set(id, Some(at));
        }
    }
}
