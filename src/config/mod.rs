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
pub struct Settings {
    pub status_socket: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub refresh_interval: Duration,
    pub services: Vec<ServiceSettings>,
}

impl Settings {
    pub fn new(services: Vec<ServiceSettings>) -> Self {
        Self { status_socket: None, listen: None, refresh_interval: Duration::from_secs(60), services }
    }
}

#[derive(Clone, Debug)]
pub struct ServiceSettings {
    pub key: Arc<FrontendKey>,
    pub name: Option<Arc<str>>,
    /// No address twice, and never the service's own.
    pub backends: Vec<BackendSettings>,
    pub instances_from: Option<PathBuf>,
    pub max_points: usize,
    pub health_check: Option<Arc<HealthCheck>>,
    pub audience: Audience,
    /// The folder that a restricted audience comes from.
    pub clients_from: Option<PathBuf>,
}

impl ServiceSettings {
    pub fn new(key: Arc<FrontendKey>, backends: Vec<BackendSettings>) -> Self {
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
pub struct BackendSettings {
    pub address: OnionAddress,
    pub name: Option<Arc<str>>,
    /// Zero while it is drained.
    pub weight: u32,
    pub check_address: Option<Arc<CheckAddress>>,
    pub client_key: Option<Arc<ClientKey>>,
}

impl BackendSettings {
    pub fn named(&self) -> Named {
        Named { address: self.address, name: self.name.clone() }
    }
}

impl From<OnionAddress> for BackendSettings {
    fn from(address: OnionAddress) -> Self {
        Self { address, name: None, weight: 1, check_address: None, client_key: None }
    }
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
