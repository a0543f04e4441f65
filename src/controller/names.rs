//! The names and labels of the objects that are made for a Service.

use std::collections::BTreeMap;
use std::fmt;

use crate::crypto::sha3;

/// Our name as a field manager, in the label `managed-by`, and as the Lease.
pub const MANAGER: &str = "onionbraid-controller";
pub const KEY_PREFIX: &str = "onion-key.";
pub const JOIN_PREFIX: &str = "onion-join.";
pub const RECORD_PREFIX: &str = "onion-record.";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const NAMESPACE_LABEL: &str = "onionbraid/service-namespace";
const NAME_LABEL: &str = "onionbraid/service-name";

/// Kubernetes allows no dot in either part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceId {
    pub namespace: String,
    pub name: String,
}

impl ServiceId {
    /// The Service that an object with these labels was made for.
    pub fn from_labels(labels: &BTreeMap<String, String>) -> Option<Self> {
        labels.get(MANAGED_BY).filter(|manager| *manager == MANAGER)?;
        Some(Self { namespace: labels.get(NAMESPACE_LABEL)?.clone(), name: labels.get(NAME_LABEL)?.clone() })
    }

    /// Takes what follows the prefix of a Secret's name.
    pub fn from_dotted(text: &str) -> Option<Self> {
        let (namespace, name) = text.split_once('.')?;
        Some(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    /// An administrator can work this name out, to put a key there beforehand. The dots keep all names apart.
    pub fn key_secret(&self) -> String {
        format!("{KEY_PREFIX}{}.{}", self.namespace, self.name)
    }

    pub fn record(&self) -> String {
        format!("{RECORD_PREFIX}{}.{}", self.namespace, self.name)
    }

    pub fn join_secret(&self) -> String {
        format!("{JOIN_PREFIX}{}.{}", self.namespace, self.name)
    }

    pub fn guard_secret(&self) -> String {
        format!("onion-guards.{}.{}", self.namespace, self.name)
    }

    /// It leaves room for the two endings of a pod's name within a host name's 63 characters. The hash has 80 bits,
    /// so that a tenant cannot search for a name that gives another's Deployment.
    pub fn deployment(&self) -> String {
        let readable = format!("onion-{}-{}", self.namespace, self.name);
        let readable = format!("{readable:.29}");
        format!("{}-{}", readable.trim_end_matches('-'), short_hash(&self.to_string()))
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let labels = [(MANAGED_BY, MANAGER), (NAMESPACE_LABEL, &self.namespace), (NAME_LABEL, &self.name)];
        labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    pub fn selector(&self) -> String {
        format!("{MANAGED_BY}={MANAGER},{NAMESPACE_LABEL}={},{NAME_LABEL}={}", self.namespace, self.name)
    }
}

impl fmt::Display for ServiceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// 16 letters and digits.
pub fn short_hash(text: &str) -> String {
    data_encoding::BASE32_NOPAD.encode(&sha3(&[text.as_bytes()])[..10]).to_lowercase()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::config::parse_object_name;

    fn id(namespace: &str, name: &str) -> ServiceId {
        ServiceId { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    #[test]
    fn names_that_collide_when_joined_or_cut_stay_apart() {
        let long = "n".repeat(62);
        let ids = [
            id("a-b", "c"),
            id("a", "b-c"),
            id(&format!("{long}1"), &format!("{long}1")),
            id(&format!("{long}1"), &format!("{long}2")),
            id(&format!("{long}2"), &format!("{long}1")),
            id(&"n".repeat(22), "cut-at-a-dash"),
        ];
        let names: BTreeSet<_> =
            ids.iter().flat_map(|id| [id.key_secret(), id.join_secret(), id.deployment()]).collect();
        assert_eq!(names.len(), 3 * ids.len());
        assert!(names.iter().all(|name| parse_object_name(name).is_ok()));
        assert!(ids.iter().all(|id| id.deployment().len() + "-0123456789-01234".len() <= 63));
    }

    /// Another name would mean another key, or a second set of backends, after an upgrade.
    #[test]
    fn the_names_stay_as_they_are() {
        assert_eq!(id("shop", "web").key_secret(), "onion-key.shop.web");
        assert_eq!(id("shop", "web").record(), "onion-record.shop.web");
        assert_eq!(id("shop", "web").deployment(), "onion-shop-web-inhm2rwo754xcadc");
    }
}
