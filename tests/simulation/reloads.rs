//! The operator drains, removes and brings back backends.

use std::time::Duration;

use onionbraid::config::{AdminState, WantedBackend};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::state::{Simulation, Standing, Timer};

/// A backend that returns within this time is known again, with its health and its descriptor.
const REMEMBERED_FOR: Duration = Duration::from_hours(1);

impl Simulation {
    /// Every backend gets a new weight, and all but the new essential one may be drained or removed.
    pub fn change_all_backends_in_a_storm(&mut self, essential_backend: usize) {
        self.essential_backend = essential_backend;
        for index in 0..self.entries.len() {
            let standing = match self.rng.random_range(0..6) {
                _ if index == essential_backend => Standing::Active,
                0 => Standing::Drained,
                1 | 2 => Standing::Removed,
                _ => Standing::Active,
            };
            self.set_standing(index, standing);
            self.entries[index].weight = self.rng.random_range(1..=2);
            if standing == Standing::Removed && self.rng.random_ratio(2, 3) {
                self.set_timer(Timer::BackendReturns(index), 0..10);
            }
        }
        self.reload();
    }

    pub fn return_backend_in_a_storm(&mut self, index: usize) {
        if self.calm_for().is_none() && self.entries[index].standing == Standing::Removed {
            self.set_standing(index, Standing::Active);
            self.reload();
        }
    }

    /// It waits for the daemons to have got over the last storm, so that the change can be held to a deadline of its own.
    pub fn change_one_backend_in_a_calm(&mut self) {
        if !self.is_settled() {
            return;
        }
        let index = self.rng.random_range(0..self.entries.len());
        if index == self.essential_backend || !self.world.backends[index].serves_visitors() {
            return;
        }
        let standing = match self.entries[index].standing {
            Standing::Active => *[Standing::Drained, Standing::Removed].choose(&mut self.rng).unwrap(),
            Standing::Drained | Standing::Removed => Standing::Active,
        };
        self.tally.changes_in_a_calm += 1;
        self.set_standing(index, standing);
        self.reload();
    }

    fn set_standing(&mut self, index: usize, standing: Standing) {
        let before = self.entries[index];
        if before.standing == standing {
            return;
        }
        self.narrate(format_args!("backend {index} is {standing:?}"));
        self.entries[index].standing = standing;
        self.entries[index].standing_since = self.world.moment();
        self.entries[index].changed_at = self.world.moment();
        if before.standing != Standing::Removed {
            return;
        }
        if self.world.moment().since(before.standing_since) < REMEMBERED_FOR {
            self.tally.quick_returns += 1;
            return;
        }
        // It has been away for so long that the daemons may take it for a new one.
        for observed in &mut self.observed {
            observed.known_revisions.remove(&index);
        }
    }

    fn reload(&mut self) {
        let mut backends = Vec::new();
        for (entry, backend) in self.entries.iter().zip(&self.world.backends) {
            let admin = match entry.standing {
                Standing::Active => AdminState::Active,
                Standing::Drained => AdminState::Drained,
                Standing::Removed => continue,
            };
            backends.push(WantedBackend { weight: entry.weight, admin, ..backend.address().into() });
        }
        backends.shuffle(&mut self.rng);
        self.world.edit(|service| service.backends = backends);
    }
}
