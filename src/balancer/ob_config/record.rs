//! One backend of one service: what its attempts amount to, and when the next is due.
//!
//! One answer clears a backend. Convicting it takes three attempts without any, of which the last two are thorough.

use std::time::Duration;

use rand::RngExt;

use super::state::ObConfigObstacle;
use super::subject::{AuthKeys, Subject};
use crate::balancer::context::Context;
use crate::time::{Backoff, Jitter, Moment, UnixTime};

/// Each check costs two requests to an HSDir. A change to `ob_config` all but always comes with new points anyway.
const RECHECK_AFTER_PASS: Duration = Duration::from_hours(6);
const RECHECK_AFTER_FAILURE: Backoff =
    Backoff { first: Duration::from_mins(2), longest: Duration::from_hours(4) };
/// Time for a lookup of the backend, and for other backends to have their turn.
const RECHECK_OF_SUSPECT: Duration = Duration::from_secs(3);
const STRIKES_TO_FAIL: u32 = 2;

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_mins(30) };
const SETBACKS_TO_REPORT: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Passed,
    Failed,
}

#[derive(Default)]
pub(super) struct Record {
    /// A failure stands until a pass takes its place. A pass lasts only while the backend keeps some of its points.
    pub verdict: Option<Verdict>,
    pub due: Moment,
    pub setbacks: Setbacks,
    /// Those that the latest attempt was made with.
    points: AuthKeys,
    suspicion: Option<Suspicion>,
}

/// A backend has not answered under the frontend's address since some attempt.
struct Suspicion {
    /// When its descriptor had last been fetched at that time.
    fetched: UnixTime,
    /// The attempts since in which only its own address answered.
    strikes: u32,
}

impl Record {
    pub fn is_suspect(&self) -> bool {
        self.suspicion.is_some()
    }

    /// A backend whose points have all changed is due at once. What its old points did is forgotten if it may have
    /// restarted with another `ob_config`.
    pub fn follow_points(&mut self, subject: Subject<'_>, now: Moment) {
        if self.points.are_all_gone_from(subject.points) {
            let points = AuthKeys::of(subject.points);
            let verdict = self.verdict.filter(|verdict| *verdict == Verdict::Failed);
            let suspicion =
                self.suspicion.take().filter(|_| subject.follows_other_period && verdict.is_none());
            *self = Self { verdict, suspicion, due: now, points, ..Self::default() };
        }
    }

    pub fn count_answer(&mut self, points: AuthKeys, cx: &mut Context) {
        let due = cx.now.moment + RECHECK_AFTER_PASS.mul_f64(cx.rng.random_range(0.75..1.25));
        *self = Self { verdict: Some(Verdict::Passed), due, points, ..Self::default() };
    }

    pub fn suspect(&mut self, subject: Subject<'_>, now: Moment) {
        self.suspicion = Some(Suspicion { fetched: subject.fetched, strikes: 0 });
        self.due = now + RECHECK_OF_SUSPECT;
    }

    pub fn count_strike(&mut self, subject: Subject<'_>, cx: &mut Context) {
        let Some(suspicion) = &mut self.suspicion else { return };
        suspicion.strikes += 1;
        if suspicion.strikes < STRIKES_TO_FAIL {
            self.due = cx.now.moment + RECHECK_OF_SUSPECT;
            return;
        }
        // The old points of a backend that has restarted are silent too, while tor finds the new ones by itself.
        let may_have_restarted = suspicion.fetched == subject.fetched;
        if may_have_restarted {
            return self.count_setback(ObConfigObstacle::UnreliableBackend, cx);
        }
        let failures = suspicion.strikes - STRIKES_TO_FAIL + 1;
        self.due = cx.now.moment + RECHECK_AFTER_FAILURE.after(failures, Jitter::draw(&mut cx.rng));
        self.verdict = Some(Verdict::Failed);
        self.setbacks = Setbacks::default();
    }

    pub fn count_setback(&mut self, obstacle: ObConfigObstacle, cx: &mut Context) {
        self.setbacks.count(obstacle, cx);
        self.due = self.setbacks.retry_at;
    }
}

/// Attempts in a row that have shown nothing.
#[derive(Default)]
pub(super) struct Setbacks {
    count: u32,
    pub last: Option<ObConfigObstacle>,
    pub retry_at: Moment,
}

impl Setbacks {
    pub fn count(&mut self, obstacle: ObConfigObstacle, cx: &mut Context) {
        self.count = self.count.saturating_add(1);
        if obstacle.is_lasting() {
            self.count = self.count.max(SETBACKS_TO_REPORT);
        }
        self.last = Some(obstacle);
        self.retry_at = cx.now.moment + RETRY.after(self.count, Jitter::draw(&mut cx.rng));
    }

    /// The latest obstacle, if there have been too many for bad luck.
    pub fn lasting_obstacle(&self) -> Option<ObConfigObstacle> {
        self.last.filter(|_| self.count >= SETBACKS_TO_REPORT)
    }
}
