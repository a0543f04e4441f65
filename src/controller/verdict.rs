//! Whether a Service is published, and if not why, from the cluster and from what the balancer sees.

use super::doubt::Finding;
use super::exposures::Exposure;
use super::objects::Deployment;
use crate::balancer::{BackendSnapshot, BackendState, ServiceCondition, ServiceSnapshot, TorStatus};
use crate::config::{JoinState, Standing};
use crate::discovery::Standings;
use crate::discovery::kubernetes::Fault;
use crate::report::words;

/// The reason in the condition `onionbraid/Ready`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Published,
    WaitingForBackends,
    Publishing,
    BackendsDown,
    NotPublished,
    TorUnavailable,
    KeyMissing,
    KeyUnreadable,
    KeyInUse,
    WaitingForKey,
    WrongKey,
    NodePortsOpen,
    PortsUnnamed,
    /// It is only counted and logged, since the status is the other controller's.
    ServedElsewhere,
    InvalidConfig,
    Unsupported,
    OverLimit,
    WriteFailed,
}

impl Reason {
    pub const ALL: [Self; 18] = [
        Self::Published,
        Self::WaitingForBackends,
        Self::Publishing,
        Self::BackendsDown,
        Self::NotPublished,
        Self::TorUnavailable,
        Self::KeyMissing,
        Self::KeyUnreadable,
        Self::KeyInUse,
        Self::WaitingForKey,
        Self::WrongKey,
        Self::NodePortsOpen,
        Self::PortsUnnamed,
        Self::ServedElsewhere,
        Self::InvalidConfig,
        Self::Unsupported,
        Self::OverLimit,
        Self::WriteFailed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Published => "Published",
            Self::WaitingForBackends => "WaitingForBackends",
            Self::Publishing => "Publishing",
            Self::BackendsDown => "BackendsDown",
            Self::NotPublished => "NotPublished",
            Self::TorUnavailable => "TorUnavailable",
            Self::KeyMissing => "KeyMissing",
            Self::KeyUnreadable => "KeyUnreadable",
            Self::KeyInUse => "KeyInUse",
            Self::WaitingForKey => "WaitingForKey",
            Self::WrongKey => "WrongKey",
            Self::NodePortsOpen => "NodePortsOpen",
            Self::PortsUnnamed => "PortsUnnamed",
            Self::ServedElsewhere => "ServedElsewhere",
            Self::InvalidConfig => "InvalidConfig",
            Self::Unsupported => "Unsupported",
            Self::OverLimit => "OverLimit",
            Self::WriteFailed => "WriteFailed",
        }
    }

    /// Whether every new Service passes through it.
    pub fn is_normal(self) -> bool {
        matches!(self, Self::Published | Self::WaitingForBackends | Self::Publishing)
    }

    /// Whether only the administrator can mend it, and the address is at stake.
    pub fn is_alarm(self) -> bool {
        matches!(self, Self::KeyMissing | Self::KeyUnreadable | Self::WrongKey)
    }

    pub fn because(self, message: impl Into<String>) -> Verdict {
        Verdict { reason: self, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub reason: Reason,
    /// The Service's tenant reads it.
    pub message: String,
}

/// All that is known about one Service.
pub struct Evidence<'a> {
    pub exposure: &'a Exposure,
    pub deployment: Option<&'a Deployment>,
    /// Why its objects cannot be written.
    pub write_failure: Option<&'a str>,
    pub tor: TorStatus,
    /// `None` until the balancer has been given the Service.
    pub balanced: Option<&'a ServiceSnapshot>,
    pub standings: &'a Standings,
}

impl Evidence<'_> {
    pub fn finding(&self) -> Finding {
        if let Some(problem) = &self.exposure.problem {
            return Finding::Certain(problem.clone());
        }
        let finding = self.finding_of_backends();
        let Some(why) = self.write_failure else { return finding };
        // The backends that run go on serving, whatever cannot be written.
        match finding {
            Finding::Certain(ref verdict) if verdict.reason == Reason::Published => finding,
            Finding::Certain(_) => Finding::Certain(Reason::WriteFailed.because(why)),
            Finding::Doubtful(_) => Finding::Doubtful(Reason::WriteFailed.because(why)),
        }
    }

    fn finding_of_backends(&self) -> Finding {
        if let Some(why) = self.why_no_pod_runs() {
            let has_been_published = self.exposure.service.status.recorded_address().is_some();
            let reason = if has_been_published { Reason::BackendsDown } else { Reason::WaitingForBackends };
            return Finding::Certain(reason.because(why));
        }
        if self.tor != TorStatus::Ready {
            let why = "the controller's tor has not connected to the Tor network, or has no usable consensus";
            return Finding::Doubtful(Reason::TorUnavailable.because(why));
        }
        match self.balanced {
            Some(service) => self.finding_of(service),
            None => Finding::Doubtful(Reason::WaitingForBackends.because("no backend has joined yet")),
        }
    }

    fn why_no_pod_runs(&self) -> Option<String> {
        let pods = &self.exposure.pods;
        if pods.iter().any(|pod| pod.join_address.is_some() && pod.hindrance.is_none()) {
            return None;
        }
        let hindrance = pods.iter().filter_map(|pod| pod.hindrance.as_deref()).min();
        Some(match (self.deployment, hindrance) {
            (Some(deployment), _) if deployment.replicas == 0 => "the backends are scaled to zero".to_owned(),
            (Some(deployment), _) if deployment.has_replica_failure => {
                "Kubernetes refuses to create the backends' pods; their Deployment says why".to_owned()
            }
            (_, Some(hindrance)) => format!("no backend's pod is running: {hindrance}"),
            (_, None) => "no backend's pod is running".to_owned(),
        })
    }

    fn finding_of(&self, service: &ServiceSnapshot) -> Finding {
        if let Some(condition) = service.conditions.iter().find(|condition| stops_publishing(condition)) {
            return Finding::Certain(Reason::NotPublished.because(condition_words(condition)));
        }
        let frontend = service.frontend.address;
        // That a descriptor can be found is not enough, since it may list backends that are gone or unwell.
        let is_confirmed = |backend: &BackendSnapshot| {
            let standing = self.standings.get(&(frontend, backend.named.address));
            backend.status.state() == BackendState::Up && standing == Some(&Standing::Accepted)
        };
        if service.ready && service.backends.iter().any(is_confirmed) {
            // The balancer keeps its backends when it hears none of them, so Kubernetes has to agree.
            if !self.exposure.pods.iter().any(|pod| pod.is_ready) {
                return Finding::Doubtful(Reason::WaitingForBackends.because("no backend's pod is ready"));
            }
            let message = format!("HSDirs have confirmed a descriptor of {frontend} with a working backend");
            return Finding::Certain(Reason::Published.because(message));
        }
        if service.backends.iter().all(has_failed)
            && let Some(why) = service.backends.iter().filter_map(words::reason).min()
        {
            return Finding::Certain(
                Reason::BackendsDown.because(format!("no backend works; of one, {why}")),
            );
        }
        Finding::Doubtful(if service.backends.iter().any(|backend| backend.join == Some(JoinState::Ready)) {
            Reason::Publishing
                .because("a backend is ready, and HSDirs have yet to confirm a descriptor with it")
        } else if service.backends.is_empty() {
            Reason::WaitingForBackends.because("no backend has joined yet")
        } else {
            Reason::WaitingForBackends.because("the backends' tors have yet to publish")
        })
    }

    /// What is amiss besides the verdict. It names backends by their pods, and never gives their addresses.
    pub fn faults(&self, verdict: &Verdict) -> Vec<Fault> {
        let mut faults = self.exposure.faults.clone();
        let Some(service) = self.balanced else { return faults };
        for condition in &service.conditions {
            let reason = match condition {
                ServiceCondition::DelegationEnding { .. } => "DelegationEnding",
                ServiceCondition::ChecksImpossible(_) => "ChecksImpossible",
                _ => continue,
            };
            faults.push(Fault { reason, message: condition_words(condition) });
        }
        if verdict.reason == Reason::Published {
            if let Some(why) = self.write_failure {
                faults.insert(0, Fault { reason: Reason::WriteFailed.name(), message: why.to_owned() });
            }
            for backend in service.backends.iter().filter(|backend| has_failed(backend)) {
                let name = backend.named.name.as_deref().unwrap_or_default();
                let why = words::reason(backend).unwrap_or_default();
                faults.push(Fault {
                    reason: "BackendUnhealthy",
                    message: format!("backend {name} is down: {why}"),
                });
            }
        }
        faults
    }
}

fn has_failed(backend: &BackendSnapshot) -> bool {
    match backend.join {
        Some(JoinState::Starting | JoinState::Undecided | JoinState::Leaving | JoinState::Left) => false,
        Some(JoinState::Unwell(_) | JoinState::Lost) => true,
        Some(JoinState::Ready) | None => {
            matches!(backend.status.state(), BackendState::Unhealthy | BackendState::Stale)
        }
    }
}

fn stops_publishing(condition: &ServiceCondition) -> bool {
    matches!(
        condition,
        ServiceCondition::TooLarge { .. }
            | ServiceCondition::NoClients
            | ServiceCondition::Closed(_)
            | ServiceCondition::DelegationOver { .. }
            | ServiceCondition::DelegationForOtherPeriods { .. }
            | ServiceCondition::DelegationLacks { .. }
    )
}

fn condition_words(condition: &ServiceCondition) -> String {
    match condition {
        ServiceCondition::NoClients => {
            "no client is authorized, so nobody can read the descriptor; the administrator must add a .auth entry to \
             the key's Secret"
                .to_owned()
        }
        _ => words::condition_words(condition),
    }
}
