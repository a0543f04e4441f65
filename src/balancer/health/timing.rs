//! How long a check through tor relies on one circuit, and how fast it tries new ones.

use std::time::Duration;

use crate::config::HealthCheck;

/// The longest that a backend checked through tor can count as passing after it has stopped taking new visitors.
///
/// It holds while probes start on time. [`new_visitor_detection`] allows for a check that is slower than this.
pub const NEW_VISITOR_DETECTION: Duration = Duration::from_secs(410);

/// The time before the end of a circuit's use in which its successor is tried alongside.
const RENEWAL_PERIOD: Duration = Duration::from_mins(1);
/// A new circuit gets at least this long, even if the probe that asked for it ends sooner.
const LEAST_TIME_FOR_NEW_CIRCUIT: Duration = Duration::from_secs(20);

/// [`NEW_VISITOR_DETECTION`], unless the rule's own probes take longer than that to fail.
pub fn new_visitor_detection(rule: &HealthCheck) -> Duration {
    NEW_VISITOR_DETECTION.max(time_to_fail(rule))
}

/// From the start of the last probe that passes to the verdict, at worst.
fn time_to_fail(rule: &HealthCheck) -> Duration {
    rule.interval.max(rule.timeout) * rule.fall + rule.timeout
}

/// A circuit shows only that the backend took a new visitor when it was opened. So no probe uses an older one.
pub(super) fn circuit_lifetime(rule: &HealthCheck) -> Duration {
    NEW_VISITOR_DETECTION.saturating_sub(time_to_fail(rule))
}

pub(super) fn renewal_age(rule: &HealthCheck) -> Duration {
    circuit_lifetime(rule).saturating_sub(RENEWAL_PERIOD)
}

pub(super) fn time_for_new_circuit(rule: &HealthCheck) -> Duration {
    rule.timeout.max(LEAST_TIME_FOR_NEW_CIRCUIT)
}

/// How a probe that has no answer yet adds attempts on new circuits.
#[derive(Clone, Copy)]
pub(super) struct Race {
    pub circuits: u32,
    pub spacing: Duration,
}

impl Race {
    pub const NONE: Self = Self { circuits: 0, spacing: Duration::ZERO };

    /// For a probe whose failure would not yet take the backend out. Most stalls end here, at the cost of a circuit or two.
    pub fn sparing(rule: &HealthCheck) -> Self {
        Self { circuits: 3, spacing: rule.timeout / 4 }
    }

    /// For the probe whose failure would take the backend out. If one new circuit in five is lost or late, all of
    /// these and the sparing ones before them are so less than once in a million times.
    pub fn decisive(rule: &HealthCheck) -> Self {
        Self { circuits: 8, spacing: rule.timeout / 16 }
    }
}
