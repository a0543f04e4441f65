//! How often to fetch, and how soon a change may go out.

use std::time::Duration;

use rand::{Rng, RngExt};

use crate::time::Moment;

/// The time between two lookups of one backend.
#[derive(Clone, Copy)]
pub(super) struct Refresh {
    pub configured: Duration,
    pub backends: usize,
}

impl Refresh {
    /// Stretches with the number of backends, to hold the total near one fetch a second.
    pub fn interval(self) -> Duration {
        let stretched = Duration::from_secs(self.backends as u64).min(LONGEST_STRETCH);
        stretched.max(self.configured)
    }

    pub fn next(self, rng: &mut impl Rng) -> Duration {
        self.interval().mul_f64(rng.random_range(0.9..=1.1))
    }

    /// The wait after every backend was fetched at once. A large number of them must not stay in step.
    pub fn after_burst(self, rng: &mut impl Rng) -> Duration {
        if self.interval() > self.configured {
            self.interval().mul_f64(rng.random_range(0.1..=1.1))
        } else {
            self.next(rng)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgency {
    /// The operator or a health check has added or removed a backend. More of these may go out back to back.
    Urgent,
    /// A backend has other introduction points, or the consensus other limits.
    Routine,
}

/// A leaky bucket over one service's rounds of uploads.
#[derive(Default)]
pub(super) struct UploadRateLimit {
    last_round: Moment,
    /// When the bucket will be empty.
    empty_at: Moment,
}

impl UploadRateLimit {
    /// When a change that is made now may go out.
    pub fn earliest(&self, now: Moment, urgency: Urgency) -> Moment {
        let burst = match urgency {
            Urgency::Urgent => 4 * ROUND_SPACING,
            Urgency::Routine => ROUND_SPACING,
        };
        let bucket_has_room = Moment(self.empty_at.0.saturating_sub(burst));
        let allowed = bucket_has_room.min(self.last_round + ROUND_SPACING);
        allowed.max(now + COALESCING)
    }

    pub fn count_round(&mut self, now: Moment) {
        self.last_round = now;
        self.empty_at = self.empty_at.max(now) + ROUND_SPACING;
    }
}

const LONGEST_STRETCH: Duration = Duration::from_secs(600);
/// Lets changes that belong together go out together.
const COALESCING: Duration = Duration::from_secs(1);
/// The time between rounds of uploads once a burst is used up.
pub(super) const ROUND_SPACING: Duration = Duration::from_secs(30);
