//! The machine's clocks, read into the values that the core takes.

use std::time::SystemTime;

use tokio::time::Instant;

use crate::time::{Moment, Now, UnixTime};

#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Instant::now() }
    }

    pub fn now(self) -> Now {
        Now { moment: Moment(self.origin.elapsed()), wall: wall() }
    }

    /// Without a deadline, sleeps for ever.
    pub async fn sleep_until(self, deadline: Option<Moment>) {
        match deadline.and_then(|deadline| self.origin.checked_add(deadline.0)) {
            Some(instant) => tokio::time::sleep_until(instant).await,
            None => std::future::pending().await,
        }
    }
}

/// The time of day, or the start of 1970 if the clock is set before that.
pub fn wall() -> UnixTime {
    UnixTime(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()))
}
