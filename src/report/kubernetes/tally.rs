//! How often an Event has happened, when several replicas see each occurrence and share one count.

use std::time::Duration;

use crate::time::UnixTime;

/// How much later than another replica one may see the same thing. Each fetches and checks on its own schedule.
const LONGEST_LAG: Duration = Duration::from_secs(10 * 60);

/// What an Event says of its occurrences.
#[derive(Clone, Copy)]
pub(super) struct Occurrences {
    pub count: u32,
    pub first: UnixTime,
    pub last: UnixTime,
}

/// One replica's view of one Event.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    seen: Occurrences,
    /// How many of those the API server has yet to hear of.
    unwritten: u32,
    /// How much of the shared count this replica has accounted for. What is above it, another has seen first.
    accounted: Option<u32>,
}

/// What to write, and the tally that holds once that has worked.
pub(super) struct Settlement {
    pub shared: Occurrences,
    pub tally: Tally,
}

impl Tally {
    pub fn new(now: UnixTime) -> Self {
        Self { seen: Occurrences { count: 0, first: now, last: now }, unwritten: 0, accounted: None }
    }

    pub fn add(&mut self, now: UnixTime) {
        self.seen.count = self.seen.count.saturating_add(1);
        self.seen.last = now;
        self.unwritten = self.unwritten.saturating_add(1);
    }

    pub fn is_written(&self) -> bool {
        self.unwritten == 0
    }

    pub fn give_up(&mut self) {
        self.unwritten = 0;
    }

    /// `stored` is `None` if nobody has written the Event, or if it has expired.
    pub fn settle(&self, stored: Option<Occurrences>) -> Settlement {
        let Some(stored) = stored else {
            let tally = Self { unwritten: 0, accounted: Some(self.seen.count), ..*self };
            return Settlement { shared: self.seen, tally };
        };
        let by_others = self.counted_by_others(stored);
        let count = stored.count.saturating_add(self.unwritten.saturating_sub(by_others));
        let still_to_see = by_others.saturating_sub(self.unwritten);
        Settlement {
            shared: Occurrences { count, first: stored.first, last: stored.last.max(self.seen.last) },
            tally: Self { unwritten: 0, accounted: Some(count - still_to_see), ..*self },
        }
    }

    /// How many occurrences others have counted that this replica has just seen too, or may be about to.
    fn counted_by_others(&self, stored: Occurrences) -> u32 {
        if self.seen.last.since(stored.last) > LONGEST_LAG {
            return 0;
        }
        let is_older_than_ours = self.seen.first.since(stored.first) > LONGEST_LAG;
        match self.accounted {
            Some(accounted) => stored.count.saturating_sub(accounted),
            // Most of that count is from before this replica's time.
            None if is_older_than_ours => stored.count.min(self.unwritten),
            None => stored.count,
        }
    }
}
