//! What matters of a Service. A tenant wrote it, so nothing passes from it to a backend but an IP address and
//! port numbers.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{
    self as core, LoadBalancerIngress, ServicePort, ServiceSpec, ServiceStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;
use serde::Deserialize;

use super::names::ServiceId;
use super::objects::ADDRESS_ANNOTATION;
use super::ports::{self, PORTS, PortMap, TcpPorts};
use crate::config::{ANNOTATION, Annotation, Stray, find_strays, parse_address_from};
use crate::crypto::OnionAddress;
use crate::discovery::api_server::{Essence, Unread, Unreadable, pairs, required};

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
    pub created: Time,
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
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OurStatus {
    /// Its message is the namespace of the controller that serves the Service.
    pub controller: Option<Condition>,
    pub ready: Option<Condition>,
    /// Its message is the address. It stays through any trouble, as the record that there has been one.
    pub address: Option<Condition>,
    /// It is there only while something is amiss that does not keep the Service from being ready.
    pub warning: Option<Condition>,
    /// `status.loadBalancer.ingress`, if that is ours.
    pub ingress: Vec<LoadBalancerIngress>,
}

impl Essence for Service {
    type Of = core::Service;

    fn key(object: &Unread) -> String {
        format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
    }

    fn of(mut object: Unread) -> Result<Option<Self>, Unreadable> {
        // The API server does not check a Service's conditions, and another controller's may lack its time.
        if let Some(conditions) =
            object.json.pointer_mut("/status/conditions").and_then(|it| it.as_array_mut())
        {
            conditions.retain(|condition| Condition::deserialize(condition).is_ok());
        }
        let service: core::Service = object.read()?;
        let spec = required(service.spec.as_ref(), "spec")?;
        let class = spec.load_balancer_class.as_deref();
        let expose = service.annotations().get(EXPOSE).map(String::as_str);
        let status = OurStatus::within(required(service.status.as_ref(), "status")?, class == Some(CLASS));
        let claim = if service.metadata.deletion_timestamp.is_some() {
            None
        } else if class == Some(CLASS) {
            Some(Claim::Class)
        } else {
            (expose == Some("true")).then_some(Claim::Annotation)
        };
        let annotation = |name: &str| claim.and(service.annotations().get(name)).map(String::as_str);
        let near_misses = near_misses(class, expose);
        let strays = find_strays(pairs(service.annotations()), pairs(service.labels()), &KNOWN);
        if claim.is_none() && near_misses.is_empty() && strays.is_empty() && status == OurStatus::default() {
            return Ok(None);
        }
        let ports = || spec.ports.iter().flatten();
        let tcp_ports = ports().filter_map(tcp_port).collect();
        Ok(Some(Self {
            id: ServiceId {
                namespace: required(service.namespace(), "namespace")?,
                name: service.name_any(),
            },
            uid: required(service.uid(), "uid")?,
            version: required(service.resource_version(), "version")?,
            created: required(service.creation_timestamp(), "time of creation")?,
            claim,
            near_misses,
            strays,
            config: annotation(ANNOTATION).map(ConfigText::new).unwrap_or_default(),
            pin: annotation(ADDRESS_ANNOTATION).map(parse_pin),
            named_ports: annotation(PORTS).map(|text| ports::parse_annotation(text, &tcp_ports)),
            cluster_ip: cluster_ip(spec, &tcp_ports),
            tcp_ports,
            has_other_protocols: ports().any(|port| tcp_port(port).is_none()),
            has_node_ports: ports().any(|port| port.node_port.is_some())
                && annotation(ALLOW_NODE_PORTS) != Some("true"),
            has_source_ranges: has_source_ranges(spec, annotation(SOURCE_RANGES)),
            status,
        }))
    }
}

impl Service {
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

fn parse_pin(text: &str) -> Result<OnionAddress, String> {
    parse_address_from(text, "give the whole address that the Service is to have")
        .map_err(|why| format!("the annotation {ADDRESS_ANNOTATION}: {why:.400}"))
}

/// Kubernetes takes them from the spec or from an annotation.
fn has_source_ranges(spec: &ServiceSpec, annotation: Option<&str>) -> bool {
    let keeps_some_out = |ranges: Vec<&str>| {
        let ranges: Vec<_> = ranges.into_iter().map(str::trim).filter(|range| !range.is_empty()).collect();
        !ranges.contains(&"0.0.0.0/0") && !ranges.iter().all(|range| range.ends_with("/0"))
    };
    keeps_some_out(spec.load_balancer_source_ranges.iter().flatten().map(String::as_str).collect())
        || annotation.is_some_and(|ranges| keeps_some_out(ranges.split(',').collect()))
}

/// They quote only names, in which Kubernetes allows no character that could disturb a log.
fn near_misses(class: Option<&str>, expose: Option<&str>) -> Vec<String> {
    let mut misses = Vec::new();
    if let Some(class) =
        class.filter(|class| *class != CLASS && class.to_lowercase().starts_with("onionbraid"))
    {
        misses.push(format!("the class {class} is unknown, and ours is {CLASS}"));
    }
    match expose {
        Some("false") if class == Some(CLASS) => {
            misses.push(format!("{EXPOSE}=false does nothing on a Service of the class {CLASS}"));
        }
        None | Some("true" | "false") => {}
        Some(_) => misses.push(format!("the annotation {EXPOSE} must be exactly \"true\" or \"false\"")),
    }
    misses
}

fn cluster_ip(spec: &ServiceSpec, ports: &TcpPorts) -> Result<IpAddr, &'static str> {
    if spec.type_.as_deref() == Some("ExternalName") {
        return Err("an ExternalName Service could lead visitors anywhere; expose one with a cluster IP");
    }
    let Some(Ok(cluster_ip)) = spec.cluster_ip.as_deref().map(str::parse) else {
        return Err("a headless Service has no address to forward to; expose one with a cluster IP");
    };
    if ports.is_empty() {
        return Err("the Service has no TCP port, and Tor carries only TCP");
    }
    Ok(cluster_ip)
}

/// The API server always names the protocol. A Service's only port needs no name.
fn tcp_port(port: &ServicePort) -> Option<(u16, String)> {
    let number = u16::try_from(port.port).ok().filter(|_| port.protocol.as_deref() == Some("TCP"))?;
    Some((number, port.name.clone().unwrap_or_default()))
}

impl OurStatus {
    fn within(status: &ServiceStatus, is_of_our_class: bool) -> Self {
        let condition = |name: &str| {
            let found = status.conditions.iter().flatten().find(|condition| condition.type_ == name)?;
            Some(Condition { observed_generation: None, ..found.clone() })
        };
        let balancer = status.load_balancer.iter().filter(|_| is_of_our_class);
        let ingress = balancer.flat_map(|balancer| balancer.ingress.iter().flatten()).cloned().collect();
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
        let in_ingress = self.ingress.iter().filter_map(|entry| entry.hostname.as_deref());
        in_condition.chain(in_ingress).find_map(|text| text.parse().ok())
    }
}
