//! Files to validated settings. Any onionbalance file is a complete configuration.

mod address;
mod annotation;
mod bounds;
mod clients;
mod files;
mod instance;
mod list;
mod schema;
mod section;
mod text;
mod tree;
mod values;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use address::parse_address;
pub use annotation::{ANNOTATION, Annotation, parse_object_name};
pub use clients::Restrictions;
pub use files::{Reading, Stamp, read_key_file, read_secret};
pub use list::is_litter;
pub use schema::status_socket_in;
pub use values::parse_listen;

use crate::crypto::{ClientKey, FrontendKey, OnionAddress};
use crate::descriptor::{Audience, MAX_POINTS};

#[derive(Clone, Debug)]
pub struct WantedState {
    pub generation: Generation,
    pub status_socket: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub refresh_interval: Duration,
    /// A service that has not changed keeps its `Arc`, so that nobody has to compare or apply it again.
    pub services: Vec<Arc<WantedService>>,
}

/// Numbers the wanted states of one run of the daemon, from 1. Each that differs from the last has the next number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u64);

impl WantedState {
    pub fn new(services: Vec<WantedService>) -> Self {
        Self {
            generation: Generation(1),
            status_socket: None,
            listen: None,
            refresh_interval: Duration::from_secs(60),
            services: services.into_iter().map(Arc::new).collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct WantedService {
    pub key: Arc<FrontendKey>,
    pub name: Option<Arc<str>>,
    /// No address twice, and never the service's own.
    pub backends: Vec<WantedBackend>,
    pub instances_from: Option<PathBuf>,
    pub max_points: usize,
    pub health_check: Option<Arc<HealthCheck>>,
    pub audience: Audience,
    /// The folder that a restricted audience comes from.
    pub clients_from: Option<PathBuf>,
}

impl WantedService {
    pub fn new(key: Arc<FrontendKey>, backends: Vec<WantedBackend>) -> Self {
        Self {
            key,
            name: None,
            backends,
            instances_from: None,
            max_points: MAX_POINTS,
            health_check: None,
            audience: Audience::Everyone,
            clients_from: None,
        }
    }

    pub fn frontend(&self) -> Named {
        Named { address: self.key.address(), name: self.name.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct WantedBackend {
    pub address: OnionAddress,
    pub name: Option<Arc<str>>,
    /// A drained backend keeps its weight. Only a drained one may have none.
    pub weight: u32,
    pub admin: AdminState,
    pub tier: Tier,
    pub check_address: Option<Arc<CheckAddress>>,
    pub client_key: Option<Arc<ClientKey>>,
}

impl WantedBackend {
    /// Its weight, or zero while it is drained.
    pub fn effective_weight(&self) -> u32 {
        match self.admin {
            AdminState::Active => self.weight,
            AdminState::Drained => 0,
        }
    }

    pub fn named(&self) -> Named {
        Named { address: self.address, name: self.name.clone() }
    }
}

impl From<OnionAddress> for WantedBackend {
    fn from(address: OnionAddress) -> Self {
        Self {
            address,
            name: None,
            weight: 1,
            admin: AdminState::Active,
            tier: Tier::Primary,
            check_address: None,
            client_key: None,
        }
    }
}

/// Whether the operator wants new visitors sent to a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdminState {
    Active,
    Drained,
}

/// A backup is listed only while no primary backend can serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Primary,
    Backup,
}

#[derive(Debug, PartialEq, Eq)]
pub struct CheckAddress {
    /// A name, or an IP address without brackets.
    pub host: String,
    /// In place of the check's own.
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthCheck {
    pub via: Via,
    pub port: u16,
    /// Fit for an HTTP request line. Without it, a connection is enough.
    pub path: Option<String>,
    /// From the start of one probe to that of the next.
    pub interval: Duration,
    pub timeout: Duration,
    pub fall: u32,
    pub rise: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Tor,
    Direct,
}

impl HealthCheck {
    /// A dead backend fails within `interval + fall × timeout`: 50 s through tor, and 8 s directly. Through tor a
    /// slow first connection has those 40 s too, since tor goes on building its circuit between probes.
    pub fn new(via: Via) -> Self {
        let (interval, timeout, fall) = match via {
            Via::Tor => (10, 20, 2),
            Via::Direct => (2, 2, 3),
        };
        let [interval, timeout] = [interval, timeout].map(Duration::from_secs);
        Self { via, port: 80, path: None, interval, timeout, fall, rise: 2 }
    }
}

/// An address, and what the operator calls it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub address: OnionAddress,
    pub name: Option<Arc<str>>,
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} ({})", self.address),
            None => self.address.fmt(f),
        }
    }
}

/// One sentence that names the file, the place in it, what is wrong and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);
