//! The status document: onionbalance's, field for field, with ours beside them.

use serde::{Deserialize, Serialize};

use super::Report;
use crate::balancer::{BackendSnapshot, BackendState, Link, ServiceSnapshot};
use crate::time::UnixTime;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub services: Vec<Service>,
    pub onionbraid: Daemon,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Daemon {
    pub version: String,
    pub ready: bool,
    pub tor: String,
    pub consensus_age: Option<u64>,
    pub config_error: Option<String>,
    /// Empty if all is well.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub instances: Vec<Instance>,
    pub onion_address: String,
    pub publish_attempt_first_descriptor: Option<String>,
    pub publish_attempt_second_descriptor: Option<String>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub ready: bool,
    pub last_confirmed: Option<String>,
    pub periods: Vec<Period>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Period {
    pub period: u64,
    pub current: bool,
    pub confirmed: usize,
    pub hsdirs: usize,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub onion_address: String,
    #[serde(flatten)]
    pub descriptor: Descriptor,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub share: f64,
}

/// onionbalance uses other field names while it has no descriptor.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Descriptor {
    Held {
        descriptor_received: String,
        intro_points_num: usize,
        intro_set_modified: String,
        descriptor_age: u64,
    },
    Absent {
        received: (),
    },
}

impl Status {
    pub fn new(report: &Report) -> Self {
        let snapshot = &report.balancer;
        let (tor, tor_problem) = match snapshot.link {
            Link::Up => ("connected", None),
            Link::Down => ("waiting", Some("tor is not connected, or has not bootstrapped")),
            Link::Outdated => ("outdated", Some("tor's consensus is over a day away from the clock")),
        };
        let mut problems: Vec<_> = tor_problem.map(str::to_owned).into_iter().collect();
        problems.extend(
            report.config_problem.iter().map(|why| format!("the last good settings stay in force: {why}")),
        );
        problems.extend(snapshot.services.is_empty().then(|| "there are no services".to_owned()));
        problems.extend(snapshot.services.iter().filter_map(service_problem));
        Self {
            services: snapshot.services.iter().map(Service::new).collect(),
            onionbraid: Daemon {
                version: env!("CARGO_PKG_VERSION").to_owned(),
                ready: report.is_ready(),
                tor: tor.to_owned(),
                consensus_age: snapshot
                    .consensus_valid_after
                    .map(|after| snapshot.taken.since(after).as_secs()),
                config_error: report.config_problem.clone(),
                problems,
            },
        }
    }
}

fn service_problem(service: &ServiceSnapshot) -> Option<String> {
    let (total, down) =
        (service.backends.len(), service.backends.iter().filter(|b| b.state != BackendState::Up).count());
    let problem = match (total, service.ready) {
        (0, _) => "it has no backends".to_owned(),
        (_, false) => "clients cannot find a current descriptor".to_owned(),
        _ if down > 0 => format!("{down} of {total} backends are not up"),
        _ => return None,
    };
    Some(format!("{}: {problem}", service.frontend))
}

impl Service {
    fn new(service: &ServiceSnapshot) -> Self {
        let attempt = |index: usize| Some(service.periods.get(index)?.last_attempt?.to_string());
        let periods = service.periods.iter().map(|period| Period {
            period: period.period,
            current: Some(period.period) == service.current_period,
            confirmed: period.confirmed,
            hsdirs: period.hsdirs,
        });
        Self {
            instances: service.backends.iter().map(Instance::new).collect(),
            onion_address: service.frontend.address.to_string(),
            publish_attempt_first_descriptor: attempt(0),
            publish_attempt_second_descriptor: attempt(1),
            name: service.frontend.name.as_deref().map(str::to_owned),
            ready: service.ready,
            last_confirmed: service.last_confirmed.as_ref().map(UnixTime::to_string),
            periods: periods.collect(),
        }
    }
}

impl Instance {
    fn new(backend: &BackendSnapshot) -> Self {
        let descriptor = backend.descriptor.as_ref().map_or(Descriptor::Absent { received: () }, |held| {
            Descriptor::Held {
                descriptor_received: held.received.to_string(),
                intro_points_num: held.points,
                intro_set_modified: held.points_changed.to_string(),
                descriptor_age: held.age.as_secs(),
            }
        });
        Self {
            onion_address: backend.named.address.to_string(),
            descriptor,
            name: backend.named.name.as_deref().map(str::to_owned),
            state: state_name(backend.state).to_owned(),
            reason: reason(backend),
            share: (backend.share * 1000.0).round() / 1000.0,
        }
    }
}

/// Why a backend is not simply up and listed.
pub fn reason(backend: &BackendSnapshot) -> Option<String> {
    match (backend.state, &backend.failure) {
        (BackendState::Pending, _) => Some("not fetched yet".to_owned()),
        (BackendState::Stale, _) => Some("its descriptor is not being renewed".to_owned()),
        (BackendState::Missing, None) => Some("no usable introduction point".to_owned()),
        (BackendState::Missing, Some(failure)) => Some(failure.to_string()),
        (BackendState::Up, Some(failure)) => Some(format!("last fetch: {failure}")),
        (BackendState::Up, None) => (backend.listed_points == 0).then(|| "not in the descriptor".to_owned()),
    }
}

pub fn state_name(state: BackendState) -> &'static str {
    match state {
        BackendState::Pending => "pending",
        BackendState::Up => "up",
        BackendState::Missing => "missing",
        BackendState::Stale => "stale",
    }
}
