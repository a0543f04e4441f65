//! Checks the `ob_config` of given backends of one service, once each. `check --live` shows the result.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rand::rngs::StdRng;

use super::attempt::{Answer, Attempt};
use super::service_checks::ServiceChecks;
use super::state::{ObConfigObstacle, ObConfigState};
use super::subject::Subject;
use super::visits::{VisitRule, is_answer, is_our_fault};
use crate::balancer::context::Context;
use crate::balancer::failure::{FetchFailure, Obstacle, ProbeFailure, UploadFailure};
use crate::balancer::pace::Refresh;
use crate::balancer::protocol::{Action, Input, VisitId};
use crate::balancer::requests::{Open, Requests, UploadToHsDir};
use crate::config::{WantedBackend, WantedService};
use crate::crypto::OnionAddress;
use crate::descriptor::IntroPoint;
use crate::directory::NetworkView;
use crate::time::{Moment, Now};

const OWN_ADDRESS_TRIES: u32 = 3;
const MAX_OWN_ADDRESS_VISITS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObConfigFinding {
    Passed,
    /// Unless the backend has restarted meanwhile, which a new fetch of its descriptor will show.
    Failed,
    /// It does not answer at its own address, so nothing can be said of its `ob_config`.
    Unreachable,
    Obstructed(ObConfigObstacle),
}

/// It is driven as a `Balancer` is, and has finished when it has no deadline.
pub struct ObConfigSurvey {
    checks: ServiceChecks,
    network: Arc<NetworkView>,
    /// Those that have no finding yet.
    backends: Vec<Surveyed>,
    findings: BTreeMap<OnionAddress, ObConfigFinding>,
    cx: Context,
}

struct Surveyed {
    wanted: WantedBackend,
    points: Vec<IntroPoint>,
    own_address: OwnAddress,
    visits_made: u32,
}

/// In place of the daemon's health check, a backend first has to answer once at its own address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OwnAddress {
    ToBeVisited,
    Visiting { id: VisitId, deadline: Moment },
    Answers,
}

impl ObConfigSurvey {
    /// Client keys come from `rng`, so outside tests it must be seeded by the operating system.
    pub fn new(service: Arc<WantedService>, network: Arc<NetworkView>, now: Now, rng: StdRng) -> Self {
        let refresh = Refresh { configured: None, backends: 0 };
        Self {
            checks: ServiceChecks::new(service),
            network,
            backends: Vec::new(),
            findings: BTreeMap::new(),
            cx: Context {
                now,
                rng,
                refresh,
                services: 1,
                requests: Requests::default(),
                actions: VecDeque::new(),
            },
        }
    }

    /// `points` must not be empty.
    pub fn add(&mut self, wanted: WantedBackend, points: Vec<IntroPoint>) {
        self.backends.push(Surveyed { wanted, points, own_address: OwnAddress::ToBeVisited, visits_made: 0 });
    }

    pub fn finding(&self, backend: OnionAddress) -> Option<ObConfigFinding> {
        self.findings.get(&backend).copied()
    }

    /// The newest that it has been told of.
    pub fn network(&self) -> &Arc<NetworkView> {
        &self.network
    }

    pub fn poll(&mut self, now: Now) -> Option<Action> {
        self.cx.now = now;
        if let Some(upload) = self.cx.requests.close_overdue_upload(now.moment) {
            self.upload_ended(&upload, Err(UploadFailure::Unanswered));
        }
        if self.cx.requests.close_overdue_fetch(now.moment).is_some() {
            self.advance(Some(Answer::Fetched(Err(&FetchFailure::Unanswered))));
        }
        if self.attempt_deadline().is_some_and(|deadline| deadline <= now.moment) {
            self.advance(Some(Answer::Overdue));
        }
        self.visit_own_addresses();
        if self.cx.requests.next_turn(now.moment).is_some() {
            let subjects = subjects(&self.backends, now);
            self.checks.start_attempt(&subjects, self.network.current_ring(), &mut self.cx);
            self.advance(None);
        }
        self.cx.actions.pop_front()
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        self.cx.now = now;
        match input {
            Input::Network(network) => {
                let period = network.current_ring().slot.period;
                if self.checks.attempt.as_ref().is_some_and(|attempt| attempt.period != period) {
                    self.checks.end_attempt(&mut self.cx);
                }
                self.network = network;
                self.advance(None);
            }
            Input::Fetched { address, hsdir, blinded, result } => {
                if address == *self.checks.wanted.key.address().as_bytes() {
                    self.advance(Some(Answer::CacheChanged));
                }
                let failure = result.as_ref().err();
                if !self.cx.requests.close_fetches(&address, hsdir, blinded, failure, now.moment).is_empty() {
                    self.advance(Some(Answer::Fetched(result.as_ref().map(|_| ()))));
                }
            }
            Input::Uploaded { tag, hsdir, result } => {
                for upload in self.cx.requests.close_uploads(&tag, Some(hsdir), result, now.moment) {
                    self.upload_ended(&upload, result);
                }
            }
            Input::UploadRefused { tag, failure } => {
                for upload in self.cx.requests.close_uploads(&tag, None, Err(failure), now.moment) {
                    self.upload_ended(&upload, Err(failure));
                }
            }
            Input::ClientKeyAdded { client, result, .. } => {
                self.advance(Some(Answer::ClientKeyAdded { client, result }));
            }
            Input::Visited { id, result } => {
                self.cx.requests.end_circuit(id.login);
                self.own_address_visited(id, &result);
                self.advance(Some(Answer::Visited { id, result: &result }));
            }
            _ => {}
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        if self.backends.is_empty() {
            return None;
        }
        let visits = self.open_visits().map(|(_, deadline)| deadline);
        visits.chain(self.cx.requests.deadline()).chain(self.attempt_deadline()).min()
    }

    fn attempt_deadline(&self) -> Option<Moment> {
        self.checks.attempt.as_ref().and_then(Attempt::deadline)
    }

    fn open_visits(&self) -> impl Iterator<Item = (VisitId, Moment)> {
        self.backends.iter().filter_map(|backend| match backend.own_address {
            OwnAddress::Visiting { id, deadline } => Some((id, deadline)),
            OwnAddress::ToBeVisited | OwnAddress::Answers => None,
        })
    }

    fn visit_own_addresses(&mut self) {
        let now = self.cx.now.moment;
        let lost: Vec<_> = self.open_visits().filter(|(_, deadline)| *deadline <= now).collect();
        for (id, _) in lost {
            self.own_address_visited(id, &Err(ProbeFailure::Timeout));
        }
        let rule = VisitRule::of(&self.checks.wanted);
        let room = MAX_OWN_ADDRESS_VISITS - self.open_visits().count();
        let waiting =
            self.backends.iter_mut().filter(|backend| backend.own_address == OwnAddress::ToBeVisited);
        for backend in waiting.take(room) {
            let id = rule.visit_own_address(&backend.wanted, &mut self.cx);
            backend.own_address = OwnAddress::Visiting { id, deadline: rule.deadline(now) };
            backend.visits_made += 1;
        }
    }

    fn own_address_visited(&mut self, visited: VisitId, result: &Result<(), ProbeFailure>) {
        let is_visited = |backend: &Surveyed| matches!(backend.own_address, OwnAddress::Visiting { id, .. } if id == visited);
        let Some(index) = self.backends.iter().position(is_visited) else { return };
        let backend = &mut self.backends[index];
        if is_answer(result) {
            backend.own_address = OwnAddress::Answers;
        } else if backend.visits_made < OWN_ADDRESS_TRIES {
            backend.own_address = OwnAddress::ToBeVisited;
        } else {
            let finding = if *result == Err(ProbeFailure::NotMade(Obstacle::SharedTor)) {
                ObConfigFinding::Obstructed(ObConfigObstacle::SharedTor)
            } else if is_our_fault(result) {
                ObConfigFinding::Obstructed(ObConfigObstacle::NoSocks)
            } else {
                ObConfigFinding::Unreachable
            };
            self.findings.insert(self.backends.remove(index).wanted.address, finding);
        }
    }

    fn upload_ended(&mut self, upload: &Open<UploadToHsDir>, result: Result<(), UploadFailure>) {
        self.advance(Some(Answer::Uploaded { tag: upload.request.attempt.tag, result }));
    }

    /// Passes on an answer if there is one, collects the findings, and asks for the next turn.
    fn advance(&mut self, answer: Option<Answer<'_>>) {
        let now = self.cx.now;
        if let Some(answer) = answer {
            self.checks.advance(answer, &subjects(&self.backends, now), &mut self.cx);
        }
        self.backends.retain(|backend| {
            let finding = finding_of(&self.checks, backend.wanted.address);
            self.findings.extend(finding.map(|finding| (backend.wanted.address, finding)));
            finding.is_none()
        });
        self.checks.follow(&subjects(&self.backends, now), &mut self.cx);
    }
}

fn finding_of(checks: &ServiceChecks, backend: OnionAddress) -> Option<ObConfigFinding> {
    match checks.state(backend) {
        ObConfigState::Passed => Some(ObConfigFinding::Passed),
        ObConfigState::Failed => Some(ObConfigFinding::Failed),
        _ => checks.obstacle_for(backend).map(ObConfigFinding::Obstructed),
    }
}

/// Their points count as just fetched, since the caller fetches them again before it believes a failure.
fn subjects(backends: &[Surveyed], now: Now) -> Vec<Subject<'_>> {
    let mut subjects = Vec::new();
    for Surveyed { wanted, points, own_address, .. } in backends {
        if *own_address == OwnAddress::Answers {
            subjects.push(Subject {
                wanted,
                points,
                fetched: now.wall,
                is_listed: false,
                follows_other_period: false,
            });
        }
    }
    subjects
}
