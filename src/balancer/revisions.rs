//! The revision counters of one service's descriptors in one time period.

use rand::{Rng, RngExt};

use crate::crypto::RevisionCounter;
use crate::directory::Slot;
use crate::time::UnixTime;

pub(super) struct Revisions {
    /// It follows the wall clock, so that replicas and later runs carry on from each other.
    pub counter: RevisionCounter,
    /// The highest that we have signed or seen.
    highest: u64,
}

impl Revisions {
    pub fn new(counter: RevisionCounter) -> Self {
        Self { counter, highest: 0 }
    }

    pub fn highest(&self) -> u64 {
        self.highest
    }

    /// An HSDir holds a descriptor that is signed with our key and has this revision.
    pub fn note(&mut self, revision: u64) {
        self.highest = self.highest.max(revision);
    }

    /// Goes past whatever a publisher with that counter has signed until now. The step is random, so that the next
    /// revision is not one of that counter's values, by which HSDirs could recognize the service.
    pub fn overtake(&mut self, mut theirs: RevisionCounter, slot: &Slot, now: UnixTime, rng: &mut impl Rng) {
        let by_clock = theirs.at(now.since(slot.counter_origin).as_secs());
        if by_clock >= self.highest {
            self.note(by_clock + rng.random_range(0..1 << 16));
        }
    }

    /// Higher than any before, although the counter stands still within a second and goes back if the clock does.
    pub fn next(&mut self, slot: &Slot, now: UnixTime) -> u64 {
        let by_clock = self.counter.at(now.since(slot.counter_origin).as_secs());
        self.highest = by_clock.max(self.highest.saturating_add(1));
        self.highest
    }

    /// Replicas whose uploads were rejected because of each other must not tie again.
    pub fn next_for_retry(&mut self, slot: &Slot, now: UnixTime, rng: &mut impl Rng) -> u64 {
        self.highest = self.next(slot, now).saturating_add(rng.random_range(0..1024));
        self.highest
    }
}
