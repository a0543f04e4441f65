//! Files to validated settings. Any onionbalance file is a complete configuration.

mod address;
mod annotation;
mod files;
mod list;
mod schema;
mod section;
mod tree;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use address::parse_address;
pub use annotation::{ANNOTATION, Annotation, parse_object_name};
pub use files::{Reading, Stamp, read_secret};
pub use list::is_litter;
pub use schema::{parse_listen, status_socket_in};

use crate::crypto::{IdentityKey, OnionAddress};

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
    pub key: Arc<IdentityKey>,
    pub name: Option<Arc<str>>,
    /// No address twice, and never the service's own.
    pub backends: Vec<Named>,
    pub instances_from: Option<PathBuf>,
    pub max_points: usize,
}

impl ServiceSettings {
    pub fn new(key: Arc<IdentityKey>, backends: Vec<Named>) -> Self {
        Self { key, name: None, backends, instances_from: None, max_points: crate::descriptor::MAX_POINTS }
    }

    pub fn frontend(&self) -> Named {
        Named { address: self.key.address(), name: self.name.clone() }
    }
}

/// An address, and what the operator calls it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub address: OnionAddress,
    pub name: Option<Arc<str>>,
}

impl From<OnionAddress> for Named {
    fn from(address: OnionAddress) -> Self {
        Self { address, name: None }
    }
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
