//! Which Kubernetes Events to raise on one object. They name backends and never give their addresses.
//!
//! Those about conditions and backends come from comparing one report with the last, so none is lost when the
//! observer falls behind.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::balancer::{
    BackendSnapshot, BackendState, Event, Reachability, ServiceCondition, ServiceEvent, ServiceSnapshot,
    UploadReason,
};
use crate::crypto::OnionAddress;
use crate::discovery::kubernetes::{Fault, Present};
use crate::report::conditions::{DaemonCondition, Report};
use crate::report::reachability::{answer_name, reachability_words};
use crate::report::reporter::Change;
use crate::report::words::{condition_words, daemon_condition_words, reason, upload_cure, weight_words};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ClusterEvent {
    pub kind: Kind,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Normal,
    Warning,
}

fn normal(reason: &'static str, message: String) -> ClusterEvent {
    ClusterEvent { kind: Kind::Normal, reason, message }
}

fn warning(reason: &'static str, message: String) -> ClusterEvent {
    ClusterEvent { kind: Kind::Warning, reason, message }
}

/// What the Events so far have said.
#[derive(Default)]
pub(super) struct EventTracker {
    /// One for each fault and condition that held at the last report.
    standing: Vec<ClusterEvent>,
    backends: BTreeMap<OnionAddress, ReportedBackend>,
    /// `None` until it has been yes or no, since every start begins with unknown.
    reachability: Option<&'static str>,
}

struct ReportedBackend {
    name: Arc<str>,
    state_if_active: BackendState,
    effective_weight: u32,
}

impl EventTracker {
    pub fn events_to_raise(
        &mut self,
        object: &Present,
        changes: &[Change],
        report: &Report,
    ) -> Vec<ClusterEvent> {
        let service = report.service(object.frontend);
        let mut standing: Vec<_> = object.faults.iter().map(of_fault).collect();
        standing.extend(report.conditions().iter().filter_map(of_daemon_condition));
        standing.extend(service.iter().flat_map(|service| &service.conditions).filter_map(of_condition));
        let mut events: Vec<_> =
            standing.iter().filter(|event| !self.standing.contains(event)).cloned().collect();
        self.standing = standing;

        if let Some(service) = service {
            self.compare_backends(service, &mut events);
            events.extend(self.compare_reachability(service.reachability));
        }
        for change in changes {
            if let Change::Event(Event::Service(service, event)) = change
                && service.address == object.frontend
            {
                events.extend(of_uploads(service.address, event));
            }
        }
        events
    }

    fn compare_reachability(&mut self, answer: Reachability) -> Option<ClusterEvent> {
        let is_first_unknown = self.reachability.is_none() && matches!(answer, Reachability::Unknown(_));
        if is_first_unknown || self.reachability == Some(answer_name(answer)) {
            return None;
        }
        self.reachability = Some(answer_name(answer));
        let message = reachability_words(answer);
        Some(match answer {
            Reachability::Yes => normal("Reachable", message),
            Reachability::No(_) => warning("Unreachable", message),
            Reachability::Unknown(_) => normal("ReachabilityUnknown", message),
        })
    }

    fn compare_backends(&mut self, service: &ServiceSnapshot, events: &mut Vec<ClusterEvent>) {
        let mut earlier = std::mem::take(&mut self.backends);
        for backend in &service.backends {
            let name = backend.named.name.clone().unwrap_or_default();
            let as_if_new = ReportedBackend {
                name: name.clone(),
                state_if_active: BackendState::Pending,
                effective_weight: 1,
            };
            let was = earlier.remove(&backend.named.address).unwrap_or(as_if_new);
            let is = ReportedBackend {
                name,
                state_if_active: backend.status.state_if_active(),
                effective_weight: backend.effective_weight(),
            };
            if is.effective_weight != was.effective_weight {
                let reason = if is.effective_weight == 0 { "BackendDrained" } else { "BackendWeighted" };
                events.push(normal(
                    reason,
                    format!("backend {} {}", is.name, weight_words(is.effective_weight)),
                ));
            }
            if is.state_if_active != was.state_if_active {
                events.extend(of_new_state(&is.name, was.state_if_active, backend));
            }
            self.backends.insert(backend.named.address, is);
        }
        for ReportedBackend { name, .. } in earlier.into_values() {
            let message = format!("backend {name} is no longer wanted under its former address");
            events.push(normal("BackendRemoved", message));
        }
    }
}

fn of_fault(fault: &Fault) -> ClusterEvent {
    warning(fault.reason, fault.message.clone())
}

fn of_daemon_condition(condition: &DaemonCondition) -> Option<ClusterEvent> {
    let stops_publishing = *condition == DaemonCondition::ConsensusUnusable;
    stops_publishing.then(|| warning("PublishFailed", daemon_condition_words(condition)))
}

fn of_new_state(name: &str, was: BackendState, backend: &BackendSnapshot) -> Option<ClusterEvent> {
    let why = reason(backend).unwrap_or_default();
    let event = match backend.status.state_if_active() {
        BackendState::Pending => return None,
        BackendState::Up => normal("BackendAdded", format!("backend {name} is up")),
        BackendState::Unhealthy => warning("BackendUnhealthy", format!("backend {name} is down: {why}")),
        _ if was == BackendState::Pending => {
            warning("BackendSkipped", format!("backend {name} is not up yet: {why}"))
        }
        _ => warning("BackendLost", format!("backend {name} is down: {why}")),
    };
    Some(event)
}

fn of_condition(condition: &ServiceCondition) -> Option<ClusterEvent> {
    let mut message = condition_words(condition);
    let reason = match condition {
        ServiceCondition::NothingToList | ServiceCondition::TooLarge { .. } => "PublishFailed",
        ServiceCondition::NoBackends | ServiceCondition::AllDrained => "NoBackends",
        ServiceCondition::Withdrawn => "Withdrawn",
        ServiceCondition::OnBackups => "OnBackups",
        ServiceCondition::AllStale | ServiceCondition::AllUnhealthy => "AllBackendsDown",
        ServiceCondition::ChecksImpossible(_) => "ChecksImpossible",
        ServiceCondition::WrongObConfig { .. } => "WrongObConfig",
        ServiceCondition::ObConfigObstructed(_) => "ObConfigUnchecked",
        ServiceCondition::TakingTurns { .. } => "BackendsTakeTurns",
        ServiceCondition::Uneven { backend, .. } => {
            message = message.replace(&backend.to_string(), backend.name.as_deref().unwrap_or_default());
            "UnevenShares"
        }
        ServiceCondition::NoClients => "NoAuthorizedClients",
        ServiceCondition::Closed(_) => "Closed",
        ServiceCondition::PublicBackends => "PublicBackends",
        ServiceCondition::DelegationEnding { .. } => "DelegationEnding",
        ServiceCondition::DelegationOver { .. }
        | ServiceCondition::DelegationForOtherPeriods { .. }
        | ServiceCondition::DelegationLacks { .. } => "DelegationUnusable",
        // A pod has no overrides file, and only one service.
        ServiceCondition::OverridesLost | ServiceCondition::SharedBackend(_) => return None,
        // These hold at every start, and their causes have Events of their own.
        ServiceCondition::NotReady
        | ServiceCondition::BackendsStarting
        | ServiceCondition::BackendsDown { .. } => return None,
    };
    Some(warning(reason, message))
}

/// Periods and relays are left out of the messages, so that repeats fold.
fn of_uploads(frontend: OnionAddress, event: &ServiceEvent) -> Option<ClusterEvent> {
    match event {
        ServiceEvent::Published { reason, backends, .. } if *reason != UploadReason::Renewal => {
            let message = format!("HSDirs have confirmed a descriptor of {frontend} (backends: {backends})");
            Some(normal("Published", message))
        }
        ServiceEvent::UploadsFailing { failure, .. } => {
            let message = format!("uploads to an HSDir keep failing: {}", upload_cure(*failure));
            Some(warning("PublishFailed", message))
        }
        _ => None,
    }
}
