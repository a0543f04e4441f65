//! The checks of one service's backends. They take turns, since tor caches one descriptor for each address.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::attempt::{Answer, Attempt};
use super::record::{Record, Setbacks, Verdict};
use super::state::{ObConfigObstacle, ObConfigState};
use super::subject::Subject;
use super::visits::{Outcome, VisitPlan};
use crate::balancer::context::Context;
use crate::balancer::requests::{Demand, Priority, Queue};
use crate::config::WantedService;
use crate::crypto::OnionAddress;
use crate::directory::Ring;
use crate::time::Moment;

/// tor's `MaxCircuitDirtiness`, after which it gives a circuit no new connection.
const STRAY_CIRCUIT_LIFETIME: Duration = Duration::from_mins(10);
/// Few abandoned visits leave one, and each attempt uses up those that there are.
const MOST_STRAY_CIRCUITS: usize = 2;

pub(super) struct ServiceChecks {
    pub wanted: Arc<WantedService>,
    pub records: BTreeMap<OnionAddress, Box<Record>>,
    pub attempt: Option<Attempt>,
    /// Those that are no backend's doing, and so hold up all of them.
    setbacks: Setbacks,
    /// Until when tor may hold an unused circuit under the frontend's address, for each of the latest visits that
    /// were abandoned.
    stray_circuits: Vec<Moment>,
    last_revision: u64,
}

/// Whose turn comes first, among the backends that are due.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// It may be waiting for its verdict in order to be listed.
    Unlisted,
    Listed,
    Drained,
}

impl ServiceChecks {
    pub fn new(wanted: Arc<WantedService>) -> Self {
        Self {
            wanted,
            records: BTreeMap::new(),
            attempt: None,
            setbacks: Setbacks::default(),
            stray_circuits: Vec::new(),
            last_revision: 0,
        }
    }

    pub fn state(&self, backend: OnionAddress) -> ObConfigState {
        let record = self.records.get(&backend).map(Box::as_ref);
        match record.and_then(|record| record.verdict) {
            Some(Verdict::Passed) => ObConfigState::Passed,
            Some(Verdict::Failed) => ObConfigState::Failed,
            // One that has been silent under the frontend's address is not let in for want of a verdict.
            None if record.is_some_and(Record::is_suspect) => ObConfigState::Awaited,
            None if self.obstacle_for(backend).is_some() => ObConfigState::Obstructed,
            None => ObConfigState::Awaited,
        }
    }

    pub fn obstacle_for(&self, backend: OnionAddress) -> Option<ObConfigObstacle> {
        self.setbacks.lasting_obstacle().or_else(|| self.records.get(&backend)?.setbacks.lasting_obstacle())
    }

    /// What has long kept the check of some backend from being made.
    pub fn obstacle(&self) -> Option<ObConfigObstacle> {
        let of_a_backend = || self.records.values().find_map(|record| record.setbacks.lasting_obstacle());
        self.setbacks.lasting_obstacle().or_else(of_a_backend)
    }

    /// Takes note of the backends that can be checked now, and tells the request table when it wants its next turn.
    pub fn follow(&mut self, subjects: &[Subject<'_>], cx: &mut Context) {
        let now = cx.now.moment;
        // Silence at points that the backend no longer has would say nothing.
        let has_old_points = |attempt: &Attempt| {
            let subject = subjects.iter().find(|subject| subject.wanted.address == attempt.backend.address);
            subject.is_some_and(|subject| attempt.points.are_all_gone_from(subject.points))
        };
        if self.attempt.as_ref().is_some_and(has_old_points) {
            self.end_attempt(cx);
        }
        // An obstacle is forgotten once no check is waiting behind it.
        for (address, record) in &mut self.records {
            let is_obstructed = record.setbacks.lasting_obstacle().is_some();
            if is_obstructed && !subjects.iter().any(|subject| subject.wanted.address == *address) {
                record.setbacks = Setbacks::default();
            }
        }
        let mut first_due = None;
        let mut priority = Priority::Routine;
        for &subject in subjects {
            let record = self.records.entry(subject.wanted.address).or_default();
            record.follow_points(subject, now);
            first_due = Some(first_due.unwrap_or(record.due).min(record.due));
            let is_awaited = record.verdict.is_none() && !subject.is_listed;
            let is_doubted = record.verdict != Some(Verdict::Failed) && record.is_suspect();
            if subject.wanted.is_active() && (is_awaited || is_doubted) {
                priority = Priority::Change;
            }
        }
        if first_due.is_none_or(|due| due > now) {
            self.setbacks = Setbacks::default();
        }
        let turn = first_due.filter(|_| self.attempt.is_none()).map(|due| due.max(self.setbacks.retry_at));
        cx.requests.schedule(Queue::ObConfig, self.wanted.key.address(), Demand::of(priority, turn));
    }

    /// Its turn has come: it starts an attempt for one backend.
    pub fn start_attempt(&mut self, subjects: &[Subject<'_>], ring: &Ring, cx: &mut Context) {
        let now = cx.now.moment;
        let Some((subject, record)) = self.next_subject(subjects, now) else { return };
        let is_thorough = record.is_suspect();
        self.stray_circuits.retain(|until| now < *until);
        let plan = VisitPlan { is_thorough, stray_circuits: self.stray_circuits.len() };

        // A real revision grows by about 32768 each second from the same origin, and this one by 1.
        let by_clock = cx.now.wall.since(ring.slot.counter_origin).as_secs();
        // One from another period or a wrong clock would make HSDirs refuse a replica's check, or our next run's.
        let is_last_revision_recent = (by_clock..by_clock + 60).contains(&self.last_revision);
        self.last_revision = if is_last_revision_recent { self.last_revision + 1 } else { by_clock };
        match Attempt::start(&self.wanted, subject, ring, self.last_revision, plan, cx) {
            Ok(attempt) => self.attempt = Some(attempt),
            Err(obstacle) => self.setbacks.count(obstacle, cx),
        }
    }

    fn next_subject<'a>(&self, subjects: &[Subject<'a>], now: Moment) -> Option<(Subject<'a>, &Record)> {
        let mut due = Vec::new();
        for &subject in subjects {
            let record = self.records.get(&subject.wanted.address).map(Box::as_ref);
            due.extend(record.filter(|record| record.due <= now).map(|record| (subject, record)));
        }
        // Frequent fetches spoil every attempt on a silent backend, while one that answers can slip through.
        if self.setbacks.last != Some(ObConfigObstacle::OtherFetches) {
            let first_standing = due.iter().map(|(subject, _)| standing_of(subject)).min()?;
            due.retain(|(subject, _)| standing_of(subject) == first_standing);
        }
        due.into_iter().min_by_key(|(_, record)| record.due)
    }

    /// Returns a backend that has not answered, and so should be looked up: it may only have restarted.
    pub fn advance(
        &mut self,
        answer: Answer<'_>,
        subjects: &[Subject<'_>],
        cx: &mut Context,
    ) -> Option<OnionAddress> {
        let outcome = self.attempt.as_mut()?.advance(answer, cx)?;
        let attempt = self.end_attempt(cx)?;
        let backend = attempt.backend.address;
        let record = self.records.get_mut(&backend)?;
        if let Outcome::Obstructed(obstacle) = outcome
            && obstacle != ObConfigObstacle::UnreliableBackend
        {
            self.setbacks.count(obstacle, cx);
            // Those that have been due for longer go first.
            record.due = cx.now.moment;
            return None;
        }
        self.setbacks = Setbacks::default();
        if outcome == Outcome::Answered {
            record.count_answer(attempt.points, cx);
            return None;
        }
        // Silence says nothing of a backend that has meanwhile gone down or restarted.
        let subject = *subjects.iter().find(|subject| subject.wanted.address == backend)?;
        if attempt.points.are_all_gone_from(subject.points) {
            return None;
        }
        match outcome {
            Outcome::OnlyOwnAddressAnswered => record.count_strike(subject, cx),
            Outcome::Obstructed(obstacle) => record.count_setback(obstacle, cx),
            _ => record.suspect(subject, cx.now.moment),
        }
        Some(backend)
    }

    /// An attempt that is ended before it has an outcome is made again.
    pub fn end_attempt(&mut self, cx: &mut Context) -> Option<Attempt> {
        let attempt = self.attempt.take()?;
        attempt.end(cx);
        for _ in 0..attempt.abandoned_visits() {
            self.stray_circuits.insert(0, cx.now.moment + STRAY_CIRCUIT_LIFETIME);
        }
        self.stray_circuits.truncate(MOST_STRAY_CIRCUITS);
        Some(attempt)
    }
}

fn standing_of(subject: &Subject<'_>) -> Standing {
    if !subject.wanted.is_active() {
        Standing::Drained
    } else if subject.is_listed {
        Standing::Listed
    } else {
        Standing::Unlisted
    }
}
