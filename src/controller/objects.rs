//! What matters of the objects in our own namespace.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use data_encoding::BASE64;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::names::{JOIN_PREFIX, KEY_PREFIX, RECORD_PREFIX, ServiceId};
use super::ports::{PortMap, Target};
use super::record::Record;
use crate::crypto::{ClientId, FrontendKey, JoinSecrets, OnionAddress};

pub const KEY_ENTRY: &str = "privateKeyFile";
pub const JOIN_ENTRY: &str = "join.secret";
/// On a Service: the only address that it takes. On a Deployment: the address that its backends serve.
pub const ADDRESS_ANNOTATION: &str = "onionbraid/address";
/// In the pod template of a private Service.
pub const PRIVATE_ANNOTATION: &str = "onionbraid/private";
/// On an empty key Secret: the administrator asks for the key that we still hold.
pub const RESTORE_ANNOTATION: &str = "onionbraid/restore";
pub const JOIN_PORT_NAME: &str = "join";
/// For the pods of a Service that has gone. They have nothing left to serve, and nobody to take leave of.
pub const SWEEP_GRACE_SECONDS: u32 = 5;

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A Secret's entries, decoded.
pub type Entries = BTreeMap<String, Zeroizing<Vec<u8>>>;

fn entries(secret: &Value) -> Entries {
    let mut entries = Entries::new();
    for (name, encoded) in secret["data"].as_object().into_iter().flatten() {
        let bytes = BASE64.decode(encoded.as_str().unwrap_or_default().as_bytes()).unwrap_or_default();
        entries.insert(name.clone(), Zeroizing::new(bytes));
    }
    entries
}

#[derive(PartialEq)]
pub enum Secret {
    Key(Arc<KeySecret>),
    Join(JoinSecret),
    Record(ServiceId, Record),
}

#[derive(PartialEq)]
pub struct KeySecret {
    pub version: String,
    pub entries: Entries,
    /// Or why there is none.
    pub key: Result<Arc<FrontendKey>, String>,
    pub asks_for_restore: bool,
    /// It has the labels of this Service's other objects, and would be deleted along with them.
    pub labelled_for: Option<ServiceId>,
}

#[derive(PartialEq)]
pub struct JoinSecret {
    pub version: String,
    pub made_for: Option<ServiceId>,
    pub owner_uids: Vec<String>,
    /// `None` unless it is one that a backend accepts.
    pub text: Option<Zeroizing<String>>,
}

impl Secret {
    /// `None` for a Secret that is nothing to us.
    pub fn parse(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str()?;
        let version = text(&metadata["resourceVersion"]);
        if name.starts_with(KEY_PREFIX) {
            let entries = entries(object);
            let key = match entries.get(KEY_ENTRY) {
                Some(bytes) => {
                    FrontendKey::from_file_bytes(bytes).map(Arc::new).map_err(|why| why.to_string())
                }
                None => Err(format!("it has no entry named {KEY_ENTRY}")),
            };
            let asks_for_restore =
                metadata["annotations"][RESTORE_ANNOTATION] == "true" && !entries.contains_key(KEY_ENTRY);
            let labelled_for =
                ServiceId::from_labels(&metadata["labels"]).filter(|id| id.key_secret() == name);
            return Some(Self::Key(Arc::new(KeySecret {
                version,
                entries,
                key,
                asks_for_restore,
                labelled_for,
            })));
        }
        if let Some(id) = name.strip_prefix(RECORD_PREFIX).and_then(ServiceId::from_dotted) {
            let entries = entries(object);
            let entry = |name: &str| entries.get(name).and_then(|bytes| str::from_utf8(bytes).ok());
            return Some(Self::Record(id, Record::parse(|name| entry(name).unwrap_or_default())));
        }
        if !name.starts_with(JOIN_PREFIX) {
            return None;
        }
        let entries = entries(object);
        let content = entries.get(JOIN_ENTRY).and_then(|bytes| str::from_utf8(bytes).ok());
        let usable = content.filter(|content| JoinSecrets::parse(content).is_ok());
        Some(Self::Join(JoinSecret {
            version,
            made_for: ServiceId::from_labels(&metadata["labels"]).filter(|id| id.join_secret() == name),
            owner_uids: items(&metadata["ownerReferences"]).map(|owner| text(&owner["uid"])).collect(),
            text: usable.map(|content| Zeroizing::new(content.to_owned())),
        }))
    }
}

impl KeySecret {
    pub fn address(&self) -> Option<OnionAddress> {
        self.key.as_ref().ok().map(|key| key.address())
    }

    /// Each `.auth` entry's name, with its client or why it has none.
    pub fn clients(&self) -> impl Iterator<Item = (&str, Result<ClientId, String>)> {
        let files = self.entries.iter().filter(|(name, _)| name.ends_with(".auth"));
        files.map(|(name, bytes)| {
            (name.as_str(), ClientId::from_file_bytes(bytes).map_err(|why| why.to_string()))
        })
    }
}

#[derive(Debug, PartialEq)]
pub struct Deployment {
    pub version: String,
    pub made_for: Option<ServiceId>,
    pub address: Option<OnionAddress>,
    /// What its backends forward to.
    pub target: Option<Target>,
    pub is_private: bool,
    pub is_being_deleted: bool,
    /// Nobody has changed its spec, and so its size, since it was made.
    pub is_as_created: bool,
    pub replicas: u64,
    /// Its pods cannot be created, as when a quota is used up.
    pub has_replica_failure: bool,
    /// The parts that a manifest of ours sets.
    pub settable: Value,
}

impl Deployment {
    pub fn parse(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let mut spec_but_size = object["spec"].as_object()?.clone();
        spec_but_size.remove("replicas");
        let is_replica_failure =
            |condition: &Value| condition["type"] == "ReplicaFailure" && condition["status"] == "True";
        Some(Self {
            version: text(&metadata["resourceVersion"]),
            made_for: ServiceId::from_labels(&metadata["labels"])
                .filter(|id| metadata["name"] == id.deployment()),
            address: text(&metadata["annotations"][ADDRESS_ANNOTATION]).parse().ok(),
            target: target_of(&object["spec"]["template"]["spec"]),
            is_private: object["spec"]["template"]["metadata"]["annotations"][PRIVATE_ANNOTATION] == "true",
            is_being_deleted: !metadata["deletionTimestamp"].is_null(),
            is_as_created: metadata["generation"] == 1,
            replicas: object["spec"]["replicas"].as_u64().unwrap_or_default(),
            has_replica_failure: items(&object["status"]["conditions"]).any(is_replica_failure),
            settable: json!({
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {
                    "name": metadata["name"],
                    "labels": metadata["labels"],
                    "annotations": metadata["annotations"],
                    "ownerReferences": metadata["ownerReferences"],
                },
                "spec": spec_but_size,
            }),
        })
    }
}

fn target_of(pod: &Value) -> Option<Target> {
    let mut target = None;
    for argument in
        items(&pod["containers"]).filter(|it| it["name"] == "backend").flat_map(|it| items(&it["args"]))
    {
        let Some(mapping) = argument.as_str()?.strip_prefix("--port=") else { continue };
        let (number, address) = mapping.split_once('=')?;
        let address: SocketAddr = address.parse().ok()?;
        let target = target.get_or_insert(Target { cluster_ip: address.ip(), ports: PortMap::default() });
        target.ports.0.insert(number.parse().ok()?, address.port());
    }
    target
}

#[derive(Debug, PartialEq)]
pub struct Pod {
    pub made_for: ServiceId,
    /// `None` before it has an IP address, and after it has ended, when that may be another pod's. A swept pod has
    /// none either, since a new Service of the same name has another join secret.
    pub join_address: Option<SocketAddr>,
    pub is_ready: bool,
    /// It has been deleted with no time to leave in order.
    pub is_swept: bool,
    /// Kubernetes' one word for why it does not run. Its longer message can name nodes, and is not for tenants.
    pub hindrance: Option<String>,
}

impl Pod {
    pub fn parse(object: &Value) -> Option<Self> {
        let status = &object["status"];
        let has_ended = status["phase"] == "Succeeded" || status["phase"] == "Failed";
        let grace = object["metadata"]["deletionGracePeriodSeconds"].as_u64();
        let is_swept = grace.is_some_and(|seconds| seconds <= SWEEP_GRACE_SECONDS.into());
        let unscheduled = items(&status["conditions"])
            .filter(|condition| condition["type"] == "PodScheduled" && condition["status"] == "False");
        let waiting = items(&status["containerStatuses"]).map(|container| &container["state"]["waiting"]);
        Some(Self {
            made_for: ServiceId::from_labels(&object["metadata"]["labels"])?,
            join_address: join_address(object).filter(|_| !has_ended && !is_swept),
            is_ready: items(&status["conditions"])
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
            is_swept,
            hindrance: unscheduled
                .chain(waiting)
                .find_map(|state| state["reason"].as_str())
                .map(str::to_owned),
        })
    }
}

fn join_address(pod: &Value) -> Option<SocketAddr> {
    let ip: IpAddr = pod["status"]["podIP"].as_str()?.parse().ok()?;
    let mut ports = items(&pod["spec"]["containers"]).flat_map(|container| items(&container["ports"]));
    let number = ports.find(|port| port["name"] == JOIN_PORT_NAME)?["containerPort"].as_u64()?;
    Some(SocketAddr::new(ip, number.try_into().ok()?))
}
