//! The two clocks, as plain values. Nothing here reads a clock.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::{Timestamp, civil, tz::Offset};
use rand::{Rng, RngExt};

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// For deadlines.
    pub moment: Moment,
    /// For certificates, revision counters and the age of a consensus. It may jump either way.
    pub wall: UnixTime,
}

impl Now {
    /// The time that has passed, by whichever clock has moved further, since the monotonic one stands still
    /// while a machine sleeps.
    pub fn since(self, earlier: Self) -> Duration {
        self.moment.since(earlier.moment).max(self.wall.since(earlier.wall))
    }
}

/// A point on the monotonic clock, counted from any fixed origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Duration);

impl Moment {
    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}

/// Whole seconds since 1970, shown and parsed in tor's form: `YYYY-MM-DD HH:MM:SS`, UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnixTime(pub u64);

impl UnixTime {
    const FORMAT: &str = "%Y-%m-%d %H:%M:%S";

    pub fn parse(text: &[u8]) -> Option<Self> {
        let civil = civil::DateTime::strptime(Self::FORMAT, text).ok()?;
        u64::try_from(Offset::UTC.to_timestamp(civil).ok()?.as_second()).ok().map(Self)
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_secs(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for UnixTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_secs()))
    }
}

impl Sub<Duration> for UnixTime {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_secs()))
    }
}

impl fmt::Display for UnixTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stamp = i64::try_from(self.0).ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
        stamp.unwrap_or(Timestamp::MAX).strftime(Self::FORMAT).fmt(f)
    }
}

/// A span as a person would say it: `45s`, `12m`, `3h05m`, `2d`.
pub struct Roughly(pub Duration);

impl fmt::Display for Roughly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            s @ ..120 => write!(f, "{s}s"),
            s @ ..7200 => write!(f, "{}m", s / 60),
            s @ ..172_800 => write!(f, "{}h{:02}m", s / 3600, s / 60 % 60),
            s => write!(f, "{}d", s / 86_400),
        }
    }
}

/// Waits between tries, which double with each failure.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub fn after(self, failures: u32, jitter: Jitter) -> Duration {
        let doubled = self.first.saturating_mul(1 << failures.saturating_sub(1).min(20));
        doubled.min(self.longest).mul_f64(jitter.0)
    }
}

/// Shortens a wait by up to a quarter, so that retries do not march in step.
#[derive(Clone, Copy)]
pub struct Jitter(f64);

impl Jitter {
    pub fn draw(rng: &mut impl Rng) -> Self {
        Self(rng.random_range(0.75..=1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tor_timestamps_are_utc() {
        assert_eq!(UnixTime::parse(b"2016-04-13 12:00:00"), Some(UnixTime(1_460_548_800)));
        assert_eq!(UnixTime(1_460_548_800).to_string(), "2016-04-13 12:00:00");
        for bad in ["", "2016-02-30 00:00:00", "1969-12-31 23:59:59", "2016-04-13"] {
            assert_eq!(UnixTime::parse(bad.as_bytes()), None, "{bad}");
        }
    }
}
