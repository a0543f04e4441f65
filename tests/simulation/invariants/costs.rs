//! The daemon's requests and memory are bounded.

use std::mem::take;
use std::time::Duration;

use onionbraid::balancer::Balancer;

use crate::state::Simulation;

impl Simulation {
    /// Called every hour.
    pub fn check_request_rates(&mut self) {
        let backends = self.world.backends.len();
        let is_settled = self.calm_for().is_some_and(|calm| calm > Duration::from_hours(2));
        let most_fetches = if is_settled { 140 * backends + 200 } else { 400 * backends + 1000 };
        // In a storm, each of 16 HSDirs may get an upload every 30 s.
        let most_uploads = if is_settled { 16 * (12 + 2 * backends) } else { 16 * 120 };
        for host in 0..self.observed.len() {
            let fetches = take(&mut self.observed[host].fetches_this_hour);
            let uploads = take(&mut self.observed[host].uploads_this_hour);
            if fetches > most_fetches {
                self.fail(&format!("daemon {host} made {fetches} fetches in an hour"));
            }
            if uploads > most_uploads {
                self.fail(&format!("daemon {host} made {uploads} uploads in an hour"));
            }
        }
    }

    /// What dropping a balancer frees is what it held.
    pub fn check_memory(&mut self, balancer: Balancer) {
        let held = allocation_counter::measure(|| drop(balancer)).bytes_current.unsigned_abs();
        self.tally.most_bytes_held = self.tally.most_bytes_held.max(held);
        if held >= 48_000 + 8000 * self.world.backends.len() as u64 {
            self.fail(&format!("the balancer holds {held} bytes"));
        }
    }
}
