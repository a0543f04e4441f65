//! The directory authorities: which relays there are, and the consensuses that say so.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::crypto::RelayId;
use onionbraid::directory::NetworkView;
use onionbraid::time::UnixTime;

use crate::support::synthetic::{Relay, Relays};

pub struct Authorities {
    /// What the next consensus will list.
    pub relays: Relays,
    /// The consensuses that a client may still have, with the newest first.
    pub views: VecDeque<Arc<NetworkView>>,
    pub are_voting: bool,
    last_relay_number: u64,
}

impl Authorities {
    pub fn new(relay_count: u64, now: UnixTime) -> Self {
        let relays = Relays::new(relay_count, now);
        Self {
            views: [relays.view()].into(),
            relays,
            are_voting: true,
            last_relay_number: relay_count.next_multiple_of(2),
        }
    }

    pub fn newest(&self) -> &Arc<NetworkView> {
        &self.views[0]
    }

    /// Makes the consensus of this hour.
    pub fn vote(&mut self, now: UnixTime) {
        self.relays.valid_after = UnixTime(now.0 / 3600 * 3600);
        self.views.push_front(self.relays.view());
        self.views.retain(|view| view.valid_after + OLDEST_CONSENSUS_IN_USE >= self.relays.valid_after);
    }

    /// Puts a new HSDir in a relay's place for the next consensus, and returns the relay that has left.
    pub fn replace_relay(&mut self, index: usize) -> RelayId {
        // Relays with even numbers are HSDirs.
        self.last_relay_number += 2;
        std::mem::replace(&mut self.relays.all[index], Relay::new(self.last_relay_number)).id
    }
}

const OLDEST_CONSENSUS_IN_USE: Duration = Duration::from_hours(6);
