//! What all checks share: the limits on open attempts, and what is known of how well tor builds circuits.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::balancer::protocol::{Login, ProbeId};
use crate::balancer::timers::Timers;
use crate::time::Moment;

/// Enough for 120 backends that are all silent.
const ATTEMPTS_FOR_FEW_CHECKS: usize = 128;
/// A silent backend has up to a dozen open while it is being found out, and one that answers has none most of the time.
const ATTEMPTS_PER_CHECK: usize = 2;
/// Whoever makes an attempt keeps its time limit. This is for a result that gets lost.
const GRACE: Duration = Duration::from_secs(5);
/// A tor that has no backlog builds most circuits within this time.
const PROMPT: Duration = Duration::from_secs(10);
/// So many fetches in a row are not all slow or lost by chance.
const SLOW_FETCHES: usize = 8;
/// So many new circuits in a row do not all stay unanswered by chance.
const UNANSWERED_CIRCUITS: usize = 16;
/// tor's speed is judged by the answers that have arrived within this time. After a burst of requests the slow answers
/// come last, so it has to reach back to the prompt ones.
const ANSWERS_COUNT_FOR: Duration = Duration::from_secs(20);
/// If fewer have arrived, older ones make up this number.
const FEWEST_ANSWERS: usize = 16;
const MOST_ANSWERS: usize = 256;

#[derive(Default)]
pub(super) struct Load {
    /// The attempts under way, each with the time at which it is given up.
    open: Timers<ProbeId>,
    /// The most attempts that the process has file descriptors for, if that is known.
    pub most_connections: Option<usize>,
    /// When each fetch was sent that is younger than the latest circuit that tor built promptly.
    slow_fetches: VecDeque<Moment>,
    /// The latest answers on a new circuit, newest first.
    recent_answers: VecDeque<Answer>,
    /// The last time at which far more of those were slow than chance explains.
    answers_were_slow: Option<Moment>,
    /// The login and the start of each open attempt on a new circuit, also if its check has lost interest in it.
    new_circuits: BTreeMap<ProbeId, (Login, Moment)>,
    /// When the latest request was made for which tor built a circuit promptly.
    last_prompt_request: Moment,
    /// When each of the latest new circuits was requested that have, one after another, brought no answer from a
    /// backend that is not failing.
    unanswered_circuits: VecDeque<Moment>,
}

struct Answer {
    arrived: Moment,
    is_slow: bool,
}

impl Load {
    /// Whether an attempt may start, when there are so many checks.
    pub fn has_room(&self, checks: usize) -> bool {
        self.open.len() < self.most_attempts(checks)
    }

    /// Attempts on backends that are silent leave room for the probes of the others.
    pub fn has_room_to_spare(&self, checks: usize) -> bool {
        self.open.len() < self.most_attempts(checks) * 3 / 4
    }

    fn most_attempts(&self, checks: usize) -> usize {
        let wanted = ATTEMPTS_FOR_FEW_CHECKS + ATTEMPTS_PER_CHECK * checks;
        self.most_connections.map_or(wanted, |most| wanted.min(most))
    }

    /// What was open or was learned concerns a tor that has gone.
    pub fn forget_all(&mut self) {
        *self = Self { most_connections: self.most_connections, ..Self::default() };
    }

    pub fn open(&mut self, attempt: ProbeId, limit: Moment) {
        self.open.set(attempt, Some(limit + GRACE));
    }

    pub fn note_new_circuit(&mut self, attempt: ProbeId, login: Login, now: Moment) {
        self.new_circuits.insert(attempt, (login, now));
    }

    /// If it was on a new circuit, returns its login and its start.
    pub fn close(&mut self, attempt: ProbeId) -> Option<(Login, Moment)> {
        self.open.set(attempt, None);
        self.new_circuits.remove(&attempt)
    }

    /// An attempt whose result is overdue, if there is one.
    pub fn pop_lost(&mut self, now: Moment) -> Option<ProbeId> {
        self.open.pop_due(now)
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.open.earliest()
    }

    pub fn fetch_sent(&mut self, now: Moment) {
        self.slow_fetches.push_back(now);
        while self.slow_fetches.get(SLOW_FETCHES).is_some_and(|sent| now.since(*sent) > PROMPT) {
            self.slow_fetches.pop_front();
        }
    }

    /// A request that needed a new circuit has been answered.
    pub fn circuit_built(&mut self, requested: Moment, now: Moment) {
        let is_slow = now.since(requested) > PROMPT;
        self.recent_answers.push_front(Answer { arrived: now, is_slow });
        let just_arrived =
            self.recent_answers.partition_point(|answer| now.since(answer.arrived) <= ANSWERS_COUNT_FOR);
        self.recent_answers.truncate(just_arrived.clamp(FEWEST_ANSWERS, MOST_ANSWERS));
        if is_slow && self.are_most_answers_slow() {
            self.answers_were_slow = Some(now);
        }
        if !is_slow {
            self.last_prompt_request = self.last_prompt_request.max(requested);
            self.slow_fetches.retain(|sent| *sent > requested);
        }
    }

    /// Whether three in four are. A short queue in tor can make more than half of them slow, and harms no probe.
    fn are_most_answers_slow(&self) -> bool {
        let slow = self.recent_answers.iter().filter(|answer| answer.is_slow).count();
        slow >= self.recent_answers.len().max(FEWEST_ANSWERS) * 3 / 4
    }

    /// Whether everyone is nearly as slow to answer as a silent backend is. Then the fault lies with tor or its network.
    /// A check with a long `timeout` is made for such a network, and goes by its own results.
    pub fn is_tor_slow(&self, timeout: Duration, now: Moment) -> bool {
        let were_answers_slow = self.answers_were_slow.is_some_and(|at| now.since(at) < timeout);
        (self.are_hsdirs_slow_at(now) || were_answers_slow) && timeout < 6 * PROMPT
    }

    fn are_hsdirs_slow_at(&self, now: Moment) -> bool {
        self.slow_fetches.get(SLOW_FETCHES - 1).is_some_and(|sent| now.since(*sent) > PROMPT)
    }

    pub fn count_new_circuit(&mut self, requested: Moment, was_answered: bool) {
        if was_answered {
            return self.unanswered_circuits.clear();
        }
        self.unanswered_circuits.truncate(UNANSWERED_CIRCUITS - 1);
        self.unanswered_circuits.push_front(requested);
    }

    /// Whether new circuits have lately led nowhere far more often than chance explains, though tor has shown since
    /// that it has no backlog. So it is when many backends have died at once, and more circuits would add nothing.
    pub fn are_new_circuits_in_vain(&self) -> bool {
        self.unanswered_circuits
            .get(UNANSWERED_CIRCUITS - 1)
            .is_some_and(|first| *first <= self.last_prompt_request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(20);
    const QUICK: Duration = Duration::from_secs(3);
    const LATE: Duration = Duration::from_secs(14);

    /// Whether tor counts as slow after answers that took these times, and arrived so far apart.
    fn is_slow_after(times: &[Duration], spacing: Duration) -> bool {
        let mut load = Load::default();
        let mut elapsed = LATE;
        for &time in times {
            elapsed += spacing;
            load.circuit_built(Moment::default() + (elapsed - time), Moment::default() + elapsed);
        }
        load.is_tor_slow(TIMEOUT, Moment::default() + elapsed)
    }

    #[test]
    fn the_late_answers_at_the_end_of_a_burst_do_not_show_a_slow_tor() {
        let times = [[QUICK; 100].as_slice(), &[LATE; 100]].concat();
        assert!(!is_slow_after(&times, Duration::from_millis(100)));
    }

    #[test]
    fn twelve_late_answers_show_a_slow_tor_where_answers_are_few() {
        let times = [[QUICK; 100].as_slice(), &[LATE; 12]].concat();
        assert!(is_slow_after(&times, Duration::from_secs(2)));
        assert!(!is_slow_after(&times[..111], Duration::from_secs(2)));
    }

    #[test]
    fn a_busy_tor_is_slow_after_twenty_seconds_in_which_four_answers_in_five_are_late() {
        let times = [vec![QUICK; 1000], [QUICK, LATE, LATE, LATE, LATE].repeat(40)].concat();
        assert!(is_slow_after(&times, Duration::from_millis(100)));
    }
}
