//! Every service's checks of its backends, and whose turn it is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::check::{Attempt, Check, Route};
use super::load::Load;
use super::verdict::{Health, Verdict};
use crate::balancer::backends::{Backends, ServiceChange};
use crate::balancer::context::Context;
use crate::balancer::event::{BackendEvent, Event};
use crate::balancer::failure::{Obstacle, ProbeFailure};
use crate::balancer::protocol::{Action, Login, Probe, ProbeId, Target};
use crate::balancer::recently_removed::RecentlyRemoved;
use crate::balancer::requests::{CircuitUse, Requests};
use crate::balancer::status::HealthState;
use crate::balancer::timers::Timers;
use crate::config::{AdminState, HealthCheck, Via, WantedBackend};
use crate::crypto::OnionAddress;
use crate::time::Moment;

/// If a probe's deadline is noticed later than this, the daemon was not running.
const MOST_LATENESS: Duration = Duration::from_secs(1);
/// So many probes at the same moment are no burden.
const FEW_CHECKS: usize = 16;

#[derive(Default)]
pub(in crate::balancer) struct HealthChecks {
    all: BTreeMap<CheckId, Check>,
    /// When a probe may start that opens a routine circuit. These wait for room of their own.
    opening_probes: Timers<CheckId>,
    /// Those that were due, and wait for room for a circuit that a verdict depends on.
    held_probes: Timers<CheckId>,
    /// When any other probe is to start.
    next_probes: Timers<CheckId>,
    /// When an open probe wants another new circuit.
    races: Timers<CheckId>,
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
    /// For one of this service's backends, `is_failing`, `has_passed` or `obstacle` has changed.
    pub service_to_reselect: Option<OnionAddress>,
    /// The same, or this check's probe has had another kind of result than the one before it.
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
                if rule.via == Via::Tor || backend.check_address.is_some() {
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
            self.all.insert(id, Check::new(rule.clone(), backend.clone(), verdict));
            return self.schedule_probe(id, now);
        };
        let has_new_rule = check.rule != *rule;
        let is_undrained = check.backend.admin == AdminState::Drained && backend.admin == AdminState::Active;
        check.rule = rule.clone();
        check.backend = backend.clone();
        if is_undrained {
            self.probe_afresh(id.service, id.backend, now);
        } else if has_new_rule {
            check.abandon_probe();
            self.schedule_probe(id, now);
        }
    }

    /// Forgets that the backend has passed, and probes it at once on a new circuit. [`Self::apply`] does this for a
    /// backend that is undrained.
    pub fn probe_afresh(&mut self, service: OnionAddress, backend: OnionAddress, now: Moment) {
        let id = CheckId { service, backend };
        if let Some(check) = self.all.get_mut(&id) {
            check.start_afresh();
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
            check.introductions_were_cut_short();
            self.races.set(id, check.next_race_at(now));
        } else if check.is_new && !self.opening_probes.is_due(&id, now) {
            self.schedule_probe(id, now);
        }
    }
}

/// Starting attempts.
impl HealthChecks {
    pub fn limit_connections(&mut self, most: usize) {
        self.load.most_connections = Some(most);
    }

    pub fn deadline(&self, requests: &Requests) -> Option<Moment> {
        let deadlines = [
            self.load.deadline(),
            self.deadlines.earliest(),
            self.next_probes.earliest().filter(|_| self.load.has_room(self.all.len())),
            self.held_probes.earliest().filter(|_| self.has_room_for_held_probe(requests)),
            self.races.earliest().filter(|_| self.has_room_for(CircuitUse::Verdict, requests)),
            self.opening_probes.earliest().filter(|_| self.has_room_for(CircuitUse::Opening, requests)),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Since when the most overdue probe has been waiting to start, or else when the next is due.
    pub fn first_due(&self) -> Option<Moment> {
        [&self.next_probes, &self.held_probes, &self.opening_probes]
            .into_iter()
            .filter_map(Timers::earliest)
            .min()
    }

    fn has_room_for_held_probe(&self, requests: &Requests) -> bool {
        self.load.has_room(self.all.len()) && requests.has_room_for_probe(CircuitUse::Verdict)
    }

    fn has_room_for(&self, purpose: CircuitUse, requests: &Requests) -> bool {
        self.load.has_room_to_spare(self.all.len()) && requests.has_room_for_probe(purpose)
    }

    /// Does one thing that is due. Returns `None` if there was none.
    pub fn step(&mut self, backends: &Backends, cx: &mut Context) -> Option<ProbeOutcome> {
        let now = cx.now.moment;
        if let Some(lost) = self.load.pop_lost(now) {
            return Some(self.attempt_ended(lost, Err(ProbeFailure::NotMade(Obstacle::Paused)), cx));
        }
        if let Some(id) = self.deadlines.pop_due(now) {
            return Some(self.time_is_up(id, cx));
        }
        if self.load.has_room(self.all.len())
            && let Some(id) = self.next_probes.pop_due(now)
        {
            if self.all.get(&id).is_some_and(|check| check.needs_circuit_at(now)) {
                self.held_probes.set(id, Some(now));
            } else {
                self.start_probe(id, backends, cx);
            }
            return Some(ProbeOutcome::default());
        }
        if self.has_room_for_held_probe(&cx.requests)
            && let Some(id) = self.held_probes.pop_due(now)
        {
            self.start_probe(id, backends, cx);
            return Some(ProbeOutcome::default());
        }
        if self.has_room_for(CircuitUse::Verdict, &cx.requests)
            && let Some(id) = self.races.pop_due(now)
        {
            return Some(self.race(id, cx));
        }
        if !self.has_room_for(CircuitUse::Opening, &cx.requests) {
            return None;
        }
        let id = self.opening_probes.pop_due(now)?;
        self.start_probe(id, backends, cx);
        Some(ProbeOutcome::default())
    }

    fn clear_timers(&mut self, id: CheckId) {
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

    fn start_probe(&mut self, id: CheckId, backends: &Backends, cx: &mut Context) {
        let now = cx.now.moment;
        let Some(check) = self.all.get_mut(&id) else { return };
        let has_descriptor = backends.get(id.backend).is_some_and(|backend| backend.known.is_some());
        if check.direct_address().is_none() && !has_descriptor {
            // It is not listed anyway, and tor would ask every HSDir each time.
            let later = now + check.rule.interval;
            return self.schedule_probe(id, later);
        }
        let route = check.begin_probe(now).unwrap_or_else(|| new_circuit(cx));
        let wants_renewal = check.wants_renewal(now);
        self.deadlines.set(id, Some(now + check.rule.timeout));

        self.start_attempt(id, route, cx);
        if wants_renewal && self.has_room_for(CircuitUse::Renewal, &cx.requests) {
            self.start_attempt(id, new_circuit(cx), cx);
        }
    }

    /// Adds an attempt on a new circuit to a probe that has no answer yet.
    fn race(&mut self, id: CheckId, cx: &mut Context) -> ProbeOutcome {
        let now = cx.now.moment;
        let mut outcome = ProbeOutcome::default();
        let Some(check) = self.all.get_mut(&id) else { return outcome };
        if self.load.is_tor_slow(check.rule.timeout, now) {
            check.obstruct(Obstacle::TorSlow);
            return self.end_probe_if_over(id, cx);
        }
        // A fetch cuts pending introductions short, so it is best over before the probe that decides.
        let has_failed = check.verdict.failures_in_a_row() > 0;
        if let Some(probe) = check.probe.as_mut().filter(|probe| !probe.is_first && !has_failed) {
            let is_half_over = now.since(probe.started) >= check.rule.timeout / 2;
            if is_half_over && !probe.has_asked_for_lookup {
                probe.has_asked_for_lookup = true;
                outcome.backend_to_look_up = Some(id.backend);
            }
        }
        check.count_race(now);
        self.start_attempt(id, new_circuit(cx), cx);
        outcome
    }

    fn start_attempt(&mut self, check_id: CheckId, route: Route, cx: &mut Context) {
        let now = cx.now.moment;
        self.last_serial += 1;
        let id = ProbeId { service: check_id.service, backend: check_id.backend, serial: self.last_serial };
        let Some(check) = self.all.get_mut(&check_id) else { return };
        let target = match (route, check.direct_address()) {
            (Route::KeptCircuit(login) | Route::NewCircuit(login), _) => {
                Target::Onion { address: id.backend, client_key: check.backend.client_key.clone(), login }
            }
            (Route::Direct, Some(address)) => Target::Direct(address.clone()),
            (Route::Direct, None) => return,
        };
        let time_limit = check.time_limit(route);
        check.add_attempt(Attempt { id, route, started: now, limit: now + time_limit });
        self.load.open(id, now + time_limit);
        self.races.set(check_id, check.next_race_at(now));
        cx.actions.push_back(Action::Probe(Probe { id, target, time_limit, rule: check.rule.clone() }));
    }
}

fn new_circuit(cx: &mut Context) -> Route {
    let login = Login::random(&mut cx.rng);
    cx.requests.begin_circuit(login, cx.now.moment);
    Route::NewCircuit(login)
}

/// Ending attempts and probes.
impl HealthChecks {
    pub fn attempt_ended(
        &mut self,
        attempt: ProbeId,
        result: Result<(), ProbeFailure>,
        cx: &mut Context,
    ) -> ProbeOutcome {
        let now = cx.now.moment;
        self.load.close(attempt);
        let id = CheckId { service: attempt.service, backend: attempt.backend };
        let Some(check) = self.all.get_mut(&id) else { return ProbeOutcome::default() };
        let Some(attempt) = check.take_attempt(attempt) else { return ProbeOutcome::default() };

        if let Route::NewCircuit(login) = attempt.route {
            cx.requests.end_circuit(login);
        }
        let silence = result.clone().err().filter(|failure| !failure.is_answer());
        let was_made = !matches!(silence, Some(ProbeFailure::NotMade(_)));
        if attempt.is_on_new_circuit() && was_made && !check.verdict.health.is_failing {
            self.load.count_new_circuit(attempt.started, silence.is_none());
        }
        if let Some(failure) = silence {
            check.attempt_failed(attempt, failure);
            return self.end_probe_if_over(id, cx);
        }

        if attempt.is_on_new_circuit() {
            self.load.circuit_built(attempt.started, now);
        }
        check.attempt_answered(attempt, now);
        let health = &check.verdict.health;
        let met_silence =
            health.is_blind || matches!(&health.last, Some(Err(failure)) if !failure.is_answer());
        if check.probe.is_some() {
            self.end_probe(id, result, cx)
        } else if met_silence && result.is_ok() {
            // The probe that asked for this circuit had given up on it.
            count(id, check, result, now.since(attempt.started), cx)
        } else {
            ProbeOutcome::default()
        }
    }

    fn time_is_up(&mut self, id: CheckId, cx: &mut Context) -> ProbeOutcome {
        if let Some(check) = self.all.get_mut(&id)
            && check.probe.as_ref().is_some_and(|probe| cx.now.moment.since(probe.deadline) > MOST_LATENESS)
        {
            check.obstruct(Obstacle::Paused);
        }
        self.end_probe_if_over(id, cx)
    }

    fn end_probe_if_over(&mut self, id: CheckId, cx: &mut Context) -> ProbeOutcome {
        let now = cx.now.moment;
        let Some(check) = self.all.get(&id) else { return ProbeOutcome::default() };
        let Some(mut failure) = check.failure(now) else {
            self.races.set(id, check.next_race_at(now));
            return ProbeOutcome::default();
        };
        if check.direct_address().is_none() && !matches!(failure, ProbeFailure::NotMade(_)) {
            let lacks_evidence = check.verdict.is_at_stake(&check.rule) && check.was_short_of_room(now);
            if self.load.is_tor_slow(check.rule.timeout, now) {
                failure = ProbeFailure::NotMade(Obstacle::TorSlow);
            } else if lacks_evidence && !self.load.are_new_circuits_in_vain() {
                failure = ProbeFailure::NotMade(Obstacle::TooManyAttempts);
            }
        }
        self.end_probe(id, Err(failure), cx)
    }

    fn end_probe(&mut self, id: CheckId, result: Result<(), ProbeFailure>, cx: &mut Context) -> ProbeOutcome {
        let are_many = self.all.len() > FEW_CHECKS;
        let Some(check) = self.all.get_mut(&id) else { return ProbeOutcome::default() };
        let Some(probe) = check.probe.take() else { return ProbeOutcome::default() };
        let mut wait = check.rule.interval;
        if are_many && probe.is_first && result.is_ok() {
            // First probes start together, and the later ones should not.
            wait = wait.mul_f64(cx.rng.random());
        }
        let mut outcome = count(id, check, result, cx.now.moment.since(probe.started), cx);
        if probe.has_asked_for_lookup {
            outcome.backend_to_look_up = None;
        }
        self.schedule_probe(id, probe.started + wait);
        outcome
    }
}

/// Counts a probe's result towards the verdict, and reports both.
fn count(
    id: CheckId,
    check: &mut Check,
    result: Result<(), ProbeFailure>,
    took: Duration,
    cx: &mut Context,
) -> ProbeOutcome {
    let before = check.verdict.health.clone();
    check.verdict.count(&result, &check.rule);
    let after = &check.verdict.health;

    cx.report(Event::Backend(check.backend.named(), BackendEvent::Probe { result: result.clone(), took }));
    let has_new_verdict = after.is_failing != before.is_failing;
    if has_new_verdict {
        let event = match result {
            Ok(()) => BackendEvent::Healthy,
            Err(failure) => BackendEvent::Unhealthy(failure),
        };
        cx.report(Event::Backend(check.backend.named(), event));
    }
    let has_changed =
        has_new_verdict || after.has_passed != before.has_passed || after.obstacle != before.obstacle;
    let has_passed_latest = |health: &Health| health.last.as_ref().map(Result::is_ok);
    let has_other_result =
        after.is_blind != before.is_blind || has_passed_latest(after) != has_passed_latest(&before);
    ProbeOutcome {
        backend_to_look_up: check.verdict.is_turning(&check.rule).then_some(id.backend),
        service_to_reselect: has_changed.then_some(id.service),
        changed: (has_changed || has_other_result).then_some(id),
    }
}
