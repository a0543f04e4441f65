//! Our part of a Service's status, and the Events that a change of it is worth.
//!
//! The Events follow from the difference to the status that the Service has. So a replica that takes over repeats none.

use serde_json::{Value, json};

use super::exposures::{Backends, Exposure};
use super::names::MANAGER;
use super::plan::Write;
use super::reason::{Reason, Verdict};
use super::service::{ADDRESS, CONTROLLER, Claim, Condition, OurStatus, READY, Service, WARNING};
use super::tenure::{HAS_ADDRESS, NO_ADDRESS_YET, has_address};
use super::world::World;
use crate::crypto::OnionAddress;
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
        ingress: hostname.into_iter().map(|hostname| json!({"hostname": hostname})).collect(),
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
            r#type: self.kind.to_owned(),
            status: status.to_owned(),
            reason: self.reason.to_owned(),
            message: self.message,
            last_transition_time: unchanged
                .map_or_else(|| timestamp(now), |before| before.last_transition_time.clone()),
        }
    }
}

/// The uid keeps it from a new Service of the same name, and the version from one that another controller has claimed.
fn manifest(service: &Service, status: &OurStatus) -> Value {
    let conditions: Vec<_> =
        [&status.ready, &status.address, &status.warning, &status.controller].into_iter().flatten().collect();
    let mut manifest = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": service.id.name, "namespace": service.id.namespace, "uid": service.uid},
        "status": {},
    });
    manifest["metadata"]["resourceVersion"] = json!(service.version);
    if !conditions.is_empty() {
        manifest["status"]["conditions"] = json!(conditions);
    }
    if service.claim == Some(Claim::Class) {
        manifest["status"]["loadBalancer"] = json!({"ingress": status.ingress});
    }
    manifest
}

fn event(service: &Service, kind: &str, reason: &str, message: &str, now: UnixTime) -> Value {
    let name = &service.id.name;
    let namespace = &service.id.namespace;
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": format!("{name:.50}-"), "namespace": namespace},
        "involvedObject": {
            "apiVersion": "v1", "kind": "Service", "name": name, "namespace": namespace, "uid": service.uid,
        },
        "type": kind,
        "reason": reason,
        "message": message,
        "source": {"component": MANAGER},
        "count": 1,
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
    })
}

/// One line of a length that an Event takes.
fn tidy(message: &str) -> String {
    format!("{:.1000}", Printable(message).to_string())
}

fn timestamp(time: UnixTime) -> String {
    time.to_string().replace(' ', "T") + "Z"
}
