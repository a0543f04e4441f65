//! What all checks share: the limits on open attempts, and what is known of how well tor builds circuits.

use std::collections::VecDeque;
use std::time::Duration;

use crate::balancer::protocol::ProbeId;
use crate::balancer::timers::Timers;
use crate::time::Moment;

/// Enough for 120 backends that are all silent.
const MAX_ATTEMPTS: usize = 128;
/// Half of the circuits that tor builds at once.
const LEAST_ROUTINE_CIRCUITS: usize = 16;
/// With more checks, that limit grows so that each can still renew its circuit in time.
const CHECKS_PER_ROUTINE_CIRCUIT: usize = 50;
/// The limit while tor is slow. Any more would only lengthen its queue.
const ROUTINE_CIRCUITS_WHILE_SLOW: usize = 2;
/// Whoever makes an attempt keeps its time limit. This is for a result that gets lost.
const GRACE: Duration = Duration::from_secs(5);
/// A tor that has no backlog builds most circuits within this time.
const PROMPT: Duration = Duration::from_secs(10);
/// So many fetches in a row are not all slow or lost by chance.
const SLOW_FETCHES: usize = 8;
/// How many of the latest new circuits are remembered.
const RECENT_CIRCUITS: usize = 16;

#[derive(Default)]
pub(super) struct Load {
    /// The attempts under way, each with the time at which it is given up.
    open: Timers<ProbeId>,
    /// Those that open a circuit to a backend that is under no suspicion, each until tor should be done with it.
    routine: Timers<ProbeId>,
    /// When each fetch was sent that is younger than the latest circuit that tor built promptly.
    slow_fetches: VecDeque<Moment>,
    /// Enough of those had waited for long enough, when [`Self::advance`] was last called.
    are_hsdirs_slow: bool,
    /// Whether each of the latest new circuits to backends that are not failing brought an answer.
    recent_circuits: VecDeque<bool>,
}

impl Load {
    pub fn has_room(&self) -> bool {
        self.open.len() < MAX_ATTEMPTS
    }

    /// Whether a circuit that nothing urgent depends on may be opened, when there are so many checks.
    pub fn has_room_for_routine_circuit(&self, checks: usize) -> bool {
        let limit = if self.are_hsdirs_slow {
            ROUTINE_CIRCUITS_WHILE_SLOW
        } else {
            LEAST_ROUTINE_CIRCUITS.max(checks / CHECKS_PER_ROUTINE_CIRCUIT)
        };
        self.has_room() && self.routine.len() < limit
    }

    pub fn open(&mut self, attempt: ProbeId, limit: Moment) {
        self.open.set(attempt, Some(limit + GRACE));
    }

    pub fn count_as_routine(&mut self, attempt: ProbeId, now: Moment) {
        self.routine.set(attempt, Some(now + PROMPT));
    }

    pub fn close(&mut self, attempt: ProbeId) {
        self.open.set(attempt, None);
        self.routine.set(attempt, None);
    }

    /// Lets time pass. Returns an attempt whose result is overdue, if there is one.
    pub fn advance(&mut self, now: Moment) -> Option<ProbeId> {
        self.are_hsdirs_slow = self.are_hsdirs_slow_at(now);
        while self.routine.pop_due(now).is_some() {}
        self.open.pop_due(now)
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.open.earliest().into_iter().chain(self.routine.earliest()).min()
    }

    pub fn fetch_sent(&mut self, now: Moment) {
        self.slow_fetches.push_back(now);
        while self.slow_fetches.get(SLOW_FETCHES).is_some_and(|sent| now.since(*sent) > PROMPT) {
            self.slow_fetches.pop_front();
        }
    }

    /// A request that needed a new circuit has been answered.
    pub fn circuit_built(&mut self, requested: Moment, now: Moment) {
        if now.since(requested) <= PROMPT {
            self.slow_fetches.retain(|sent| *sent > requested);
        }
    }

    /// Whether HSDirs are as slow to answer as a silent backend is. Then the fault lies with tor or its network.
    /// A check with a long `timeout` is made for such a network, and goes by its own results.
    pub fn is_tor_slow(&self, timeout: Duration, now: Moment) -> bool {
        self.are_hsdirs_slow_at(now) && timeout < 6 * PROMPT
    }

    fn are_hsdirs_slow_at(&self, now: Moment) -> bool {
        self.slow_fetches.get(SLOW_FETCHES - 1).is_some_and(|sent| now.since(*sent) > PROMPT)
    }

    pub fn count_new_circuit(&mut self, was_answered: bool) {
        self.recent_circuits.push_front(was_answered);
        self.recent_circuits.truncate(RECENT_CIRCUITS);
    }

    /// Whether new circuits have lately led nowhere far more often than chance explains, as when many backends have
    /// died at once. Then more of them are a poor use of the room that there is.
    pub fn are_new_circuits_in_vain(&self) -> bool {
        let unanswered = self.recent_circuits.iter().filter(|was_answered| !**was_answered).count();
        unanswered == RECENT_CIRCUITS
    }
}
