//! What some seeds have been through, in figures.

use std::time::Duration;

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub seeds: u64,
    pub faults: u64,
    /// Backends that were drained, removed or brought back in a calm.
    pub changes_in_a_calm: u64,
    /// Backends that were added again soon enough for the daemon to remember them.
    pub quick_returns: u64,
    /// Single faults in a calm.
    pub incidents: u64,
    pub restarts_in_a_calm: u64,
    /// How often a daemon was seen to say that new visitors get a page.
    pub answers_of_yes: u64,
    /// The longest that visitors had been failing when it did.
    pub longest_false_yes: Duration,
    pub fetches: u64,
    /// Counted for each HSDir.
    pub uploads: u64,
    pub visits: u64,
    /// Visits that failed because a backend had just closed its only listed introduction point.
    pub visits_lost_to_a_lone_point: u64,
    /// From the end of a storm to the last visit that failed, for clients in the daemon's period.
    pub slowest_recovery: Duration,
    /// The longest that an HSDir went without a descriptor that it had confirmed and then lost.
    pub slowest_refill: Duration,
    pub most_bytes_held: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.seeds += other.seeds;
        self.faults += other.faults;
        self.changes_in_a_calm += other.changes_in_a_calm;
        self.quick_returns += other.quick_returns;
        self.incidents += other.incidents;
        self.restarts_in_a_calm += other.restarts_in_a_calm;
        self.answers_of_yes += other.answers_of_yes;
        self.longest_false_yes = self.longest_false_yes.max(other.longest_false_yes);
        self.fetches += other.fetches;
        self.uploads += other.uploads;
        self.visits += other.visits;
        self.visits_lost_to_a_lone_point += other.visits_lost_to_a_lone_point;
        self.slowest_recovery = self.slowest_recovery.max(other.slowest_recovery);
        self.slowest_refill = self.slowest_refill.max(other.slowest_refill);
        self.most_bytes_held = self.most_bytes_held.max(other.most_bytes_held);
    }
}
