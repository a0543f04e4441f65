//! How often to fetch, and how soon a change may go out.

use std::time::Duration;

use rand::{Rng, RngExt};

use crate::time::{Backoff, Moment};

/// The time between two lookups of one backend.
#[derive(Clone, Copy)]
pub(super) struct Refresh {
    /// The operator's `refresh-interval`.
    pub configured: Option<Duration>,
    pub backends: usize,
}

impl Refresh {
    /// By default it stretches with the number of backends, to hold the total near one fetch a second.
    pub fn interval(self) -> Duration {
        let stretched = Duration::from_secs(self.backends as u64).clamp(USUAL_INTERVAL, LONGEST_STRETCH);
        self.configured.unwrap_or(stretched)
    }

    pub fn next(self, rng: &mut impl Rng) -> Duration {
        self.interval().mul_f64(rng.random_range(0.9..=1.1))
    }

    /// The wait after every backend was fetched at once. A large number of them must not stay in step.
    pub fn after_burst(self, rng: &mut impl Rng) -> Duration {
        if self.backends as u64 > USUAL_INTERVAL.as_secs() {
            self.interval().mul_f64(rng.random_range(0.1..=1.1))
        } else {
            self.next(rng)
        }
    }

    /// The wait for a backend that passes its check through tor, or announces its uploads. `None` if the
    /// operator has chosen an interval.
    pub fn while_passing(self, rng: &mut impl Rng) -> Option<Duration> {
        self.configured.is_none().then(|| INTERVAL_WHILE_PASSING.mul_f64(rng.random_range(0.7..=1.3)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgency {
    /// A listed backend has failed by its own word, or has lost its join connection. Each can do so only once until it
    /// is listed again.
    Failover,
    /// The operator or a health check has added or removed a backend. More of these may go out back to back.
    Urgent,
    /// A backend has other introduction points, or the consensus other limits.
    Normal,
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
            Urgency::Failover | Urgency::Urgent => 4 * ROUND_SPACING,
            Urgency::Normal => ROUND_SPACING,
        };
        let bucket_has_room = Moment(self.empty_at.0.saturating_sub(burst));
        let spacing = if urgency == Urgency::Failover { FAILOVER_SPACING } else { ROUND_SPACING };
        let allowed = bucket_has_room.min(self.last_round + spacing);
        allowed.max(now + COALESCING)
    }

    pub fn count_round(&mut self, now: Moment) {
        self.last_round = now;
        self.empty_at = self.empty_at.max(now) + ROUND_SPACING;
    }
}

const USUAL_INTERVAL: Duration = Duration::from_secs(60);
const LONGEST_STRETCH: Duration = Duration::from_secs(600);
/// Such a backend cannot lose all its points unnoticed: its probes would fail, or tor would fetch the new ones for
/// them and we would see that. These lookups are for a single point that it has replaced.
const INTERVAL_WHILE_PASSING: Duration = Duration::from_mins(12);
/// The first wait after a lookup that found nothing. It doubles up to the refresh interval.
pub(super) const FIRST_LOOKUP_RETRY: Duration = Duration::from_secs(2);
/// The wait before an HSDir that did not confirm gets the upload again.
pub(super) const UPLOAD_RETRY: Backoff =
    Backoff { first: Duration::from_secs(2), longest: Duration::from_mins(5) };
/// Lets changes that belong together go out together.
const COALESCING: Duration = Duration::from_secs(1);
/// The time before a failover once a burst is used up.
const FAILOVER_SPACING: Duration = Duration::from_secs(5);
/// The time between rounds of uploads once a burst is used up.
pub(super) const ROUND_SPACING: Duration = Duration::from_secs(30);
