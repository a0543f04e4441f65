//! The connections that one attempt makes, all at once and each on a new circuit, and what their results show.

use std::time::Duration;

use super::state::ObConfigObstacle;
use crate::balancer::context::Context;
use crate::balancer::failure::ProbeFailure;
use crate::balancer::protocol::{Action, Login, Visit, VisitId};
use crate::config::{HealthCheck, Via, WantedBackend, WantedService};
use crate::crypto::OnionAddress;
use crate::time::Moment;

/// However impatient the health check is, a new circuit gets this long.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
/// Whoever makes a visit keeps its deadline. This is for a result that gets lost.
const GRACE: Duration = Duration::from_secs(5);

const THOROUGH_VISITS: usize = 5;
const OWN_ADDRESS_VISITS: usize = 3;
const OWN_ADDRESS_ANSWERS_NEEDED: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The backend has answered under the frontend's address.
    Answered,
    /// It has not, which may be bad luck.
    Unanswered,
    /// It has answered none of many visits under the frontend's address, and most at its own at the same time.
    OnlyOwnAddressAnswered,
    Obstructed(ObConfigObstacle),
}

#[derive(Clone, Copy)]
pub(super) struct VisitPlan {
    /// It makes enough visits to convict the backend, and not only to clear it.
    pub is_thorough: bool,
    /// tor may have finished a rendezvous with another backend after its visit had given up. It hands such a circuit
    /// to the next connection to the frontend, whatever its SOCKS login, so this many answers prove nothing.
    pub stray_circuits: usize,
}

impl VisitPlan {
    fn answers_needed(self) -> usize {
        self.stray_circuits + 1
    }

    fn frontend_visits(self) -> usize {
        if self.is_thorough {
            THOROUGH_VISITS
        } else if self.stray_circuits > 0 {
            self.answers_needed() + 1
        } else {
            1
        }
    }
}

/// The port that visits ask for, and how long each may take.
#[derive(Clone, Copy)]
pub(super) struct VisitRule {
    frontend: OnionAddress,
    port: u16,
    timeout: Duration,
}

impl VisitRule {
    /// Any port will do, since a refusal is an answer too.
    pub fn of(service: &WantedService) -> Self {
        let default = HealthCheck::new(Via::Tor);
        let check = service.health_check.as_deref().filter(|check| check.via == Via::Tor).unwrap_or(&default);
        let timeout = check.timeout.clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT);
        Self { frontend: service.key.address(), port: check.port, timeout }
    }

    /// When a visit that starts now counts as lost.
    pub fn deadline(self, now: Moment) -> Moment {
        now + self.timeout + GRACE
    }

    fn visit_frontend(self, cx: &mut Context) -> VisitId {
        self.visit(None, cx)
    }

    pub fn visit_own_address(self, backend: &WantedBackend, cx: &mut Context) -> VisitId {
        self.visit(Some(backend), cx)
    }

    fn visit(self, backend: Option<&WantedBackend>, cx: &mut Context) -> VisitId {
        let id = VisitId { service: self.frontend, login: Login::random(&mut cx.rng) };
        cx.requests.begin_circuit(id.login, cx.now.moment);
        cx.actions.push_back(Action::Visit(Visit {
            id,
            address: backend.map_or(self.frontend, |backend| backend.address),
            client_key: backend.and_then(|backend| backend.client_key.clone()),
            port: self.port,
            timeout: self.timeout,
        }));
        id
    }
}

/// Only the backend's tor can refuse a connection, and it has had to accept the introduction first.
pub(super) fn is_answer(result: &Result<(), ProbeFailure>) -> bool {
    matches!(result, Ok(()) | Err(ProbeFailure::Refused))
}

pub(super) fn is_our_fault(result: &Result<(), ProbeFailure>) -> bool {
    matches!(result, Err(ProbeFailure::NotMade(_)))
}

pub(super) struct Visits {
    plan: VisitPlan,
    pub deadline: Moment,
    frontend: Tally,
    own_address: Tally,
    /// From here on, an answer or a silence under the frontend's address may not be this backend's doing.
    obstacle: Option<ObConfigObstacle>,
    timeouts: usize,
}

#[derive(Default)]
struct Tally {
    open: Vec<VisitId>,
    answers: usize,
}

impl Tally {
    /// Returns whether the visit was open.
    fn close(&mut self, id: VisitId) -> bool {
        self.open.extract_if(.., |open| *open == id).count() > 0
    }
}

impl Visits {
    pub fn start(plan: VisitPlan, rule: VisitRule, backend: &WantedBackend, cx: &mut Context) -> Self {
        let mut frontend = Tally::default();
        for _ in 0..plan.frontend_visits() {
            frontend.open.push(rule.visit_frontend(cx));
        }
        // These come last, so that if tor has had time to build their circuits, it has had time for the others.
        let mut own_address = Tally::default();
        if plan.is_thorough {
            for _ in 0..OWN_ADDRESS_VISITS {
                own_address.open.push(rule.visit_own_address(backend, cx));
            }
        }
        let deadline = rule.deadline(cx.now.moment);
        Self { plan, deadline, frontend, own_address, obstacle: None, timeouts: 0 }
    }

    pub fn visit_ended(&mut self, id: VisitId, result: &Result<(), ProbeFailure>) {
        if self.own_address.close(id) {
            self.own_address.answers += usize::from(is_answer(result));
        } else if self.frontend.close(id) {
            self.timeouts += usize::from(*result == Err(ProbeFailure::Timeout));
            if is_answer(result) && self.obstacle.is_none() {
                self.frontend.answers += 1;
            }
        } else {
            return;
        }
        if is_our_fault(result) {
            self.spoil(ObConfigObstacle::NoSocks);
        }
    }

    /// The answers so far still count.
    pub fn spoil(&mut self, obstacle: ObConfigObstacle) {
        self.obstacle.get_or_insert(obstacle);
    }

    /// The results that are missing will never come.
    pub fn give_up(&mut self) {
        self.spoil(ObConfigObstacle::NoSocks);
        self.timeouts += self.frontend.open.len();
        self.frontend.open.clear();
        self.own_address.open.clear();
    }

    /// How many circuits to the backend tor may yet finish, with no connection waiting for them.
    pub fn abandoned(&self) -> usize {
        self.timeouts + self.frontend.open.len()
    }

    /// `None` while it is worth waiting. Every visit to the frontend is waited for, since tor would fetch the real
    /// descriptor for one that outlived the attempt, and so spoil the next.
    pub fn outcome(&self) -> Option<Outcome> {
        if !self.frontend.open.is_empty() {
            return None;
        }
        if self.frontend.answers >= self.plan.answers_needed() {
            return Some(Outcome::Answered);
        }
        if let Some(obstacle) = self.obstacle {
            return Some(Outcome::Obstructed(obstacle));
        }
        if !self.plan.is_thorough {
            return Some(Outcome::Unanswered);
        }
        if self.frontend.answers == 0 && self.own_address.answers >= OWN_ADDRESS_ANSWERS_NEEDED {
            return Some(Outcome::OnlyOwnAddressAnswered);
        }
        self.own_address.open.is_empty().then_some(Outcome::Obstructed(ObConfigObstacle::UnreliableBackend))
    }
}
