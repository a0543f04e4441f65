//! What a run of probes amounts to.

use crate::balancer::failure::{Obstacle, ProbeFailure};
use crate::balancer::status::HealthState;
use crate::config::HealthCheck;
use crate::time::Moment;

/// The record of one health check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// It has failed `fall` times running, and not passed `rise` times running since.
    pub is_failing: bool,
    /// It has passed a probe since it was added or undrained.
    pub has_passed: bool,
    /// The result of the latest probe that said anything about the backend.
    pub last: Option<Result<(), ProbeFailure>>,
    /// The latest probe could not be made.
    pub is_blind: bool,
    /// What is in the way, once `fall` probes in a row could not be made.
    pub obstacle: Option<Obstacle>,
    /// When the latest attempt began that got an answer from the backend on a new circuit to its own address.
    pub last_new_circuit: Option<Moment>,
}

impl Health {
    pub fn state(&self) -> HealthState {
        if self.is_failing {
            HealthState::Failing
        } else if self.is_blind || !self.has_passed {
            HealthState::Unknown
        } else {
            HealthState::Passing
        }
    }
}

#[derive(Default)]
pub(super) struct Verdict {
    pub health: Health,
    /// Passes or failures in a row.
    streak: u32,
    /// Probes in a row that could not be made.
    not_made: u32,
}

impl Verdict {
    pub fn count(&mut self, result: &Result<(), ProbeFailure>, rule: &HealthCheck) {
        let health = &mut self.health;
        if let Err(ProbeFailure::NotMade(obstacle)) = result {
            self.not_made = self.not_made.saturating_add(1);
            health.is_blind = true;
            if self.not_made >= rule.fall {
                health.obstacle = Some(*obstacle);
            }
            return;
        }
        self.not_made = 0;
        health.is_blind = false;
        health.obstacle = None;

        let has_failed = result.is_err();
        let continues_streak = health.last.as_ref().is_some_and(|last| last.is_err() == has_failed);
        self.streak = if continues_streak { self.streak.saturating_add(1) } else { 1 };
        health.last = Some(result.clone());
        health.has_passed |= !has_failed;
        let streak_needed = if has_failed { rule.fall } else { rule.rise };
        if self.streak >= streak_needed {
            health.is_failing = has_failed;
        }
    }

    pub fn failures_in_a_row(&self) -> u32 {
        if matches!(self.health.last, Some(Err(_))) { self.streak } else { 0 }
    }

    /// Whether one more failure would take the backend out.
    pub fn is_at_stake(&self, rule: &HealthCheck) -> bool {
        !self.health.is_failing && self.failures_in_a_row().saturating_add(1) >= rule.fall
    }

    /// Whether the latest probe is one of those that take the backend out, or the first that brings it back.
    pub fn is_turning(&self, rule: &HealthCheck) -> bool {
        match self.health.last {
            _ if self.health.is_blind => false,
            Some(Err(_)) => self.streak <= rule.fall,
            Some(Ok(())) => self.health.is_failing && self.streak == 1,
            None => false,
        }
    }
}
