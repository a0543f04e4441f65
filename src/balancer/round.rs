//! A round of uploads: one plan on its way to every HSDir of one publication.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::context::Context;
use super::event::UploadReason;
use super::plan::Plan;
use crate::time::{Moment, Now};

/// tor's own rhythm, well inside the descriptor's lifetime.
const RENEWAL_SECONDS: RangeInclusive<u64> = 60 * 60..=120 * 60;
/// How long after the first confirmation a round is reported, if some HSDirs have yet to confirm.
const WAIT_FOR_SLOW_HSDIRS: Duration = Duration::from_secs(5);

pub(super) struct UploadRound {
    pub plan: Arc<Plan>,
    pub reason: UploadReason,
    /// That of its latest upload.
    pub revision: u64,
    pub started: Now,
    renew_after: Duration,
    report: Report,
}

/// Each round is reported once, as published.
#[derive(Clone, Copy)]
enum Report {
    AwaitsConfirmation,
    DueAt(Moment),
    Made,
}

impl UploadRound {
    pub fn start(plan: Arc<Plan>, reason: UploadReason, cx: &mut Context) -> Self {
        let renew_after = Duration::from_secs(cx.rng.random_range(RENEWAL_SECONDS));
        Self { plan, reason, revision: 0, started: cx.now, renew_after, report: Report::AwaitsConfirmation }
    }

    pub fn next_wake_at(&self) -> Moment {
        let renewal = self.started.moment + self.renew_after;
        match self.report {
            Report::DueAt(due) => due.min(renewal),
            Report::AwaitsConfirmation | Report::Made => renewal,
        }
    }

    /// Whether something that was sent at that time is due for renewal.
    pub fn is_old(&self, sent: Now, now: Now) -> bool {
        now.since(sent) >= self.renew_after
    }

    pub fn some_have_confirmed(&mut self, now: Moment) {
        if let Report::AwaitsConfirmation = self.report {
            self.report = Report::DueAt(now + WAIT_FOR_SLOW_HSDIRS);
        }
    }

    pub fn all_have_confirmed(&mut self, now: Moment) {
        if let Report::AwaitsConfirmation | Report::DueAt(_) = self.report {
            self.report = Report::DueAt(now);
        }
    }

    /// Returns true once, when it is time to report the round.
    pub fn take_due_report(&mut self, now: Moment) -> bool {
        let is_due = matches!(self.report, Report::DueAt(due) if due <= now);
        if is_due {
            self.report = Report::Made;
        }
        is_due
    }
}
