//! Watches what HSDirs serve, closely enough to time a change.

use onionbraid::crypto::OnionAddress;
use onionbraid::descriptor::IntroPoint;

use crate::support::network::{Network, Tor};
use crate::support::wait_for;

/// It names the relay in each fetch. A client that chooses for itself asks each HSDir only once, and tor allows the
/// `NEWNYM` that lifts this rule only every 10 s, which would be the resolution of every measurement.
pub struct Observer {
    client: Tor,
    relays: Vec<String>,
}

impl Observer {
    pub fn start(network: &Network) -> Self {
        Self { client: network.client(), relays: network.fingerprints() }
    }

    /// The one that clients ask for. A service has other points in each, so a measurement must stay within one.
    pub fn period(&self) -> u64 {
        self.client.period()
    }

    /// Those at the first relay that has a descriptor of `address`.
    pub fn points_of(&self, address: &OnionAddress) -> Vec<IntroPoint> {
        let mut controller = self.client.controller();
        wait_for(&format!("a descriptor of {address}"), 300, || {
            let text = self.relays.iter().find_map(|relay| controller.fetch(&address.bare(), Some(relay)))?;
            Some(self.client.read_descriptor(address, &text)?.listing.points)
        })
    }
}
