//! How long requests take on this network, from the latest that were answered.

use std::collections::VecDeque;
use std::time::Duration;

const MOST_SAMPLES: usize = 64;
/// The first answers to a burst are the fastest, and would give too good a picture.
const FEWEST_SAMPLES: usize = 48;
const SAMPLES_PER_UPDATE: usize = 16;
/// tor's `SocksTimeout`, after which it has given up itself.
const LONGEST_DEADLINE: Duration = Duration::from_mins(2);

pub(super) struct Times {
    samples: VecDeque<Duration>,
    since_update: usize,
    /// Three of four answers come within this time.
    usual: Duration,
    /// Nine of ten do.
    slow: Duration,
}

impl Default for Times {
    fn default() -> Self {
        // Until more is known, circuits are taken to be slow, and no deadline is lengthened.
        Self {
            samples: VecDeque::new(),
            since_update: 0,
            usual: Duration::from_secs(10),
            slow: Duration::ZERO,
        }
    }
}

impl Times {
    pub fn add(&mut self, time: Duration) {
        self.samples.truncate(MOST_SAMPLES - 1);
        self.samples.push_front(time);
        self.since_update += 1;
        if self.since_update < SAMPLES_PER_UPDATE || self.samples.len() < FEWEST_SAMPLES {
            return;
        }
        self.since_update = 0;
        let mut sorted = Vec::from(self.samples.clone());
        sorted.sort_unstable();
        self.usual = sorted[sorted.len() * 3 / 4];
        self.slow = sorted[sorted.len() * 9 / 10];
    }

    /// tor does not say when it has finished with a circuit that brings no answer. This is our estimate.
    pub fn to_build_a_circuit(&self) -> Duration {
        self.usual.clamp(Duration::from_secs(1), Duration::from_secs(30))
    }

    /// How long a fetch or an upload without an answer keeps its place in the window.
    ///
    /// A late probe is often one of a dead backend, but a late request is most likely still in tor's hands. If its
    /// place were given away as soon, a queue in tor would draw in more requests, and so feed itself.
    pub fn to_hold_a_request(&self) -> Duration {
        2 * self.to_build_a_circuit()
    }

    pub fn are_known_to_exceed(&self, time: Duration) -> bool {
        self.samples.len() >= FEWEST_SAMPLES && self.usual > time
    }

    /// How long to wait for an answer: `least`, or more where answers are slow.
    pub fn deadline(&self, least: Duration) -> Duration {
        (3 * self.slow).min(LONGEST_DEADLINE).max(least)
    }
}
