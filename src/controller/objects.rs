//! What matters of the objects in our own namespace.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::names::{JOIN_PREFIX, KEY_PREFIX, RECORD_PREFIX, ServiceId};
use super::ports::{Choice, PortMap, Target};
use crate::crypto::{ClientId, FrontendKey, JoinSecrets, OnionAddress};
use crate::discovery::api_server::{Essence, Unread, Unreadable, has_ended, is_ready, required};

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

/// A Secret's entries, decoded.
pub type Entries = BTreeMap<String, Zeroizing<Vec<u8>>>;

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

impl Essence for Secret {
    type Of = core::Secret;

    fn of(object: Unread) -> Result<Option<Self>, Unreadable> {
        let name = object.name_any();
        if ![KEY_PREFIX, RECORD_PREFIX, JOIN_PREFIX].iter().any(|prefix| name.starts_with(prefix)) {
            return Ok(None);
        }
        let mut secret: core::Secret = object.read()?;
        let version = required(secret.resource_version(), "version")?;
        let labelled_for = ServiceId::from_labels(secret.labels());
        let data = secret.data.take().into_iter().flatten();
        let entries: Entries = data.map(|(name, bytes)| (name, Zeroizing::new(bytes.0))).collect();
        let text = |name: &str| entries.get(name).and_then(|bytes| str::from_utf8(bytes).ok());

        if let Some(dotted) = name.strip_prefix(RECORD_PREFIX) {
            return Ok(ServiceId::from_dotted(dotted).map(|id| Self::Record(id, Record::parse(text))));
        }
        if name.starts_with(JOIN_PREFIX) {
            let usable = text(JOIN_ENTRY).filter(|content| JoinSecrets::parse(content).is_ok());
            return Ok(Some(Self::Join(JoinSecret {
                version,
                made_for: labelled_for.filter(|id| id.join_secret() == name),
                owner_uids: secret.owner_references().iter().map(|owner| owner.uid.clone()).collect(),
                text: usable.map(|content| Zeroizing::new(content.to_owned())),
            })));
        }
        let key = match entries.get(KEY_ENTRY) {
            Some(bytes) => FrontendKey::from_file_bytes(bytes).map(Arc::new).map_err(|why| why.to_string()),
            None => Err(format!("it has no entry named {KEY_ENTRY}")),
        };
        let asks_for_restore =
            is_true(secret.annotations(), RESTORE_ANNOTATION) && !entries.contains_key(KEY_ENTRY);
        let labelled_for = labelled_for.filter(|id| id.key_secret() == name);
        Ok(Some(Self::Key(Arc::new(KeySecret { version, entries, key, asks_for_restore, labelled_for }))))
    }
}

fn is_true(annotations: &BTreeMap<String, String>, name: &str) -> bool {
    annotations.get(name).is_some_and(|value| value == "true")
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

/// What must not be forgotten of a Service. It has a Secret of its own, which outlasts the key's Secret, the Service,
/// its backends and every replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// `None` if it is damaged. That there is a record shows that there has been an address.
    pub address: Option<OnionAddress>,
    pub ports: Choice,
    /// It has been private or closed, and has not been declared public since.
    pub is_private: bool,
}

impl Record {
    /// What is missing or damaged opens nothing.
    pub fn parse<'a>(entry: impl Fn(&str) -> Option<&'a str>) -> Self {
        let forwarded = entry("ports").and_then(|text| PortMap::parse(text, |port| port.parse().ok()).ok());
        Self {
            address: entry("address").and_then(|text| text.parse().ok()),
            ports: Choice {
                forwarded: forwarded.unwrap_or_default(),
                is_fixed: entry("portsAreFixed") != Some("false"),
            },
            is_private: entry("private") != Some("false"),
        }
    }

    pub fn entries(&self) -> [(&'static str, String); 4] {
        [
            ("address", self.address.map(|address| address.to_string()).unwrap_or_default()),
            ("ports", self.ports.forwarded.to_string()),
            ("portsAreFixed", self.ports.is_fixed.to_string()),
            ("private", self.is_private.to_string()),
        ]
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
    pub replicas: i32,
    /// Its pods cannot be created, as when a quota is used up.
    pub has_replica_failure: bool,
    /// The parts that a manifest of ours sets. It is JSON for the same reason as that is.
    pub settable: Value,
}

impl Essence for Deployment {
    type Of = apps::Deployment;

    fn of(object: Unread) -> Result<Option<Self>, Unreadable> {
        let deployment: apps::Deployment = object.read()?;
        let spec = required(deployment.spec.as_ref(), "spec")?;
        let pod_annotations =
            spec.template.metadata.as_ref().and_then(|metadata| metadata.annotations.as_ref());
        let mut conditions = deployment.status.iter().flat_map(|status| status.conditions.iter().flatten());
        Ok(Some(Self {
            version: required(deployment.resource_version(), "version")?,
            made_for: ServiceId::from_labels(deployment.labels())
                .filter(|id| id.deployment() == object.name_any()),
            address: deployment.annotations().get(ADDRESS_ANNOTATION).and_then(|text| text.parse().ok()),
            target: target_of(required(spec.template.spec.as_ref(), "pod template")?),
            is_private: pod_annotations.is_some_and(|annotations| is_true(annotations, PRIVATE_ANNOTATION)),
            is_being_deleted: deployment.metadata.deletion_timestamp.is_some(),
            is_as_created: required(deployment.metadata.generation, "generation")? == 1,
            replicas: required(spec.replicas, "replicas")?,
            has_replica_failure: conditions.any(|it| it.type_ == "ReplicaFailure" && it.status == "True"),
            settable: settable(&object),
        }))
    }
}

/// A list's items do not name their kind, so that is added.
pub fn settable(Unread { json, .. }: &Unread) -> Value {
    let metadata =
        ["name", "labels", "annotations", "ownerReferences"].map(|it| (it, json["metadata"][it].clone()));
    let spec = json["spec"].as_object().into_iter().flatten().filter(|(name, _)| *name != "replicas");
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": Value::from_iter(metadata),
        "spec": Value::from_iter(spec.map(|(name, value)| (name, value.clone()))),
    })
}

fn target_of(pod: &core::PodSpec) -> Option<Target> {
    let mut target = None;
    for argument in
        pod.containers.iter().filter(|it| it.name == "backend").flat_map(|it| it.args.iter().flatten())
    {
        let Some(mapping) = argument.strip_prefix("--port=") else { continue };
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

impl Essence for Pod {
    type Of = core::Pod;

    fn of(object: Unread) -> Result<Option<Self>, Unreadable> {
        let pod: core::Pod = object.read()?;
        let Some(made_for) = ServiceId::from_labels(pod.labels()) else { return Ok(None) };
        let grace = pod.metadata.deletion_grace_period_seconds;
        let is_swept = grace.is_some_and(|seconds| seconds <= SWEEP_GRACE_SECONDS.into());
        Ok(Some(Self {
            made_for,
            join_address: join_address(&pod).filter(|_| !has_ended(&pod) && !is_swept),
            is_ready: is_ready(&pod),
            is_swept,
            hindrance: pod.status.as_ref().and_then(hindrance),
        }))
    }
}

fn hindrance(status: &core::PodStatus) -> Option<String> {
    let unscheduled =
        status.conditions.iter().flatten().filter(|it| it.type_ == "PodScheduled" && it.status == "False");
    let waiting =
        status.container_statuses.iter().flatten().filter_map(|it| it.state.as_ref()?.waiting.as_ref());
    unscheduled.map(|it| &it.reason).chain(waiting.map(|it| &it.reason)).find_map(Clone::clone)
}

fn join_address(pod: &core::Pod) -> Option<SocketAddr> {
    let ip: IpAddr = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    let mut ports =
        pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
    let number = ports.find(|port| port.name.as_deref() == Some(JOIN_PORT_NAME))?.container_port;
    Some(SocketAddr::new(ip, number.try_into().ok()?))
}
