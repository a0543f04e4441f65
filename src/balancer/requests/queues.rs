//! Who waits for a turn, and whose turn is next.

use std::time::Duration;

use super::priority::{Demand, Priority};
use crate::balancer::timers::Timers;
use crate::crypto::OnionAddress;
use crate::time::Moment;

/// One turn in so many goes to whoever has waited longest, whatever its priority, so that nobody starves.
const TURNS_PER_TURN_BY_AGE: u64 = 8;

/// At one priority they are served in this order, which finishes work before it starts more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Services that have something to upload, or want to see what an HSDir holds of theirs.
    Publishing,
    /// Services with a backend whose `ob_config` is to be checked. A turn is for a whole attempt.
    ObConfig,
    /// Addresses whose descriptor is wanted.
    Lookups,
}

impl Queue {
    const ALL: [Self; 3] = [Self::Publishing, Self::ObConfig, Self::Lookups];
}

/// Whose turn it is to send a request.
pub struct Turn {
    pub queue: Queue,
    pub priority: Priority,
    pub requester: OnionAddress,
}

/// The waiting at one priority.
#[derive(Clone, Copy, Debug)]
pub struct QueueSnapshot {
    pub priority: Priority,
    /// The services and backends whose turn is due and has not come.
    pub length: usize,
    /// Of those. It is zero while there is no tor.
    pub longest_wait: Duration,
    /// How many have been given since the start.
    pub turns: u64,
    /// How long those were waited for, in all.
    pub waited: Duration,
}

#[derive(Default)]
pub(super) struct Queues {
    levels: [Level; Priority::ALL.len()],
    /// `None` while there is no tor. Time without one does not count as waiting.
    pub tor_ready_since: Option<Moment>,
}

/// The queues of one priority.
#[derive(Default)]
struct Level {
    waiting: [Timers<OnionAddress>; Queue::ALL.len()],
    turns: u64,
    waited: Duration,
}

/// The first in one queue at one priority.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub priority: Priority,
    pub queue: Queue,
    pub due: Moment,
}

impl Queues {
    pub fn schedule(&mut self, queue: Queue, requester: OnionAddress, demand: Demand) {
        for (priority, level) in Priority::ALL.into_iter().zip(&mut self.levels) {
            level.waiting[queue as usize].set(requester, demand.at(priority));
        }
    }

    /// In the order in which they are served.
    pub fn heads(&self) -> impl Iterator<Item = Head> {
        Priority::ALL.into_iter().zip(&self.levels).flat_map(|(priority, level)| {
            let head_of =
                move |queue| Some(Head { priority, queue, due: level.waiting[queue as usize].earliest()? });
            Queue::ALL.into_iter().filter_map(head_of)
        })
    }

    pub fn is_next_turn_by_age(&self) -> bool {
        let turns: u64 = self.levels.iter().map(|level| level.turns).sum();
        (turns + 1).is_multiple_of(TURNS_PER_TURN_BY_AGE)
    }

    /// Gives a turn to one of those that are due and that `may_go`.
    pub fn next_turn(&mut self, now: Moment, may_go: impl Fn(&Head) -> bool) -> Option<Turn> {
        let Head { priority, queue, due } = {
            let mut ready = self.heads().filter(|head| head.due <= now && may_go(head));
            if self.is_next_turn_by_age() { ready.min_by_key(|head| head.due)? } else { ready.next()? }
        };
        let waited = self.wait_since(due, now);
        let level = &mut self.levels[priority as usize];
        level.turns += 1;
        level.waited += waited;
        let requester = level.waiting[queue as usize].pop_earliest()?;
        Some(Turn { queue, priority, requester })
    }

    /// How long the first in each queue has waited.
    pub fn waits(&self, now: Moment) -> impl Iterator<Item = (Priority, Duration)> {
        self.heads().map(move |head| (head.priority, self.wait_since(head.due, now)))
    }

    fn wait_since(&self, due: Moment, now: Moment) -> Duration {
        self.tor_ready_since.map_or(Duration::ZERO, |ready| now.since(due.max(ready)))
    }

    pub fn snapshot(&self, now: Moment) -> [QueueSnapshot; Priority::ALL.len()] {
        Priority::ALL.map(|priority| {
            let level = &self.levels[priority as usize];
            let first_due = level.waiting.iter().filter_map(Timers::earliest).min();
            QueueSnapshot {
                priority,
                length: level.waiting.iter().map(|waiting| waiting.count_due(now)).sum(),
                longest_wait: first_due.map(|due| self.wait_since(due, now)).unwrap_or_default(),
                turns: level.turns,
                waited: level.waited,
            }
        })
    }
}
