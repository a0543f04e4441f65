//! A machine with one daemon and the tor that it works through.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::balancer::{Balancer, Login, ProbeFailure};
use onionbraid::config::WantedState;
use onionbraid::crypto::OnionAddress;
use onionbraid::directory::NetworkView;
use onionbraid::time::Moment;

use super::backends::BackendTor;
use super::client_cache::ClientCache;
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
    pub clients: BTreeMap<OnionAddress, ClientCache>,
    /// Every visit of the `ob_config` check ends with this at once.
    pub visit_failure: Option<ProbeFailure>,
    /// By backend index, and then by the SOCKS login whose connections share the circuit.
    rendezvous: BTreeMap<usize, BTreeMap<Login, Rendezvous>>,
    /// By backend index, how often it had started when tor last reached it.
    starts_when_reached: BTreeMap<usize, u32>,
}

struct Rendezvous {
    /// tor goes on building the circuit after the probe that asked for it has given up.
    open_from: Moment,
    last_used: Moment,
    backend_starts: u32,
    /// It carries nothing, and tor goes on using it.
    is_stalled: bool,
}

impl Host {
    pub fn connection(&self) -> Option<&Connection> {
        self.daemon.as_ref()?.connection.as_ref()
    }
}

impl Tor {
    pub fn new(circuits: Circuits) -> Self {
        Self {
            circuits,
            clients: BTreeMap::new(),
            visit_failure: None,
            rendezvous: BTreeMap::new(),
            starts_when_reached: BTreeMap::new(),
        }
    }

    /// Connects to a backend's onion address, on the circuit that tor has for this login or else on a new one.
    pub fn probe(&mut self, index: usize, backend: &BackendTor, login: Login, now: Moment) -> Outcome {
        let open = self.rendezvous.entry(index).or_default();
        open.retain(|_, circuit| {
            let is_idle = now.since(circuit.last_used) > MAX_CIRCUIT_DIRTINESS;
            backend.is_running && circuit.backend_starts == backend.starts && !is_idle
        });
        if let Some(circuit) = open.get_mut(&login) {
            circuit.last_used = now;
            if circuit.is_stalled {
                return Outcome::Silent;
            }
            return Outcome::Answered(circuit.open_from.since(now) + self.circuits.probe_time());
        }
        // The attempt takes a slot whether or not the backend comes.
        let outcome = self.circuits.request(now);
        if !backend.is_running || !backend.takes_new_visitors {
            return Outcome::Silent;
        }
        if let Outcome::Answered(time) = outcome {
            let circuit = Rendezvous {
                open_from: now + time,
                last_used: now,
                backend_starts: backend.starts,
                is_stalled: false,
            };
            open.insert(login, circuit);
        }
        outcome
    }

    /// Call this when a probe has reached a backend. Returns whether it has restarted since the last one did, so that
    /// tor has had to fetch its descriptor.
    pub fn has_fetched_by_itself(&mut self, index: usize, backend: &BackendTor) -> bool {
        self.starts_when_reached.insert(index, backend.starts).is_some_and(|starts| starts != backend.starts)
    }

    /// Every circuit that is open to this backend stalls for good.
    pub fn stall_circuits_to(&mut self, index: usize, now: Moment) {
        for circuit in self.rendezvous.entry(index).or_default().values_mut() {
            circuit.is_stalled |= circuit.open_from <= now;
        }
    }

    /// tor has fetched this backend's descriptor, and so closes the introductions to it that are under way. Returns
    /// the logins that they were for.
    pub fn cut_introductions_to(&mut self, index: usize, now: Moment) -> Vec<Login> {
        let Some(open) = self.rendezvous.get_mut(&index) else { return Vec::new() };
        open.extract_if(.., |_, circuit| circuit.open_from > now).map(|(login, _)| login).collect()
    }
}

const MAX_CIRCUIT_DIRTINESS: Duration = Duration::from_mins(10);
