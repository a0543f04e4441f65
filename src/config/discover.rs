//! `discover`: where the backends that join a service are found.

use std::fmt;
use std::path::{Path, PathBuf};

use super::problems::ConfigError;
use super::schema;
use super::scope::Scope;
use super::values::{parse_check_address, parse_object_name};
use crate::crypto::JoinSecrets;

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

/// Its path starts from `folder`.
pub(super) fn parse_discover(
    scope: &Scope<'_>,
    settings: &schema::Discover,
    folder: &Path,
) -> Result<Discover, ConfigError> {
    let by_dns = scope.value("dns", &settings.dns, parse_dns)?;
    let by_slices = scope.value("endpoint-slices", &settings.endpoint_slices, parse_service)?;
    if by_dns.is_some() && by_slices.is_some() {
        return Err(
            scope.error(settings.endpoint_slices.line, "give `dns` or `endpoint-slices`, and not both")
        );
    }
    let Some(addresses) = by_dns.or(by_slices) else {
        let cure = "give a name that has the backends' addresses, or else `endpoint-slices`";
        return Err(scope.missing("dns", &settings.dns, cure));
    };
    let secret_file =
        scope.value("secret-file", &settings.secret_file, |text| parse_secret_file(text, folder))?;
    let Some(secret_file) = secret_file else {
        let cure = "give the path of the secret that the backends have as --join-secret-file";
        return Err(scope.missing("secret-file", &settings.secret_file, cure));
    };
    Ok(Discover { addresses, secret_file })
}

/// A secret in place of its path must not get into a message.
fn parse_secret_file(text: &str, folder: &Path) -> Result<PathBuf, String> {
    if JoinSecrets::parse(text).is_ok() {
        return Err(
            "`secret-file` has a secret itself; put that in a file, and give the file's path".to_owned()
        );
    }
    Ok(folder.join(text))
}

/// Takes a name or an IP address, with or without a port.
pub fn parse_dns(text: &str) -> Result<AddressSource, String> {
    match parse_check_address(text) {
        Ok(address) => {
            Ok(AddressSource::Dns { name: address.host.clone(), port: address.port.unwrap_or(JOIN_PORT) })
        }
        Err(_) => Err(format!(
            "{text:?} is not a host name with an optional port; write it like web.internal. or web.internal.:{JOIN_PORT}"
        )),
    }
}

fn parse_service(text: &str) -> Result<AddressSource, String> {
    if !cfg!(feature = "kubernetes") {
        return Err("this build has no Kubernetes support; build it with the feature `kubernetes`".to_owned());
    }
    let Some((namespace, service)) = text.split_once('/') else {
        return Err(format!("{text:?} lacks a namespace; write it like default/backends"));
    };
    Ok(AddressSource::EndpointSlices {
        namespace: parse_object_name(namespace)?,
        service: parse_object_name(service)?,
    })
}
