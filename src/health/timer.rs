//! An attempt's time limit, which tells a silent backend from a daemon that was not running.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::balancer::{Obstacle, ProbeFailure};

/// The timer wakes this often within its limit. A wake that is as much as one such step late shows a pause.
const STEPS: u32 = 4;

pub(super) struct Timer {
    deadline: Instant,
    step: Duration,
    was_paused: AtomicBool,
}

impl Timer {
    pub fn start(limit: Duration) -> Self {
        Self { deadline: Instant::now() + limit, step: limit / STEPS, was_paused: AtomicBool::new(false) }
    }

    /// A timer that leaves no more than `limit` from now.
    pub fn shorten_to(&self, limit: Duration) -> Self {
        Self {
            deadline: self.deadline.min(Instant::now() + limit),
            step: self.step.min(limit / STEPS),
            was_paused: AtomicBool::new(self.was_paused.load(Ordering::Relaxed)),
        }
    }

    /// For work that waits for the backend.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Result<T, ProbeFailure> {
        let mut work = pin!(work);
        loop {
            let wake = self.deadline.min(Instant::now() + self.step);
            let outcome = timeout_at(wake, &mut work).await;
            if wake.elapsed() >= self.step {
                self.was_paused.store(true, Ordering::Relaxed);
            }
            match outcome {
                Ok(done) => return Ok(done),
                Err(_) if wake < self.deadline => {}
                Err(_) if self.was_paused.load(Ordering::Relaxed) => {
                    return Err(ProbeFailure::NotMade(Obstacle::Paused));
                }
                Err(_) => return Err(ProbeFailure::Timeout),
            }
        }
    }

    /// For work on our own side, which is `obstacle` if it does not end in time.
    pub async fn run_ours<T>(
        &self,
        work: impl Future<Output = T>,
        obstacle: Obstacle,
    ) -> Result<T, ProbeFailure> {
        let started = Instant::now();
        let done = self.run(work).await.map_err(|failure| match failure {
            ProbeFailure::Timeout => ProbeFailure::NotMade(obstacle),
            other => other,
        })?;
        // What is left would be no fair time for the backend.
        if started.elapsed() > self.step * (STEPS - 1) {
            return Err(ProbeFailure::NotMade(obstacle));
        }
        Ok(done)
    }
}
