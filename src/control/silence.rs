//! When tor last sent anything. A deadline on the connection measures silence, since a long reply on a slow link
//! can take any time, and every other reply waits behind it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

const LONGEST_SILENCE: Duration = Duration::from_secs(45);
/// Events alone do not show that replies are still coming: a filter may have swallowed one.
const LONGEST_WITH_ONLY_EVENTS: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(super) struct LastHeard(Arc<Mutex<Times>>);

#[derive(Clone, Copy)]
struct Times {
    anything: Instant,
    reply: Instant,
}

impl LastHeard {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Times { anything: Instant::now(), reply: Instant::now() })))
    }

    pub fn note_event(&self) {
        self.times().anything = Instant::now();
    }

    /// Any part of one will do.
    pub fn note_reply(&self) {
        let now = Instant::now();
        *self.times() = Times { anything: now, reply: now };
    }

    /// Returns once tor has been silent for too long, counted from this call at the earliest.
    pub async fn until_silent(&self) {
        let asked = Instant::now();
        loop {
            let Times { anything, reply } = *self.times();
            let deadline =
                (anything.max(asked) + LONGEST_SILENCE).min(reply.max(asked) + LONGEST_WITH_ONLY_EVENTS);
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }

    fn times(&self) -> MutexGuard<'_, Times> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
