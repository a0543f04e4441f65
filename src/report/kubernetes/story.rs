//! Which Events to raise. They name backends and never give their addresses.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::balancer::{BackendState, Notice, ServiceNotice};
use crate::crypto::OnionAddress;
use crate::discovery::kubernetes::Fault;
use crate::report::log::Level;
use crate::report::words::{reason, service_words, upload_cure, weight_words};
use crate::report::{Happening, Report};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Event {
    pub kind: Kind,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Normal,
    Warning,
}

/// What has been told so far.
#[derive(Default)]
pub(super) struct Story {
    faults: Vec<Fault>,
    backends: BTreeMap<OnionAddress, (Arc<str>, BackendState, u32)>,
}

impl Story {
    pub fn tell(&mut self, faults: &[Fault], news: &[Happening], report: &Report) -> Vec<Event> {
        let new_faults = faults.iter().filter(|fault| !self.faults.contains(fault));
        let mut events: Vec<_> = new_faults
            .map(|fault| Event { kind: Kind::Warning, reason: fault.reason, message: fault.message.clone() })
            .collect();
        self.faults = faults.to_vec();
        self.tell_of_backends(report, &mut events);
        events.extend(news.iter().filter_map(|happening| match happening {
            Happening::Notice(Notice::Service(service, notice)) => of_service(&service.address, notice),
            Happening::Notice(Notice::ConsensusUnusable { .. }) => Some(Event {
                kind: Kind::Warning,
                reason: "PublishFailed",
                message: "tor's consensus is over a day away from the clock".to_owned(),
            }),
            _ => None,
        }));
        events
    }

    fn tell_of_backends(&mut self, report: &Report, events: &mut Vec<Event>) {
        let mut before = std::mem::take(&mut self.backends);
        for backend in report.balancer.services.iter().flat_map(|service| &service.backends) {
            let name = backend.named.name.clone().unwrap_or_default();
            let known = before.remove(&backend.named.address);
            let (was, weight) =
                known.map_or((BackendState::Pending, 1), |(_, state, weight)| (state, weight));
            let of_weight = if backend.weight == 0 { "BackendDrained" } else { "BackendWeighted" };
            let reweighed =
                (weight != backend.weight).then(|| (Kind::Normal, of_weight, weight_words(backend.weight)));
            let why = || reason(backend).unwrap_or_default();
            let event = match (was, backend.state) {
                (was, is) if was == is => None,
                (_, BackendState::Pending) => None,
                (_, BackendState::Up) => Some((Kind::Normal, "BackendAdded", "is up".to_owned())),
                (_, BackendState::Unhealthy) => {
                    Some((Kind::Warning, "BackendUnhealthy", format!("is down: {}", why())))
                }
                (BackendState::Pending, _) => {
                    Some((Kind::Warning, "BackendSkipped", format!("is not up yet: {}", why())))
                }
                _ => Some((Kind::Warning, "BackendLost", format!("is down: {}", why()))),
            };
            events.extend(reweighed.into_iter().chain(event).map(|(kind, reason, words)| Event {
                kind,
                reason,
                message: format!("backend {name} {words}"),
            }));
            self.backends.insert(backend.named.address, (name, backend.state, backend.weight));
        }
        events.extend(before.into_values().map(|(name, ..)| Event {
            kind: Kind::Normal,
            reason: "BackendRemoved",
            message: format!("backend {name} is no longer wanted under its former address"),
        }));
    }
}

/// Periods and relays are left out of the messages, so that repeats fold.
fn of_service(frontend: &OnionAddress, notice: &ServiceNotice) -> Option<Event> {
    let (level, words) = service_words(notice);
    let (reason, message) = match notice {
        _ if level == Level::Debug => return None,
        ServiceNotice::Published { backends, .. } => {
            ("Published", format!("HSDirs have confirmed a descriptor of {frontend} (backends: {backends})"))
        }
        ServiceNotice::UploadsFailing { failure, .. } => {
            ("PublishFailed", format!("uploads to an HSDir keep failing: {}", upload_cure(*failure)))
        }
        ServiceNotice::NothingToList | ServiceNotice::TooLarge { .. } => ("PublishFailed", words),
        ServiceNotice::NoBackends | ServiceNotice::AllDrained => ("NoBackends", words),
        ServiceNotice::AllStale | ServiceNotice::AllUnhealthy => ("AllBackendsDown", words),
        ServiceNotice::TakingTurns { .. } => ("BackendsTakeTurns", words),
        ServiceNotice::Uneven { backend, .. } => {
            ("UnevenShares", words.replace(&backend.to_string(), backend.name.as_deref().unwrap_or_default()))
        }
        ServiceNotice::NoClients => ("NoAuthorizedClients", words),
        ServiceNotice::PublicBackends => ("PublicBackends", words),
        ServiceNotice::DelegationEnding { .. } => ("DelegationEnding", words),
        ServiceNotice::DelegationOver { .. }
        | ServiceNotice::DelegationForOtherPeriods { .. }
        | ServiceNotice::DelegationLacks { .. } => ("DelegationUnusable", words),
        ServiceNotice::Upload { .. } => return None,
    };
    Some(Event { kind: if level == Level::Info { Kind::Normal } else { Kind::Warning }, reason, message })
}
