//! No daemon says that new visitors get a page while they have long been getting none, in a storm too.

use onionbraid::balancer::Reachability;
use onionbraid::time::Moment;

use super::deadlines::{
    YES_WHILE_DESCRIPTORS_ARE_LOST, YES_WHILE_POINTS_CHANGE, YES_WHILE_VISITORS_ARE_REFUSED,
};
use crate::state::Simulation;

impl Simulation {
    /// Called before every timer, so that it sees the state between any two faults. The visitor has the daemon's
    /// consensus.
    pub fn check_reachability(&mut self) {
        let now = self.world.moment();
        let is_any_backend_well = self.world.backends.iter().any(|backend| backend.serves_visitors());
        let no_backend_since = since(&mut self.no_backend_well_since, !is_any_backend_well, now);
        for host in 0..self.world.hosts.len() {
            let Some(connection) = self.world.hosts[host].connection() else {
                self.observed[host].visitors_fail_since = None;
                continue;
            };
            let documents = self.world.fetchable(self.world.frontend(), &connection.view);
            let mut points = documents.iter().flat_map(|document| &document.listing.points);
            let do_visitors_fail = !points.any(|point| self.world.is_live(point));
            let failing_since = since(&mut self.observed[host].visitors_fail_since, do_visitors_fail, now);
            if self.world.snapshot(host).services[0].reachability != Reachability::Yes {
                continue;
            }
            self.tally.answers_of_yes += 1;
            let Some(failing_since) = failing_since else { continue };
            let failing_for = now.since(failing_since);
            self.tally.longest_false_yes = self.tally.longest_false_yes.max(failing_for);
            let is_overdue = failing_for > YES_WHILE_DESCRIPTORS_ARE_LOST
                || no_backend_since.is_some_and(|since| {
                    now.since(since) > YES_WHILE_VISITORS_ARE_REFUSED + YES_WHILE_POINTS_CHANGE
                });
            if is_overdue {
                self.fail(&format!(
                    "daemon {host} says yes, and visitors have got no page for {failing_for:?}"
                ));
            }
        }
    }
}

/// Keeps the time from which something has held at every look.
fn since(record: &mut Option<Moment>, holds: bool, now: Moment) -> Option<Moment> {
    *record = holds.then(|| record.unwrap_or(now));
    *record
}
