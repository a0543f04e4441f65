//! What becomes of a request to tor: how long it waits for a circuit, how long it takes, and whether it is lost.
//!
//! The modelled network and the scripted control port both ask this code. The figures of the mild and the harsh
//! profile are estimates for the public network, and not measurements of it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::f64::consts::TAU;
use std::time::Duration;

use onionbraid::time::Moment;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Profile {
    /// Every request is answered at once.
    Instant,
    /// Every request is answered after one [`ROUND_TRIP`].
    Loopback,
    /// The same, but a probe takes as long as on the public network.
    SlowProbes,
    /// Requests take seconds and some are lost. Each holds one of tor's slots for a quarter of its time.
    Mild,
    /// The same, but each request holds its slot for all of its time.
    Harsh,
}

/// How a request ends. Times count from when tor was given it, so they include its wait for a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered(Duration),
    /// It does not reach the other end, and tor says so.
    Failed(Duration),
    /// It does not reach the other end, and tor says nothing.
    Silent,
}

/// The circuits of one tor. The same seed and the same requests give the same outcomes.
pub struct Circuits {
    profile: Profile,
    rng: StdRng,
    /// When each slot is next free, given all the requests so far.
    slots: BinaryHeap<Reverse<Moment>>,
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// All that needed a new circuit.
    pub requests: usize,
    /// Those that got a slot and then failed.
    pub failed: usize,
    pub silent: usize,
    /// Those that waited for a slot until tor gave up.
    pub expired_in_queue: usize,
    pub longest_wait: Duration,
}

impl Circuits {
    pub fn new(profile: Profile, seed: u64) -> Self {
        Self {
            profile,
            rng: StdRng::seed_from_u64(seed),
            slots: BinaryHeap::from([Reverse(Moment::default()); SLOTS]),
            counts: Counts::default(),
        }
    }

    /// A request that needs a circuit of its own: a fetch, an upload to one HSDir, or a first connection to an
    /// onion service. Slots go to requests in the order of the calls, so `now` must never go back.
    pub fn request(&mut self, now: Moment) -> Outcome {
        self.counts.requests += 1;
        let share_of_time_in_slot = match self.profile {
            Profile::Instant => return Outcome::Answered(Duration::ZERO),
            Profile::Loopback | Profile::SlowProbes => return Outcome::Answered(ROUND_TRIP),
            Profile::Mild => 0.25,
            Profile::Harsh => 1.0,
        };
        let Reverse(first_free) = *self.slots.peek().unwrap();
        let wait = first_free.since(now);
        if wait > LONGEST_WAIT {
            self.counts.expired_in_queue += 1;
            return Outcome::Failed(LONGEST_WAIT);
        }
        self.counts.longest_wait = self.counts.longest_wait.max(wait);

        let time = self.draw_time();
        self.slots.pop();
        self.slots.push(Reverse(now + wait + time.mul_f64(share_of_time_in_slot)));

        let luck: f64 = self.rng.random();
        if luck < FAILED_SHARE {
            self.counts.failed += 1;
            return Outcome::Failed(wait + time);
        }
        if luck < FAILED_SHARE + SILENT_SHARE {
            self.counts.silent += 1;
            return Outcome::Silent;
        }
        Outcome::Answered(wait + time)
    }

    /// How long a probe takes on a circuit that is open. It needs no slot, and is never lost.
    pub fn probe_time(&mut self) -> Duration {
        match self.profile {
            Profile::Instant => Duration::ZERO,
            Profile::Loopback => ROUND_TRIP,
            Profile::SlowProbes | Profile::Mild | Profile::Harsh => {
                Duration::from_millis(self.rng.random_range(500..=1500))
            }
        }
    }

    /// Log-normal, from a normal number that the Box-Muller transform gives.
    fn draw_time(&mut self) -> Duration {
        let radius = (-2.0 * (1.0 - self.rng.random::<f64>()).ln()).sqrt();
        let normal = radius * (TAU * self.rng.random::<f64>()).cos();
        MEDIAN_TIME.mul_f64((SIGMA * normal).exp()).clamp(SHORTEST_TIME, LONGEST_TIME)
    }
}

pub const ROUND_TRIP: Duration = Duration::from_millis(200);
/// tor's `MaxClientCircuitsPending`.
const SLOTS: usize = 32;
/// tor's `SocksTimeout`.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const MEDIAN_TIME: Duration = Duration::from_secs(5);
const SIGMA: f64 = 0.9;
const SHORTEST_TIME: Duration = Duration::from_secs(2);
const LONGEST_TIME: Duration = Duration::from_secs(90);
const FAILED_SHARE: f64 = 0.075;
const SILENT_SHARE: f64 = 0.075;
