//! How often to fetch, and how soon a change may go out.

use std::time::Duration;

use rand::{Rng, RngExt};

use crate::time::Moment;

/// The time between two fetches of one backend.
#[derive(Clone, Copy)]
pub(super) struct Refresh {
    pub configured: Duration,
    pub backends: usize,
}

impl Refresh {
    /// Stretches with the number of backends, to hold the total near one fetch a second.
    pub fn interval(self) -> Duration {
        Duration::from_secs(self.backends as u64).min(LONGEST_STRETCH).max(self.configured)
    }

    pub fn next(self, rng: &mut impl Rng) -> Duration {
        self.interval().mul_f64(rng.random_range(0.9..=1.1))
    }

    /// The wait after every backend was fetched at once. A large fleet must not stay in step.
    pub fn after_burst(self, rng: &mut impl Rng) -> Duration {
        match self.interval() > self.configured {
            true => self.interval().mul_f64(rng.random_range(0.1..=1.1)),
            false => self.next(rng),
        }
    }
}

/// Whose doing a change is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// The settings or a health check have added or removed a backend. That is urgent, so more of these go out back to back.
    Operator,
    Backend,
}

/// A leaky bucket over one service's rounds of uploads.
#[derive(Default)]
pub(super) struct Pace {
    last_round: Moment,
    /// When the bucket will have drained.
    drained: Moment,
}

impl Pace {
    pub fn earliest(&self, now: Moment, cause: Cause) -> Moment {
        let credit = match cause {
            Cause::Operator => 4 * SPACING,
            Cause::Backend => SPACING,
        };
        let allowed = Moment(self.drained.0.saturating_sub(credit)).min(self.last_round + SPACING);
        allowed.max(now + SETTLE)
    }

    pub fn spend(&mut self, now: Moment) {
        self.last_round = now;
        self.drained = self.drained.max(now) + SPACING;
    }
}

const LONGEST_STRETCH: Duration = Duration::from_secs(600);
/// Lets changes that belong together go out together.
const SETTLE: Duration = Duration::from_secs(1);
const SPACING: Duration = Duration::from_secs(30);
