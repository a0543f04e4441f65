//! Starts probes and their attempts, as far as there is room.

use super::{CheckId, HealthChecks, ProbeOutcome};
use crate::balancer::backends::Backends;
use crate::balancer::context::Context;
use crate::balancer::failure::{Obstacle, ProbeFailure};
use crate::balancer::health::check::{Attempt, Route};
use crate::balancer::protocol::{Action, Login, Probe, ProbeId, Target};
use crate::balancer::requests::{CircuitUse, Requests};
use crate::balancer::timers::Timers;
use crate::time::Moment;

const FEW_IN_DOUBT: usize = 16;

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
            self.races.earliest().filter(|_| self.has_room_for(self.decisive(), requests)),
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

    fn decisive(&self) -> CircuitUse {
        let in_doubt = self.held_probes.len() + self.opening_probes.len() + self.racing.len();
        if in_doubt <= FEW_IN_DOUBT { CircuitUse::DecisiveForFew } else { CircuitUse::Decisive }
    }

    fn has_room_for_held_probe(&self, requests: &Requests) -> bool {
        self.load.has_room(self.all.len()) && requests.has_room_for_probe(self.decisive())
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
        if self.has_room_for(self.decisive(), &cx.requests)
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
        if wants_renewal && self.has_room_for(CircuitUse::Successor, &cx.requests) {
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
        // A fetch cuts pending introductions short, so it is best over before the probe that decides. After a
        // probe that could not be made, those that it cuts do not count, so one in each probe would prevent any verdict.
        let has_failed = check.verdict.failures_in_a_row() > 0 || check.verdict.health.is_blind;
        if let Some(probe) = check.probe.as_mut().filter(|probe| !probe.is_first && !has_failed) {
            let is_half_over = now.since(probe.started) >= check.rule.timeout / 2;
            if is_half_over && !probe.has_asked_for_lookup {
                probe.has_asked_for_lookup = true;
                outcome.backend_to_look_up = Some(id.backend);
            }
        }
        check.count_race(now);
        self.racing.insert(id);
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
        check.add_attempt(Attempt { id, route, started: now, limit: now + time_limit, was_cut_short: false });
        self.load.open(id, now + time_limit);
        if let Route::NewCircuit(login) = route {
            self.load.note_new_circuit(id, login, now);
        }
        self.races.set(check_id, check.next_race_at(now));
        cx.actions.push_back(Action::Probe(Probe { id, target, time_limit, rule: check.rule.clone() }));
    }
}

fn new_circuit(cx: &mut Context) -> Route {
    let login = Login::random(&mut cx.rng);
    cx.requests.begin_circuit(login, cx.now.moment);
    Route::NewCircuit(login)
}
