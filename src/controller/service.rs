//! What matters of a Service. A tenant wrote it, so nothing passes from it to a backend but an IP address and
//! port numbers.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::names::ServiceId;
use super::objects::{ADDRESS_ANNOTATION, items, text};
use super::ports::{self, PORTS, PortMap, TcpPorts};
use crate::config::{ANNOTATION, Annotation, Stray, find_strays, parse_address_from};
use crate::crypto::OnionAddress;

const CLASS: &str = "onionbraid/onion";
const EXPOSE: &str = "onionbraid/expose";
pub const ALLOW_NODE_PORTS: &str = "onionbraid/allow-node-ports";
const KNOWN: [&str; 5] = [EXPOSE, ANNOTATION, ADDRESS_ANNOTATION, PORTS, ALLOW_NODE_PORTS];
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
pub const CONTROLLER: &str = "onionbraid/Controller";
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
    /// Ways of asking for an address that have no effect.
    pub near_misses: Vec<String>,
    pub strays: Vec<Stray>,
    pub config: ConfigText,
    /// The annotation `onionbraid/address`.
    pub pin: Option<Result<OnionAddress, String>>,
    /// The annotation `onionbraid/ports`.
    pub named_ports: Option<Result<PortMap, String>>,
    /// Or why it cannot be served.
    pub cluster_ip: Result<IpAddr, &'static str>,
    pub tcp_ports: TcpPorts,
    pub has_other_protocols: bool,
    /// And `onionbraid/allow-node-ports` does not allow them.
    pub has_node_ports: bool,
    /// It is meant for some addresses only.
    pub has_source_ranges: bool,
    pub status: OurStatus,
}

/// How a Service asks for an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// `status.loadBalancer` is ours too.
    Class,
    Annotation,
}

/// The annotation `onionbraid/config`. No more of it is kept than it takes to see that it is too long.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigText {
    pub text: String,
    pub may_restrict: bool,
}

/// Our part of a Service's status.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OurStatus {
    /// Its message is the namespace of the controller that serves the Service.
    pub controller: Option<Condition>,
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
        let annotation = |name: &str| metadata["annotations"][name].as_str().filter(|_| claim.is_some());
        let near_misses = near_misses(object);
        let strays = find_strays(pairs(&metadata["annotations"]), pairs(&metadata["labels"]), &KNOWN);
        if claim.is_none() && near_misses.is_empty() && strays.is_empty() && status == OurStatus::default() {
            return None;
        }
        let tcp_ports = tcp_ports(spec);
        Some(Self {
            id: ServiceId { namespace: text(&metadata["namespace"]), name: text(&metadata["name"]) },
            uid: text(&metadata["uid"]),
            version: text(&metadata["resourceVersion"]),
            created: text(&metadata["creationTimestamp"]),
            claim,
            near_misses,
            strays,
            config: annotation(ANNOTATION).map(ConfigText::new).unwrap_or_default(),
            pin: annotation(ADDRESS_ANNOTATION).map(parse_pin),
            named_ports: annotation(PORTS).map(|text| ports::parse_annotation(text, &tcp_ports)),
            cluster_ip: cluster_ip(spec, &tcp_ports),
            tcp_ports,
            has_other_protocols: !items(&spec["ports"]).all(is_tcp),
            has_node_ports: items(&spec["ports"]).any(|port| !port["nodePort"].is_null())
                && annotation(ALLOW_NODE_PORTS) != Some("true"),
            has_source_ranges: has_source_ranges(spec, annotation(SOURCE_RANGES).unwrap_or_default()),
            status,
        })
    }

    pub fn pinned(&self) -> Option<OnionAddress> {
        self.pin.as_ref()?.as_ref().ok().copied()
    }

    /// What may have been meant to choose its address, its ports or its visitors, and does not.
    pub fn slips(&self) -> impl Iterator<Item = &String> {
        let of_pin = self.pin.iter().filter_map(|pin| pin.as_ref().err());
        let of_ports = self.named_ports.iter().filter_map(|ports| ports.as_ref().err());
        self.strays.iter().map(|stray| &stray.message).chain(of_pin).chain(of_ports)
    }
}

impl ConfigText {
    fn new(text: &str) -> Self {
        let kept = &text[..text.ceil_char_boundary(Annotation::MAX_SIZE + 1)];
        Self { text: kept.to_owned(), may_restrict: Annotation::may_restrict(text) }
    }
}

fn pairs(mapping: &Value) -> impl Iterator<Item = (&str, &str)> {
    let entries = mapping.as_object().into_iter().flatten();
    entries.map(|(name, value)| (name.as_str(), value.as_str().unwrap_or_default()))
}

fn parse_pin(text: &str) -> Result<OnionAddress, String> {
    parse_address_from(text, "give the whole address that the Service is to have")
        .map_err(|why| format!("the annotation {ADDRESS_ANNOTATION}: {why:.400}"))
}

/// Kubernetes takes them from the spec or from an annotation.
fn has_source_ranges(spec: &Value, annotation: &str) -> bool {
    let keeps_some_out = |ranges: Vec<&str>| {
        let ranges: Vec<_> = ranges.into_iter().map(str::trim).filter(|range| !range.is_empty()).collect();
        !ranges.contains(&"0.0.0.0/0") && !ranges.iter().all(|range| range.ends_with("/0"))
    };
    keeps_some_out(items(&spec["loadBalancerSourceRanges"]).filter_map(Value::as_str).collect())
        || keeps_some_out(annotation.split(',').collect())
}

/// They quote only names, in which Kubernetes allows no character that could disturb a log.
fn near_misses(object: &Value) -> Vec<String> {
    let metadata = &object["metadata"];
    let mut misses = Vec::new();
    let class = text(&object["spec"]["loadBalancerClass"]);
    if class != CLASS && class.to_lowercase().starts_with("onionbraid") {
        misses.push(format!("the class {class} is unknown, and ours is {CLASS}"));
    }
    match metadata["annotations"][EXPOSE].as_str() {
        Some("false") if class == CLASS => {
            misses.push(format!("{EXPOSE}=false does nothing on a Service of the class {CLASS}"));
        }
        None | Some("true" | "false") => {}
        Some(_) => misses.push(format!("the annotation {EXPOSE} must be exactly \"true\" or \"false\"")),
    }
    misses
}

fn cluster_ip(spec: &Value, ports: &TcpPorts) -> Result<IpAddr, &'static str> {
    if spec["type"] == "ExternalName" {
        return Err("an ExternalName Service could lead visitors anywhere; expose one with a cluster IP");
    }
    let Ok(cluster_ip) = text(&spec["clusterIP"]).parse() else {
        return Err("a headless Service has no address to forward to; expose one with a cluster IP");
    };
    if ports.is_empty() {
        return Err("the Service has no TCP port, and Tor carries only TCP");
    }
    Ok(cluster_ip)
}

fn tcp_ports(spec: &Value) -> TcpPorts {
    let port = |port: &Value| Some((u16::try_from(port["port"].as_u64()?).ok()?, text(&port["name"])));
    items(&spec["ports"]).filter(|port| is_tcp(port)).filter_map(port).collect()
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
        Self {
            controller: condition(CONTROLLER),
            ready: condition(READY),
            address: condition(ADDRESS),
            warning: condition(WARNING),
            ingress,
        }
    }

    /// Whether another controller than that in `namespace` has written it.
    pub fn is_foreign_to(&self, namespace: &str) -> bool {
        self.controller.as_ref().is_some_and(|claim| claim.message != namespace)
    }

    /// The address under which the Service has been published.
    pub fn recorded_address(&self) -> Option<OnionAddress> {
        let in_condition = self.address.iter().map(|condition| condition.message.as_str());
        let in_ingress = self.ingress.iter().filter_map(|entry| entry["hostname"].as_str());
        in_condition.chain(in_ingress).find_map(|text| text.parse().ok())
    }
}
