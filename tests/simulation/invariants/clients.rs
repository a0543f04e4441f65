//! What new clients find in a calm.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::descriptor::IntroPoint;
use onionbraid::directory::NetworkView;

use super::deadlines::{FULL_RECOVERY, LONE_POINT_REPLACEMENT, RECOVERY};
use crate::state::{Simulation, Standing};

impl Simulation {
    /// A new client comes with each consensus of the last six hours.
    pub fn check_clients(&mut self) {
        let Some(calm) = self.calm_for() else { return };
        for view in self.world.authorities.views.clone() {
            self.visit(&view, calm);
        }
        if calm >= FULL_RECOVERY {
            self.check_listed();
        }
    }

    /// A client asks one HSDir after another, until it has a descriptor with a point that works.
    fn visit(&mut self, view: &NetworkView, calm: Duration) {
        self.tally.visits += 1;
        let documents = self.world.fetchable(self.world.frontend(), view);
        let points: Vec<_> = documents.iter().flat_map(|document| &document.listing.points).collect();
        if points.iter().any(|point| self.world.is_live(point)) {
            return;
        }
        if calm >= RECOVERY && self.has_lone_point_just_closed(&points) {
            self.tally.visits_lost_to_a_lone_point += 1;
            return;
        }
        let period = view.current_ring().slot.period;
        let is_in_a_daemons_period =
            self.daemons_views().any(|view| view.current_ring().slot.period == period);
        let mut limit = FULL_RECOVERY;
        if is_in_a_daemons_period {
            limit = RECOVERY;
            self.tally.slowest_recovery = self.tally.slowest_recovery.max(calm);
        }
        if calm >= limit {
            self.fail(&format!(
                "after {calm:?}, a client with the consensus of {} finds no live point",
                view.valid_after
            ));
        }
    }

    /// Whether a running backend has just closed the only one of its points that is among `points`.
    fn has_lone_point_just_closed(&self, points: &[&IntroPoint]) -> bool {
        let auth_keys: BTreeSet<_> = points.iter().map(|point| point.auth_key).collect();
        let histories: Vec<_> = auth_keys.iter().map(|key| &self.world.point_history[key]).collect();
        histories.iter().any(|history| {
            let is_lone = histories.iter().filter(|other| other.backend == history.backend).count() == 1;
            let is_just_closed = history
                .closed
                .is_some_and(|closed| self.world.true_time().since(closed.at) < LONE_POINT_REPLACEMENT);
            is_lone && is_just_closed && self.world.backends[history.backend].is_running
        })
    }

    /// Clients find every backend that is running and active, and no other.
    fn check_listed(&self) {
        let mut listed = BTreeSet::new();
        let mut has_a_whole_set = false;
        // While a daemon's consensus lags, the newest may lead to a relay that has nothing yet.
        for view in self.daemons_views() {
            let documents = self.world.fetchable(self.world.frontend(), view);
            listed.extend(documents.iter().flat_map(|document| self.world.backends_in(document)));
            has_a_whole_set |= documents.len() == view.current_ring().fetch_size()
                && documents.iter().all(|document| document.revision == documents[0].revision);
        }

        let mut wanted = BTreeSet::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let is_well = self.world.backends[index].serves_visitors();
            if self.world.moment().since(entry.changed_at) < RECOVERY {
                continue;
            }
            if is_well && entry.standing == Standing::Active {
                wanted.insert(index);
            } else if listed.contains(&index) {
                let state = if is_well { "well" } else { "ill" };
                self.fail(&format!(
                    "backend {index} is listed, though it is {state} and {:?}",
                    entry.standing
                ));
            }
        }

        // Of distinct descriptors, one is missing while its HSDir has just left or is waiting for an upload.
        let most_missing = if self.needs_distinct_descriptors() && !has_a_whole_set {
            wanted.len().saturating_sub(1) / 2
        } else {
            0
        };
        let missing: Vec<_> = wanted.difference(&listed).collect();
        if missing.len() > most_missing {
            self.fail(&format!("backends {missing:?} are running and active, and not listed"));
        }
    }

    fn daemons_views(&self) -> impl Iterator<Item = &Arc<NetworkView>> {
        self.world.hosts.iter().filter_map(|host| Some(&host.connection()?.view))
    }
}
