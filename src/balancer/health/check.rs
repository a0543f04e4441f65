//! One service's check of one backend: its open probe, that probe's attempts, and the circuit that they use.
//!
//! tor gives each SOCKS login a circuit of its own. The login that last brought an answer is kept, so a quiet probe
//! costs no circuit. A new login is tried when the kept one is silent, since the circuit may be at fault, and when
//! it is old, since only a new circuit shows that the backend takes new visitors.

use std::sync::Arc;
use std::time::Duration;

use super::timing::{self, Race};
use super::verdict::Verdict;
use crate::balancer::failure::{Obstacle, ProbeFailure};
use crate::balancer::protocol::{Login, ProbeId};
use crate::config::{CheckAddress, HealthCheck, Via, WantedBackend};
use crate::time::Moment;

pub(super) struct Check {
    pub rule: Arc<HealthCheck>,
    pub backend: WantedBackend,
    pub verdict: Verdict,
    pub probe: Option<OpenProbe>,
    /// No probe has started since it was added or undrained.
    pub is_new: bool,
    /// New circuits that were tried since the backend last answered.
    unanswered_circuits: u32,
    /// Those of them that a fetch has cut short.
    cut_circuits: u32,
    kept: Option<KeptCircuit>,
    /// Those whose result still matters. They may outlive the probe that started them.
    attempts: Vec<Attempt>,
}

struct KeptCircuit {
    login: Login,
    opened: Moment,
    /// How long the backend last took to answer on it, once it was open.
    answer_time: Duration,
}

#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub id: ProbeId,
    pub route: Route,
    pub started: Moment,
    pub limit: Moment,
    /// A fetch has closed its introduction, so its silence says nothing.
    pub was_cut_short: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Direct,
    KeptCircuit(Login),
    NewCircuit(Login),
}

pub(super) struct OpenProbe {
    pub started: Moment,
    pub deadline: Moment,
    pub is_first: bool,
    /// The backend's descriptor has been asked for on account of this probe.
    pub has_asked_for_lookup: bool,
    /// What it comes to if no answer arrives.
    failure: ProbeFailure,
    race: Race,
    raced: u32,
    /// When an attempt is added, if those that are open stay silent.
    overdue: Moment,
    /// Some attempt has had to wait for room.
    was_held_back: bool,
}

impl Attempt {
    pub fn is_on_new_circuit(&self) -> bool {
        matches!(self.route, Route::NewCircuit(_))
    }
}

impl Check {
    pub fn new(rule: Arc<HealthCheck>, backend: WantedBackend, verdict: Verdict) -> Self {
        let mut check = Self {
            rule,
            backend,
            verdict,
            probe: None,
            is_new: true,
            unanswered_circuits: 0,
            cut_circuits: 0,
            kept: None,
            attempts: Vec::new(),
        };
        check.start_afresh();
        check
    }

    /// Forgets that the backend has passed, and the circuit that it passed on. A failing one stays so.
    pub fn start_afresh(&mut self) {
        self.abandon_probe();
        self.is_new = true;
        self.kept = None;
        self.verdict.health.has_passed = false;
        self.verdict.health.last_new_circuit = None;
    }

    pub fn abandon_probe(&mut self) {
        self.probe = None;
        self.attempts.clear();
        self.unanswered_circuits = 0;
        self.cut_circuits = 0;
    }

    /// `None` if it goes through tor.
    pub fn direct_address(&self) -> Option<&Arc<CheckAddress>> {
        self.backend.check_address.as_ref().filter(|_| self.rule.via == Via::Direct)
    }

    /// Whether its next probe opens a circuit, though no verdict is about to turn on it.
    pub fn needs_routine_circuit(&self) -> bool {
        let has_nothing_to_go_by = self.is_new || self.verdict.health.is_blind;
        (has_nothing_to_go_by || self.is_known_to_be_down())
            && self.kept.is_none()
            && self.direct_address().is_none()
    }

    /// Whether a probe that starts at that time opens a circuit.
    pub fn needs_circuit_at(&self, at: Moment) -> bool {
        let lifetime = timing::circuit_lifetime(&self.rule);
        self.direct_address().is_none()
            && self.kept.as_ref().is_none_or(|kept| at.since(kept.opened) >= lifetime)
    }

    fn is_known_to_be_down(&self) -> bool {
        self.verdict.health.is_failing && self.verdict.failures_in_a_row() > 0
    }

    /// For an attempt that is about to start.
    pub fn time_limit(&self, route: Route) -> Duration {
        // The first attempt of a probe that can harm the backend ends with it, and says whether the fault was ours.
        let is_first_of_race =
            self.probe.as_ref().is_some_and(|probe| probe.race.circuits > 0 && probe.raced == 0);
        match route {
            Route::NewCircuit(_) if self.kept.is_some() || !is_first_of_race => {
                timing::time_for_new_circuit(&self.rule)
            }
            _ => self.rule.timeout,
        }
    }

    /// Returns the route of the probe's first attempt, or `None` if that needs a new circuit.
    pub fn begin_probe(&mut self, now: Moment) -> Option<Route> {
        let lifetime = timing::circuit_lifetime(&self.rule);
        let is_direct = self.direct_address().is_some();
        self.kept.take_if(|kept| is_direct || now.since(kept.opened) >= lifetime);

        let race = if is_direct || self.is_known_to_be_down() {
            Race::NONE
        } else if self.verdict.is_at_stake(&self.rule) {
            Race::decisive(&self.rule)
        } else {
            Race::sparing(&self.rule)
        };
        // An application that is always slow is no reason for new circuits.
        let patience = match &self.kept {
            Some(kept) => (2 * kept.answer_time).clamp(self.rule.timeout / 4, self.rule.timeout / 2),
            None => race.spacing,
        };
        self.probe = Some(OpenProbe {
            started: now,
            deadline: now + self.rule.timeout,
            is_first: self.is_new,
            has_asked_for_lookup: false,
            failure: ProbeFailure::Timeout,
            race,
            raced: 0,
            overdue: now + patience,
            was_held_back: false,
        });
        self.is_new = false;
        if is_direct {
            return Some(Route::Direct);
        }
        self.kept.as_ref().map(|kept| Route::KeptCircuit(kept.login))
    }

    /// Whether the successor of the kept circuit should be tried alongside it.
    pub fn wants_renewal(&self, now: Moment) -> bool {
        let age = timing::renewal_age(&self.rule);
        let is_old = self.kept.as_ref().is_some_and(|kept| now.since(kept.opened) >= age);
        is_old && !self.attempts.iter().any(Attempt::is_on_new_circuit)
    }

    pub fn add_attempt(&mut self, attempt: Attempt) {
        if attempt.is_on_new_circuit() {
            self.unanswered_circuits = self.unanswered_circuits.saturating_add(1);
        }
        self.attempts.push(attempt);
    }

    /// When the open probe wants another new circuit, if it does.
    pub fn next_race_at(&self, now: Moment) -> Option<Moment> {
        let probe = self.probe.as_ref()?;
        let is_obstructed = matches!(probe.failure, ProbeFailure::NotMade(_));
        if is_obstructed || probe.raced >= probe.race.circuits {
            return None;
        }
        let at = if self.attempts.is_empty() { now } else { probe.overdue };
        (at.max(now) < probe.deadline).then_some(at)
    }

    pub fn count_race(&mut self, now: Moment) {
        if let Some(probe) = &mut self.probe {
            probe.raced += 1;
            probe.was_held_back |= now > probe.overdue + probe.race.spacing / 2;
            probe.overdue = now + probe.race.spacing;
        }
    }

    /// tor closes its pending introductions to an address when it has fetched that descriptor. The attempts that
    /// this has hit were no fair try, so the probe may make up for them.
    pub fn introductions_were_cut_short(&mut self, now: Moment) {
        let mut hit = 0;
        for attempt in self.attempts.iter_mut().filter(|attempt| attempt.is_on_new_circuit()) {
            self.cut_circuits = self.cut_circuits.saturating_add((!attempt.was_cut_short).into());
            attempt.was_cut_short = true;
            hit += 1;
        }
        if let Some(probe) = &mut self.probe {
            if probe.raced >= probe.race.circuits {
                probe.overdue = probe.overdue.max(now);
            }
            probe.raced = probe.raced.saturating_sub(hit);
        }
    }

    /// The open probe can still pass, but its silence says nothing about the backend.
    pub fn obstruct(&mut self, obstacle: Obstacle) {
        if let Some(probe) = &mut self.probe {
            probe.failure = ProbeFailure::NotMade(obstacle);
        }
    }

    /// `None` if its result does not matter any more.
    pub fn take_attempt(&mut self, id: ProbeId) -> Option<Attempt> {
        let index = self.attempts.iter().position(|attempt| attempt.id == id)?;
        Some(self.attempts.swap_remove(index))
    }

    /// The backend has answered, well or badly, so the circuit is sound.
    pub fn attempt_answered(&mut self, attempt: Attempt, now: Moment) {
        self.unanswered_circuits = 0;
        self.cut_circuits = 0;
        match (attempt.route, &mut self.kept) {
            (Route::NewCircuit(login), _) => {
                self.kept = Some(KeptCircuit { login, opened: attempt.started, answer_time: Duration::ZERO });
                self.verdict.health.last_new_circuit = Some(attempt.started);
                self.attempts.clear();
            }
            (Route::KeptCircuit(_), Some(kept)) => kept.answer_time = now.since(attempt.started),
            _ => {}
        }
    }

    pub fn attempt_failed(&mut self, attempt: Attempt, failure: ProbeFailure) {
        if let ProbeFailure::NotMade(obstacle) = failure {
            return self.obstruct(obstacle);
        }
        self.kept.take_if(|kept| attempt.route == Route::KeptCircuit(kept.login));
        if let Some(probe) = &mut self.probe
            && probe.failure == ProbeFailure::Timeout
        {
            probe.failure = failure;
        }
    }

    /// What the open probe has come to, if it is over without an answer.
    pub fn failure(&self, now: Moment) -> Option<ProbeFailure> {
        let probe = self.probe.as_ref()?;
        let has_nothing_left = self.attempts.is_empty() && self.next_race_at(now).is_none();
        // An attempt whose own time is up is about to say whether the fault was ours.
        let awaits_result = self.attempts.iter().any(|attempt| attempt.limit <= probe.deadline);
        let is_out_of_time = now >= probe.deadline && !awaits_result;
        (has_nothing_left || is_out_of_time).then(|| probe.failure.clone())
    }

    /// Whether the open probe wanted more new circuits than there was room for in good time.
    pub fn was_short_of_room(&self, now: Moment) -> bool {
        let Some(probe) = &self.probe else { return false };
        let mut fair_tries = self.unanswered_circuits;
        // On a busy tor a circuit needs all of its time.
        if probe.was_held_back || self.verdict.health.is_blind {
            let is_late = |attempt: &&Attempt| {
                !attempt.was_cut_short && now.since(attempt.started) < self.rule.timeout / 2
            };
            let late = self.attempts.iter().filter(is_late).count() as u32;
            fair_tries = fair_tries.saturating_sub(self.cut_circuits).saturating_sub(late);
        }
        fair_tries < probe.race.circuits
    }
}
