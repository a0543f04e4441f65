//! What each daemon uploads is on its HSDirs, and what it says of itself is true.

use std::time::Duration;

use onionbraid::balancer::ServiceSnapshot;
use onionbraid::crypto::{BlindedId, RelayId};
use onionbraid::directory::NetworkView;

use super::deadlines::{FULL_RECOVERY, RECOVERY, REFILL, START};
use crate::observed::{Delivery, Gap, GapCause};
use crate::state::Simulation;

impl Simulation {
    /// Called with every visit.
    pub fn check_daemons(&mut self) {
        for host in 0..self.world.hosts.len() {
            let Some(connection) = self.world.hosts[host].connection() else { continue };
            let view = connection.view.clone();
            let status = self.world.snapshot(host).services.remove(0);
            self.check_confirmations_claimed(host, &view, &status);
            if let Some(calm) = self.calm_for() {
                self.check_delivered(host, &view, calm);
                self.check_ready(host, &status, calm);
            }
        }
    }

    /// The daemon never counts more HSDirs as confirmed than have told it that they hold what it last sent them.
    fn check_confirmations_claimed(&self, host: usize, view: &NetworkView, status: &ServiceSnapshot) {
        for ring in &view.rings {
            let period = ring.slot.period;
            let Some(claim) = status.periods.iter().find(|claim| claim.period == period.number) else {
                continue;
            };
            let blinded = self.world.hsdirs.blind(self.world.frontend(), period);
            // While its clock makes the consensus unusable, the daemon still counts by the HSDirs of an earlier one.
            let deliveries = self.observed[host].deliveries.get(&blinded);
            let mut hsdirs = ring.store_set(&blinded);
            if status.current_period.is_none() {
                hsdirs = deliveries.iter().flat_map(|deliveries| deliveries.keys().copied()).collect();
            }
            let given = hsdirs
                .iter()
                .filter_map(|hsdir| deliveries?.get(hsdir))
                .filter(|delivery| Delivery::may_count_as_confirmed(delivery))
                .count();
            if claim.confirmed > given {
                self.fail(&format!(
                    "daemon {host} claims {} confirmations, and was given {given}",
                    claim.confirmed
                ));
            }
        }
    }

    /// Each running HSDir of the daemon's period holds what the daemon, or a replica that still runs, last sent it.
    fn check_delivered(&mut self, host: usize, view: &NetworkView, calm: Duration) {
        let ring = view.current_ring();
        let blinded = self.world.hsdirs.blind(self.world.frontend(), ring.slot.period);
        let responsible = ring.store_set(&blinded);
        let now = self.world.moment();
        for (hsdir, delivery) in self.observed[host].deliveries.entry(blinded).or_default() {
            if !responsible.contains(hsdir) {
                delivery.gap = None;
            }
        }
        for hsdir in responsible {
            let is_in_order = !self.world.hsdirs.is_running(hsdir) || self.holds_last_upload(hsdir, &blinded);
            let delivery = self.observed[host].delivery(blinded, hsdir);
            if is_in_order {
                delivery.gap = None;
                continue;
            }
            let cause =
                if delivery.is_acknowledged { GapCause::LostAfterDelivery } else { GapCause::NotDelivered };
            let gap = delivery.gap.filter(|gap| gap.cause == cause).unwrap_or(Gap { since: now, cause });
            delivery.gap = Some(gap);

            let lasted = now.since(gap.since).min(calm);
            let limit = match cause {
                GapCause::NotDelivered => RECOVERY,
                GapCause::LostAfterDelivery => {
                    self.tally.slowest_refill = self.tally.slowest_refill.max(lasted);
                    REFILL
                }
            };
            if lasted > limit {
                self.fail(&format!(
                    "HSDir {hsdir} has lacked the descriptor of daemon {host} for {lasted:?}: {cause:?}"
                ));
            }
        }
    }

    fn holds_last_upload(&self, hsdir: RelayId, blinded: &BlindedId) -> bool {
        let now = self.world.true_time();
        let Some(held) = self.world.hsdirs.get(hsdir, blinded, now) else { return false };
        let mut deliveries =
            self.observed.iter().filter_map(|observed| observed.find_delivery(blinded, hsdir));
        now <= held.usable_until() && deliveries.any(|delivery| delivery.last_sent_lists_the_same_as(held))
    }

    /// A replica that was outbid for the next period has nothing confirmed when that begins. It has until the next
    /// visit, a minute away or more, to take over or to find its own listing there.
    fn check_ready(&mut self, host: usize, status: &ServiceSnapshot, calm: Duration) {
        let has_had_time = self.world.moment().since(self.observed[host].started) >= START;
        let is_unready = calm >= FULL_RECOVERY && has_had_time && !status.ready;
        if is_unready && self.observed[host].was_unready_at_last_visit {
            self.fail(&format!("daemon {host} says that it is not ready"));
        }
        self.observed[host].was_unready_at_last_visit = is_unready;
    }
}
