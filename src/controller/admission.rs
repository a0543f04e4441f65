//! Which of the Services that ask for an address are served.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::names::KEY_PREFIX;
use super::objects::Record;
use super::ports::{self, Choice, Wish};
use super::service::{ALLOW_NODE_PORTS, Claim, Service};
use super::start::Limits;
use super::tenure::Tenure;
use super::verdict::{Reason, Verdict};
use super::world::World;

pub struct Admission<'a> {
    pub service: &'a Arc<Service>,
    pub tenure: Tenure,
    /// `None` if nothing shows that it has had an address.
    pub before: Option<Record>,
    pub outcome: Result<(IpAddr, Choice), Verdict>,
}

/// Services that have backends come first, so that a newcomer pushes none out. Then the oldest do.
pub fn admit<'a>(
    mut services: Vec<(&'a Arc<Service>, Tenure)>,
    world: &'a World,
    limits: &Limits,
) -> Vec<Admission<'a>> {
    services.sort_by_cached_key(|(service, _)| {
        let is_newcomer = world.deployment(&service.id).is_none();
        (is_newcomer, &service.created, &service.id)
    });

    let mut counts = Counts::default();
    for name in world.secrets.keys() {
        let namespace = name.strip_prefix(KEY_PREFIX).and_then(|rest| rest.split('.').next());
        if let Some(namespace) = namespace {
            counts.namespaces.entry(namespace).or_default().keys += 1;
        }
    }
    let mut admissions = Vec::new();
    for (service, tenure) in services {
        let before = world.record_or_backends(&service.id).or_else(|| {
            let address = service.status.recorded_address()?;
            Some(Record { address: Some(address), ports: Choice::default(), is_private: false })
        });
        let outcome = what_to_forward(service, world, before.as_ref())
            .and_then(|what| counts.add(service, world, limits).map(|()| what));
        admissions.push(Admission { service, tenure, before, outcome });
    }
    admissions
}

fn what_to_forward(
    service: &Service,
    world: &World,
    before: Option<&Record>,
) -> Result<(IpAddr, Choice), Verdict> {
    let cluster_ip = service.cluster_ip.map_err(|why| Reason::Unsupported.because(why))?;
    let slip = service.slips().next();
    let has_class = service.claim == Some(Claim::Class);
    // To take a site off the network for these would undo nothing.
    let is_being_served =
        world.deployment(&service.id).is_some() || service.status.recorded_address().is_some();
    if !is_being_served {
        if let Some(slip) = slip {
            return Err(
                Reason::InvalidConfig.because(format!("it is not served until this is mended: {slip}"))
            );
        }
        if has_class && service.has_node_ports {
            return Err(
                Reason::NodePortsOpen.because(format!("it is not served, since {}", node_ports_warning()))
            );
        }
    }
    let wish = match &service.named_ports {
        Some(Ok(named)) => Wish::Named(named),
        None if slip.is_none() && (has_class || service.tcp_ports.len() == 1) => Wish::All,
        _ => Wish::Unclear,
    };
    let choice = ports::choose(&wish, &service.tcp_ports, before.map_or(&Choice::default(), |it| &it.ports));
    match ports::held_back(&service.tcp_ports, &choice.forwarded) {
        Some(cure) if choice.forwarded.0.is_empty() => Err(Reason::PortsUnnamed.because(cure)),
        _ => Ok((cluster_ip, choice)),
    }
}

pub fn node_ports_warning() -> String {
    format!(
        "this Service also opens a port on every node, and whoever finds the site there has located it; for a \
         LoadBalancer, set `allocateLoadBalancerNodePorts: false` and remove each `nodePort`, or if the site is on \
         the clear net anyway, add the annotation `{ALLOW_NODE_PORTS}: \"true\"`"
    )
}

#[derive(Default)]
struct Counts<'a> {
    services: usize,
    namespaces: BTreeMap<&'a str, NamespaceCounts>,
}

#[derive(Default)]
struct NamespaceCounts {
    services: usize,
    keys: usize,
}

impl<'a> Counts<'a> {
    fn add(&mut self, service: &'a Service, world: &World, limits: &Limits) -> Result<(), Verdict> {
        let namespace = self.namespaces.entry(&service.id.namespace).or_default();
        let is_new = world.key_secret(&service.id).is_none() && world.deployment(&service.id).is_none();
        check(namespace.services, limits.services_per_namespace, "Services in one namespace")?;
        check(self.services, limits.services, "Services in all")?;
        if is_new {
            let what = "keys for one namespace, those of deleted Services included";
            check(namespace.keys, limits.keys_per_namespace, what)?;
            namespace.keys += 1;
        }
        namespace.services += 1;
        self.services += 1;
        Ok(())
    }
}

fn check(count: usize, limit: Option<usize>, what: &str) -> Result<(), Verdict> {
    match limit {
        Some(limit) if count >= limit => Err(Reason::OverLimit
            .because(format!("the limit on {what} is {limit}, and has been reached; ask the administrator"))),
        _ => Ok(()),
    }
}
