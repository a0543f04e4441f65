//! The line of health that `systemctl status` shows, and when to work it out again.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::balancer::{BackendState, ServiceSnapshot, Severity};
use crate::report::words::{condition_words, daemon_condition_words};
use crate::report::{Printable, Report};

/// A line takes a snapshot of every service. The pause after one is this many times as long as it took.
const PAUSE_FACTOR: u32 = 200;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// systemd drops a message of over 4 KiB, and escaping can make a character ten bytes long.
const MAX_PROBLEM_CHARACTERS: usize = 350;

/// When a new line is due. While nothing changes, none is.
pub(super) struct StatusSchedule {
    is_outdated: bool,
    not_before: Instant,
}

impl StatusSchedule {
    pub fn new() -> Self {
        Self { is_outdated: true, not_before: Instant::now() }
    }

    pub fn outdate(&mut self) {
        self.is_outdated = true;
    }

    pub async fn is_due(&self) {
        if !self.is_outdated {
            std::future::pending::<()>().await;
        }
        sleep_until(self.not_before).await;
    }

    /// Call this once a line has been made, with the time at which the work on it began.
    pub fn renewed(&mut self, began: Instant) {
        let pause = (began.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        *self = Self { is_outdated: false, not_before: Instant::now() + pause };
    }
}

/// Its verdict is that of `onionbraid status`. It names no service, since every user of the machine can read it.
pub(super) fn status_line(report: &Report) -> String {
    let services = &report.balancer.services;
    let ready = services.iter().filter(|service| service.ready).count();
    let up: usize = services.iter().map(|service| service.backends_in(BackendState::Up)).sum();
    let backends: usize = services.iter().map(|service| service.backends.len()).sum();
    let counts = format!("{ready} of {} services ready, {up} of {backends} backends up", services.len());

    let of_the_daemon = report.conditions().first().map(daemon_condition_words);
    let Some(problem) = of_the_daemon.or_else(|| services.iter().find_map(first_problem)) else {
        return format!("healthy: {counts}");
    };
    let verdict = if report.is_ready() { "degraded" } else { "not ready" };
    let problem: String = problem.chars().take(MAX_PROBLEM_CHARACTERS).collect();
    format!("{verdict}: {counts}; {}", Printable(problem))
}

fn first_problem(service: &ServiceSnapshot) -> Option<String> {
    service.conditions.iter().find(|condition| condition.severity() == Severity::Problem).map(condition_words)
}
