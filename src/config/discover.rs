//! `discover`: where the backends that join a service are found.

use std::fmt;
use std::path::PathBuf;

pub const JOIN_PORT: u16 = 9037;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Discover {
    pub addresses: AddressSource,
    pub secret_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AddressSource {
    Dns { name: String, port: u16 },
    EndpointSlices { namespace: String, service: String },
}

impl fmt::Display for AddressSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns { name, port } => write!(f, "{name}, port {port}"),
            Self::EndpointSlices { namespace, service } => write!(f, "the Service {namespace}/{service}"),
        }
    }
}
