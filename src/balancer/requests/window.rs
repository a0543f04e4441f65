//! How many circuits tor may be building for us at once.
//!
//! tor builds 32 at a time, for all its users together, and serves the rest first come, first served. A request in
//! that queue cannot be overtaken, and looks like one that is lost. tor does not say how long its queue is, and a
//! circuit is only part of a request's time, so the limit has to be found by trying.
//!
//! The times of requests vary widely, but the shortest of several is steady, and a queue adds to every one. So the
//! window grows while that shortest time stays as it was, and shrinks when it rises. That keeps tor's queue short,
//! for its other users too, and gives way when they need more.
//!
//! A queue takes time to build, so the window has often grown once more before the queue shows. The steps up are
//! therefore half as large as the steps down, and they stop at a rise that is too small to prove a queue.

use std::collections::VecDeque;
use std::time::Duration;

use crate::balancer::protocol::Login;
use crate::balancer::timers::Timers;
use crate::time::Moment;

const FIRST_SIZE: usize = 24;
const SMALLEST_SIZE: usize = 12;
const LARGEST_SIZE: usize = 128;
/// How many requests it takes to judge one size.
const SAMPLES_PER_TRIAL: usize = 16;
const TRIALS_REMEMBERED: usize = 64;
/// A rise of the shortest time by less than this, or by less than half, may be chance.
const LEAST_RISE: Duration = Duration::from_secs(1);

/// What a circuit is for, if not for a fetch or an upload. Each gets a part of the window without a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CircuitUse {
    /// A backend's first probe, one of a backend that is known to be down, or one after a probe that could not be made.
    Opening,
    /// The successor of a check's circuit.
    Successor,
    /// A probe whose circuit is silent or gone, and on which a verdict depends.
    Decisive,
    /// The same, while so few backends are in doubt that their circuits are only a short burst.
    DecisiveForFew,
}

pub(super) struct Window {
    pub size: usize,
    /// When each open fetch or upload will no longer be taken to keep tor busy, by its serial number.
    pub requests: Timers<u64>,
    /// The same for the circuits of probes and visits.
    pub probes: Timers<Login>,
    trial: Trial,
    /// The shortest time of each of the latest trials.
    shortest_times: VecDeque<Duration>,
}

/// Judges the present size by the requests that were sent since it was set.
#[derive(Default)]
struct Trial {
    began: Moment,
    samples: usize,
    shortest: Option<Duration>,
    /// A size that has held nothing back has not been tried.
    was_full: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: FIRST_SIZE,
            requests: Timers::default(),
            probes: Timers::default(),
            trial: Trial::default(),
            shortest_times: VecDeque::new(),
        }
    }
}

impl Window {
    pub fn in_use(&self) -> usize {
        self.requests.len() + self.probes.len()
    }

    /// Probes cannot shut fetches and uploads out.
    pub fn has_room(&self) -> bool {
        self.in_use() < self.size || self.requests.len() < self.size / 4
    }

    /// Visitors must not wait for routine work that has filled the window.
    pub fn has_room_for_failover(&self) -> bool {
        self.in_use() < self.size + self.size / 4 || self.requests.len() < self.size / 2
    }

    /// First probes and successors come in waves, which would only queue in tor on top of a full window. So beyond a
    /// quarter of the window, they take the places of requests as those end. They may overfill it by an eighth, which
    /// keeps new requests from taking those places first.
    pub fn has_room_for_probe(&self, purpose: CircuitUse) -> bool {
        let is_overfull = self.in_use() >= self.size + self.size / 8;
        let most = match purpose {
            CircuitUse::Opening | CircuitUse::Successor if is_overfull => self.size / 4,
            CircuitUse::Opening => self.size / 2,
            CircuitUse::Successor => self.size * 3 / 4,
            CircuitUse::DecisiveForFew => 2 * self.size,
            CircuitUse::Decisive if self.in_use() < self.size + self.size / 4 => self.size,
            CircuitUse::Decisive => self.size * 3 / 4,
        };
        self.probes.len() < most
    }

    /// Call this after a circuit has been added.
    pub fn note_use(&mut self) {
        self.trial.was_full |= self.in_use() >= self.size || self.probes.len() >= self.size / 2;
    }

    pub fn advance(&mut self, now: Moment) {
        while self.requests.pop_due(now).is_some() {}
        while self.probes.pop_due(now).is_some() {}
    }

    /// When there will next be more room with time alone, if anything can be waiting for that.
    pub fn deadline(&self) -> Option<Moment> {
        let may_hold_back = self.in_use() >= self.size || self.probes.len() >= self.size / 2;
        let releases = self.requests.earliest().into_iter().chain(self.probes.earliest());
        releases.min().filter(|_| may_hold_back)
    }

    /// A fetch or an upload has been answered by its HSDir, or has reached its deadline.
    pub fn add_sample(&mut self, sent: Moment, now: Moment) {
        if sent < self.trial.began {
            return;
        }
        let time = now.since(sent);
        let shortest = self.trial.shortest.map_or(time, |shortest| shortest.min(time));
        self.trial.shortest = Some(shortest);
        self.trial.samples += 1;
        if self.trial.samples == SAMPLES_PER_TRIAL {
            self.end_trial(shortest, now);
        }
    }

    fn end_trial(&mut self, shortest: Duration, now: Moment) {
        self.shortest_times.truncate(TRIALS_REMEMBERED - 1);
        self.shortest_times.push_front(shortest);
        if self.trial.was_full {
            self.size = self.size_after_a_trial_with(shortest);
        }
        self.trial = Trial { began: now, ..Trial::default() };
    }

    fn size_after_a_trial_with(&self, shortest: Duration) -> usize {
        let without_a_queue = self.shortest_time_without_a_queue();
        let rise = shortest.saturating_sub(without_a_queue);
        let rise_by_chance = LEAST_RISE.max(without_a_queue / 2);
        let has_queue = rise > rise_by_chance;
        let is_as_fast_as_ever = rise <= rise_by_chance / 4;
        if has_queue {
            (self.size * 3 / 4).max(SMALLEST_SIZE)
        } else if is_as_fast_as_ever {
            (self.size + self.size / 8).min(LARGEST_SIZE)
        } else {
            self.size
        }
    }

    /// The very shortest may have been luck, such as a circuit that tor had built ahead.
    fn shortest_time_without_a_queue(&self) -> Duration {
        let mut sorted = Vec::from(self.shortest_times.clone());
        sorted.sort_unstable();
        sorted.get(sorted.len() / 8).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    /// How many such probes find room beside so many requests.
    fn probes_admitted(purpose: CircuitUse, requests: u64) -> usize {
        let mut rng = StdRng::seed_from_u64(0);
        let mut window = Window { size: 64, ..Window::default() };
        for serial in 0..requests {
            window.requests.set(serial, Some(Moment::default()));
        }
        while window.has_room_for_probe(purpose) {
            window.probes.set(Login::random(&mut rng), Some(Moment::default()));
        }
        window.probes.len()
    }

    /// The size that 64 becomes, where answers took 4 s at first and now take `millis`.
    fn size_after_answers_in(millis: u64) -> usize {
        let mut window = Window { size: 64, ..Window::default() };
        let mut now = Moment::default();
        for (time, was_full) in [(Duration::from_secs(4), false), (Duration::from_millis(millis), true)] {
            window.trial.was_full = was_full;
            for _ in 0..SAMPLES_PER_TRIAL {
                window.add_sample(now, now + time);
            }
            now = now + time;
        }
        window.size
    }

    #[test]
    fn the_window_stops_growing_at_a_rise_that_is_too_small_to_shrink_it() {
        assert_eq!([4500, 4501, 6000, 6001].map(size_after_answers_in), [72, 64, 64, 48]);
    }

    #[test]
    fn routine_probes_take_their_part_of_the_window_only_as_requests_end() {
        for (purpose, whole_part) in [(CircuitUse::Opening, 32), (CircuitUse::Successor, 48)] {
            assert_eq!(probes_admitted(purpose, 64), 16);
            assert_eq!(probes_admitted(purpose, 48), 24);
            assert_eq!(probes_admitted(purpose, 16), whole_part);
        }
    }
}
