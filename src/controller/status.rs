//! Our part of a Service's status, and the Events that a change of it is worth.
//!
//! The Events follow from the difference to the status that the Service has. So a replica that takes over repeats none.

use k8s_openapi::api::core::v1::{
    self as core, Event, EventSource, LoadBalancerIngress, LoadBalancerStatus, ObjectReference, ServiceStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ObjectMeta;

use super::exposures::{Backends, Exposure};
use super::names::MANAGER;
use super::plan::Write;
use super::service::{ADDRESS, CONTROLLER, Claim, OurStatus, READY, Service, WARNING};
use super::tenure::{HAS_ADDRESS, NO_ADDRESS_YET, has_address};
use super::verdict::{Reason, Verdict};
use super::world::World;
use crate::crypto::OnionAddress;
use crate::discovery::api_server::time_of;
use crate::discovery::kubernetes::Fault;
use crate::report::Printable;
use crate::time::UnixTime;

/// A tenant's annotation can give any number of warnings.
const MOST_FAULTS: usize = 8;

/// `None` if the status says so already. `namespace` is our own.
pub fn update(
    exposure: &Exposure,
    verdict: &Verdict,
    faults: &[Fault],
    world: &World,
    namespace: &str,
    now: UnixTime,
) -> Option<Write> {
    let service = &exposure.service;
    let before = &service.status;
    let faults = &faults[..faults.len().min(MOST_FAULTS)];
    let address = address_to_show(exposure, verdict).map(|address| address.to_string());
    let warnings: Vec<_> = faults.iter().map(|fault| tidy(&fault.message)).collect();
    let ready = Statement {
        kind: READY,
        holds: verdict.reason == Reason::Published,
        reason: verdict.reason.name(),
        message: tidy(&verdict.message),
    };
    let shown_address = address.clone().map(|message| Statement {
        kind: ADDRESS,
        holds: true,
        reason: Reason::Published.name(),
        message,
    });
    let warning = faults.first().map(|first| Statement {
        kind: WARNING,
        holds: true,
        reason: first.reason,
        message: warnings.join("\n"),
    });
    let controller = Statement {
        kind: CONTROLLER,
        holds: true,
        reason: if address.is_some() || has_address(service, world) { HAS_ADDRESS } else { NO_ADDRESS_YET },
        message: namespace.to_owned(),
    };
    let hostname = address.filter(|_| service.claim == Some(Claim::Class));
    let status = OurStatus {
        controller: Some(controller.following(before.controller.as_ref(), now)),
        ready: Some(ready.following(before.ready.as_ref(), now)),
        address: shown_address.map(|statement| statement.following(before.address.as_ref(), now)),
        warning: warning.map(|statement| statement.following(before.warning.as_ref(), now)),
        ingress: Vec::from_iter(
            hostname.is_some().then(|| LoadBalancerIngress { hostname, ..Default::default() }),
        ),
    };
    if status == *before {
        return None;
    }

    let mut events = Vec::new();
    if status.ready != before.ready {
        let kind = if verdict.reason.is_normal() { "Normal" } else { "Warning" };
        events.push(event(service, kind, verdict.reason.name(), &tidy(&verdict.message), now));
    }
    let earlier_warnings = before.warning.as_ref().map_or("", |condition| &condition.message);
    for (fault, message) in faults.iter().zip(&warnings) {
        if !earlier_warnings.lines().any(|earlier| earlier == message) {
            events.push(event(service, "Warning", fault.reason, message, now));
        }
    }
    Some(Write::Status { manifest: manifest(service, &status), events })
}

/// Takes back all that we have said of a Service that we no longer serve.
pub fn clear(service: &Service, namespace: &str) -> Option<Write> {
    let nothing = OurStatus::default();
    (service.status != nothing && !service.status.is_foreign_to(namespace))
        .then(|| Write::Status { manifest: manifest(service, &nothing), events: Vec::new() })
}

/// An address stays through trouble, since links and DNS records are made from it. It goes with its backends or its key.
fn address_to_show(exposure: &Exposure, verdict: &Verdict) -> Option<OnionAddress> {
    let recorded = exposure.service.status.recorded_address();
    match exposure.backends {
        Backends::Wanted { frontend, .. } if verdict.reason == Reason::Published => Some(frontend),
        Backends::Wanted { frontend, .. } => recorded.filter(|address| *address == frontend),
        Backends::LeftAlone => recorded,
        Backends::Unwanted => None,
    }
}

/// A condition, less its time.
struct Statement {
    kind: &'static str,
    holds: bool,
    reason: &'static str,
    message: String,
}

impl Statement {
    fn following(self, before: Option<&Condition>, now: UnixTime) -> Condition {
        let status = if self.holds { "True" } else { "False" };
        let unchanged = before.filter(|before| before.status == status);
        Condition {
            type_: self.kind.to_owned(),
            status: status.to_owned(),
            reason: self.reason.to_owned(),
            message: self.message,
            last_transition_time: unchanged
                .map_or_else(|| time_of(now), |before| before.last_transition_time.clone()),
            observed_generation: None,
        }
    }
}

/// The uid keeps it from a new Service of the same name, and the version from one that another controller has claimed.
fn manifest(service: &Service, status: &OurStatus) -> Box<core::Service> {
    let conditions = [&status.ready, &status.address, &status.warning, &status.controller];
    let conditions: Vec<_> = conditions.into_iter().flatten().cloned().collect();
    let balancer = LoadBalancerStatus { ingress: Some(status.ingress.clone()) };
    Box::new(core::Service {
        metadata: ObjectMeta {
            name: Some(service.id.name.clone()),
            namespace: Some(service.id.namespace.clone()),
            uid: Some(service.uid.clone()),
            resource_version: Some(service.version.clone()),
            ..ObjectMeta::default()
        },
        spec: None,
        status: Some(ServiceStatus {
            conditions: (!conditions.is_empty()).then_some(conditions),
            load_balancer: (service.claim == Some(Claim::Class)).then_some(balancer),
        }),
    })
}

fn event(service: &Service, kind: &str, reason: &str, message: &str, now: UnixTime) -> Event {
    let name = &service.id.name;
    let namespace = Some(service.id.namespace.clone());
    Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{name:.50}-")),
            namespace: namespace.clone(),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Service".to_owned()),
            name: Some(name.clone()),
            namespace,
            uid: Some(service.uid.clone()),
            ..ObjectReference::default()
        },
        type_: Some(kind.to_owned()),
        reason: Some(reason.to_owned()),
        message: Some(message.to_owned()),
        source: Some(EventSource { component: Some(MANAGER.to_owned()), host: None }),
        count: Some(1),
        first_timestamp: Some(time_of(now)),
        last_timestamp: Some(time_of(now)),
        ..Event::default()
    }
}

/// One line of a length that an Event takes.
fn tidy(message: &str) -> String {
    format!("{:.1000}", Printable(message).to_string())
}
