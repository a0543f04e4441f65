//! Health checks: when to probe each backend of each service, and what a run of results amounts to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::backends::{Backends, ServiceChange};
use super::context::Context;
use super::event::{BackendEvent, Event};
use super::failure::ProbeFailure;
use super::protocol::{Action, Probe, ProbeId, Target};
use super::recently_removed::RecentlyRemoved;
use super::status::Health;
use super::timers::Timers;
use crate::config::{HealthCheck, Via, WantedBackend};
use crate::crypto::OnionAddress;
use crate::time::Moment;

/// Enough for 120 backends that are all silent.
const MAX_PROBES: usize = 128;
/// Whoever makes a probe keeps its deadline. This is for a result that gets lost.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct HealthChecks {
    all: BTreeMap<CheckId, Check>,
    due: Timers<CheckId>,
    /// The probes under way, each with the time at which it is given up.
    running: Timers<CheckId>,
    last_serial: u64,
    removed: RecentlyRemoved<CheckId, Verdict>,
}

/// Two services may check one backend in different ways, so each has its own verdict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CheckId {
    service: OnionAddress,
    backend: OnionAddress,
}

struct Check {
    rule: Arc<HealthCheck>,
    backend: WantedBackend,
    verdict: Verdict,
    probe_started: Moment,
    probe_serial: u64,
}

#[derive(Default)]
struct Verdict {
    health: Health,
    /// Passes or failures in a row.
    streak: u32,
}

/// What the balancer has to do after a probe.
#[derive(Default)]
pub(super) struct ProbeOutcome {
    /// The backend may only have restarted, and have new introduction points.
    pub needs_lookup: bool,
    pub has_new_verdict: bool,
}

impl HealthChecks {
    /// A backend whose check changes keeps its verdict until the new check says otherwise.
    pub fn apply(&mut self, change: &ServiceChange, cx: &mut Context) {
        let mut still_wanted = BTreeSet::new();
        let mut still_checked = BTreeSet::new();
        if let Some(service) = &change.new {
            for backend in &service.backends {
                still_wanted.insert(backend.address);
                let Some(rule) = &service.health_check else { continue };
                if rule.via == Via::Tor || backend.check_address.is_some() {
                    still_checked.insert(backend.address);
                    self.set(
                        CheckId { service: change.address, backend: backend.address },
                        rule,
                        backend,
                        cx,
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
            self.due.set(id, None);
            self.running.set(id, None);
            if !still_wanted.contains(&backend.address) {
                self.removed.remember(id, check.verdict, cx.now.moment);
            }
        }
    }

    fn set(&mut self, id: CheckId, rule: &Arc<HealthCheck>, backend: &WantedBackend, cx: &mut Context) {
        let now = cx.now.moment;
        if let Some(check) = self.all.get_mut(&id) {
            if check.rule != *rule && self.due.contains(&id) {
                self.due.set(id, Some(now));
            }
            check.rule = rule.clone();
            check.backend = backend.clone();
            return;
        }
        self.due.set(id, Some(now + rule.interval.mul_f64(cx.rng.random())));
        let check = Check {
            rule: rule.clone(),
            backend: backend.clone(),
            verdict: self.removed.recall(id, now).unwrap_or_default(),
            probe_started: now,
            probe_serial: 0,
        };
        self.all.insert(id, check);
    }

    pub fn forget_expired(&mut self, now: Moment) {
        self.removed.forget_expired(now);
    }

    /// `None` if the service does not check this backend.
    pub fn health(&self, service: OnionAddress, backend: OnionAddress) -> Option<&Health> {
        self.all.get(&CheckId { service, backend }).map(|check| &check.verdict.health)
    }

    fn may_start_probe(&self) -> bool {
        self.running.len() < MAX_PROBES
    }

    pub fn deadline(&self) -> Option<Moment> {
        let next_start = self.due.earliest().filter(|_| self.may_start_probe());
        next_start.into_iter().chain(self.running.earliest()).min()
    }

    /// What open probes report from now on may be our tor's fault, so they are made again.
    pub fn repeat_open_probes(&mut self, now: Moment) {
        while let Some(id) = self.running.pop_earliest() {
            self.due.set(id, Some(now));
        }
    }

    /// Starts one probe, or gives one up. Returns whether there was anything to do.
    pub fn step(&mut self, backends: &Backends, cx: &mut Context) -> bool {
        let now = cx.now.moment;
        if let Some(lost) = self.running.pop_due(now) {
            self.due.set(lost, Some(now));
            return true;
        }
        if self.may_start_probe()
            && let Some(id) = self.due.pop_due(now)
        {
            self.start_probe(id, backends, cx);
            return true;
        }
        false
    }

    fn start_probe(&mut self, id: CheckId, backends: &Backends, cx: &mut Context) {
        let Some(check) = self.all.get_mut(&id) else { return };
        let now = cx.now.moment;
        let has_descriptor = backends.get(id.backend).is_some_and(|backend| backend.known.is_some());
        let target = match (check.rule.via, &check.backend.check_address) {
            (Via::Direct, Some(address)) => Target::Direct(address.clone()),
            _ if has_descriptor => Target::Onion(id.backend, check.backend.client_key.clone()),
            // It is not listed anyway, and tor would ask every HSDir each time.
            _ => return self.due.set(id, Some(now + check.rule.interval)),
        };
        self.last_serial += 1;
        check.probe_started = now;
        check.probe_serial = self.last_serial;
        self.running.set(id, Some(now + check.rule.timeout + GRACE));
        let id = ProbeId { service: id.service, backend: id.backend, serial: self.last_serial };
        cx.actions.push_back(Action::Probe(Probe { id, target, rule: check.rule.clone() }));
    }

    pub fn probe_ended(
        &mut self,
        probe: ProbeId,
        result: Result<(), ProbeFailure>,
        cx: &mut Context,
    ) -> ProbeOutcome {
        let id = CheckId { service: probe.service, backend: probe.backend };
        let Some(check) = self.all.get_mut(&id) else { return ProbeOutcome::default() };
        let is_awaited = check.probe_serial == probe.serial && self.running.contains(&id);
        if !is_awaited {
            return ProbeOutcome::default();
        }
        self.running.set(id, None);
        self.due.set(id, Some(check.probe_started + check.rule.interval));

        let took = cx.now.moment.since(check.probe_started);
        cx.report(Event::Backend(
            check.backend.named(),
            BackendEvent::Probe { result: result.clone(), took },
        ));
        let outcome = check.verdict.count(&result, &check.rule);
        if outcome.has_new_verdict {
            let event = match result {
                Ok(()) => BackendEvent::Healthy,
                Err(failure) => BackendEvent::Unhealthy(failure),
            };
            cx.report(Event::Backend(check.backend.named(), event));
        }
        outcome
    }
}

impl Verdict {
    fn count(&mut self, result: &Result<(), ProbeFailure>, rule: &HealthCheck) -> ProbeOutcome {
        let health = &mut self.health;
        health.is_blind = *result == Err(ProbeFailure::NotMade);
        if health.is_blind {
            return ProbeOutcome::default();
        }
        let has_failed = result.is_err();
        let continues_streak = health.last.as_ref().is_some_and(|last| last.is_err() == has_failed);
        self.streak = if continues_streak { self.streak.saturating_add(1) } else { 1 };
        health.last = Some(result.clone());

        let is_going_down = has_failed && self.streak <= rule.fall;
        let is_coming_back = !has_failed && health.is_failing && self.streak == 1;
        let streak_needed = if has_failed { rule.fall } else { rule.rise };
        let has_new_verdict = health.is_failing != has_failed && self.streak >= streak_needed;
        if has_new_verdict {
            health.is_failing = has_failed;
        }
        ProbeOutcome { needs_lookup: is_going_down || is_coming_back, has_new_verdict }
    }
}
