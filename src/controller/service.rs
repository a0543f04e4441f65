//! What matters of a Service. A tenant wrote it, so nothing passes from it to a backend but an IP address and
//! port numbers.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::names::ServiceId;
use super::objects::{items, text};
use crate::config::ANNOTATION;
use crate::crypto::OnionAddress;

const CLASS: &str = "onionbraid/onion";
const EXPOSE: &str = "onionbraid/expose";
const MOST_UNKNOWN_ANNOTATIONS: usize = 4;
pub const READY: &str = "onionbraid/Ready";
pub const ADDRESS: &str = "onionbraid/Address";
pub const WARNING: &str = "onionbraid/Warning";

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub id: ServiceId,
    pub uid: String,
    pub version: String,
    /// In a form that sorts by time.
    pub created: String,
    /// `None` if it does not ask for an address, but still has our status or has near misses.
    pub claim: Option<Claim>,
    /// What looks meant for us and has no effect.
    pub near_misses: Vec<String>,
    /// The annotation `onionbraid/config`.
    pub config: String,
    /// Or why it cannot be served.
    pub target: Result<Target, &'static str>,
    pub has_other_protocols: bool,
    pub has_node_ports: bool,
    pub status: OurStatus,
}

/// How a Service asks for an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// `status.loadBalancer` is ours too.
    Class,
    Annotation,
}

/// Where backends forward to. It is never the Service's DNS name, which its tenant could point at any host by making
/// the Service an ExternalName.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub cluster_ip: IpAddr,
    pub ports: BTreeSet<u16>,
}

/// Our part of a Service's status.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OurStatus {
    pub ready: Option<Condition>,
    /// Its message is the address. It stays through any trouble, as the record that there has been one.
    pub address: Option<Condition>,
    /// It is there only while something is amiss that does not keep the Service from being ready.
    pub warning: Option<Condition>,
    /// `status.loadBalancer.ingress`, if that is ours.
    pub ingress: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: String,
}

impl Service {
    /// `None` for a Service that is nothing to us.
    pub fn parse(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let spec = &object["spec"];
        let is_of_our_class = spec["loadBalancerClass"] == CLASS;
        let status = OurStatus::parse(&object["status"], is_of_our_class);
        let claim = if !metadata["deletionTimestamp"].is_null() {
            None
        } else if is_of_our_class {
            Some(Claim::Class)
        } else {
            (metadata["annotations"][EXPOSE] == "true").then_some(Claim::Annotation)
        };
        let near_misses = near_misses(object);
        if claim.is_none() && near_misses.is_empty() && status == OurStatus::default() {
            return None;
        }
        Some(Self {
            id: ServiceId { namespace: text(&metadata["namespace"]), name: text(&metadata["name"]) },
            uid: text(&metadata["uid"]),
            version: text(&metadata["resourceVersion"]),
            created: text(&metadata["creationTimestamp"]),
            claim,
            near_misses,
            config: text(&metadata["annotations"][ANNOTATION]),
            target: Target::parse(spec),
            has_other_protocols: !items(&spec["ports"]).all(is_tcp),
            has_node_ports: items(&spec["ports"]).any(|port| !port["nodePort"].is_null()),
            status,
        })
    }
}

/// They quote only names, in which Kubernetes allows no character that could disturb a log.
fn near_misses(object: &Value) -> Vec<String> {
    let metadata = &object["metadata"];
    let looks_like_ours = |name: &str| name.to_lowercase().starts_with("onionbraid");
    let mut misses = Vec::new();
    let class = text(&object["spec"]["loadBalancerClass"]);
    if class != CLASS && looks_like_ours(&class) {
        misses.push(format!("the class {class} is unknown, and ours is {CLASS}"));
    }
    match metadata["annotations"][EXPOSE].as_str() {
        Some("false") if class == CLASS => {
            misses.push(format!("{EXPOSE}=false does nothing on a Service of the class {CLASS}"));
        }
        None | Some("true" | "false") => {}
        Some(_) => misses.push(format!("the annotation {EXPOSE} must be exactly \"true\" or \"false\"")),
    }
    let known = [EXPOSE, ANNOTATION];
    for name in known.iter().filter(|name| metadata["labels"][name].is_string()) {
        misses.push(format!("{name} is a label here, and must be an annotation"));
    }
    let names = metadata["annotations"].as_object().into_iter().flat_map(|annotations| annotations.keys());
    let unknown = names.filter(|name| looks_like_ours(name) && !known.contains(&name.as_str()));
    for name in unknown.take(MOST_UNKNOWN_ANNOTATIONS) {
        misses.push(format!("the annotation {name} is unknown, and ours are {EXPOSE} and {ANNOTATION}"));
    }
    misses
}

impl Target {
    fn parse(spec: &Value) -> Result<Self, &'static str> {
        if spec["type"] == "ExternalName" {
            return Err("an ExternalName Service could lead visitors anywhere; expose one with a cluster IP");
        }
        let Ok(cluster_ip) = text(&spec["clusterIP"]).parse() else {
            return Err("a headless Service has no address to forward to; expose one with a cluster IP");
        };
        let number = |port: &Value| u16::try_from(port["port"].as_u64()?).ok();
        let ports: BTreeSet<_> =
            items(&spec["ports"]).filter(|port| is_tcp(port)).filter_map(number).collect();
        if ports.is_empty() {
            return Err("the Service has no TCP port, and Tor carries only TCP");
        }
        Ok(Self { cluster_ip, ports })
    }
}

fn is_tcp(port: &Value) -> bool {
    port["protocol"] == "TCP"
}

impl OurStatus {
    fn parse(status: &Value, is_of_our_class: bool) -> Self {
        let condition = |name: &str| {
            let found = items(&status["conditions"]).find(|condition| condition["type"] == name)?;
            Condition::deserialize(found).ok()
        };
        let ingress =
            items(&status["loadBalancer"]["ingress"]).filter(|_| is_of_our_class).cloned().collect();
        Self { ready: condition(READY), address: condition(ADDRESS), warning: condition(WARNING), ingress }
    }

    /// The address under which the Service has been published.
    pub fn recorded_address(&self) -> Option<OnionAddress> {
        let in_condition = self.address.iter().map(|condition| condition.message.as_str());
        let in_ingress = self.ingress.iter().filter_map(|entry| entry["hostname"].as_str());
        in_condition.chain(in_ingress).find_map(|text| text.parse().ok())
    }
}
