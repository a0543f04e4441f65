//! A machine with one daemon and the tor that it works through.

use std::collections::BTreeMap;
use std::sync::Arc;

use onionbraid::balancer::Balancer;
use onionbraid::config::WantedState;
use onionbraid::directory::NetworkView;
use onionbraid::time::Moment;

use super::backends::BackendTor;
use crate::support::circuits::{Circuits, Outcome};

pub struct Host {
    /// Seconds by which its clock is off.
    pub skew: i64,
    pub daemon: Option<Daemon>,
    /// It outlives the daemon, so one that restarts finds the slots taken by its earlier requests.
    pub tor: Tor,
}

pub struct Daemon {
    pub balancer: Balancer,
    pub settings: WantedState,
    /// `None` while it has no control connection.
    pub connection: Option<Connection>,
}

pub struct Connection {
    /// Answers reach the daemon only on the connection that made the request.
    pub number: u64,
    /// tor's consensus.
    pub view: Arc<NetworkView>,
}

pub struct Tor {
    pub circuits: Circuits,
    /// By backend index. Probes reuse these.
    rendezvous: BTreeMap<usize, Rendezvous>,
}

struct Rendezvous {
    /// tor goes on building the circuit after the probe that asked for it has given up.
    open_from: Moment,
    backend_starts: u32,
}

impl Host {
    pub fn connection(&self) -> Option<&Connection> {
        self.daemon.as_ref()?.connection.as_ref()
    }
}

impl Tor {
    pub fn new(circuits: Circuits) -> Self {
        Self { circuits, rendezvous: BTreeMap::new() }
    }

    /// Connects to a backend's onion address, on the circuit that tor has to it or else on a new one.
    pub fn probe(&mut self, index: usize, backend: &BackendTor, now: Moment) -> Outcome {
        if !backend.is_running {
            // The attempt takes a slot all the same.
            self.rendezvous.remove(&index);
            self.circuits.request(now);
            return Outcome::Silent;
        }
        let existing = self.rendezvous.get(&index).filter(|circuit| circuit.backend_starts == backend.starts);
        if let Some(circuit) = existing {
            return Outcome::Answered(circuit.open_from.since(now) + self.circuits.probe_time());
        }
        let outcome = self.circuits.request(now);
        if let Outcome::Answered(time) = outcome {
            self.rendezvous
                .insert(index, Rendezvous { open_from: now + time, backend_starts: backend.starts });
        }
        outcome
    }
}
