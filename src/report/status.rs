//! The status document: onionbalance's, field for field, with ours beside them.

use std::io;

use serde::{Deserialize, Serialize, Serializer};

use super::conditions::Report;
use super::reachability::{answer_name, why_not_yes};
use super::words::{condition_name, condition_words, daemon_condition_words, join_name, reason, state_name};
use crate::balancer::{
    self, BackendSnapshot, BackendState, HealthState, ObConfigState, ServiceCondition, ServiceSnapshot,
    Severity, Snapshot, TorStatus,
};
use crate::config::{AdminState, Tier};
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
    pub generation: u64,
    pub confirmed_generation: u64,
    pub settings_digest: String,
    /// `None` if the daemon follows none.
    pub overrides_file: Option<String>,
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
    /// Whether a new visitor can get a page: `yes`, `no` or `unknown`.
    pub reachable: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reachable_reason: Option<String>,
    pub last_confirmed: Option<String>,
    pub periods: Vec<Period>,
    pub descriptors: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authorized_clients: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegation: Option<Delegation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    #[serde(default, skip_serializing_if = "Outstanding::is_nothing")]
    pub outstanding: Outstanding,
}

/// What has yet to happen before the network shows a service as it is wanted.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outstanding {
    pub hindrance: Option<Hindrance>,
    pub backends: Vec<String>,
    pub hsdirs: Vec<String>,
    pub down_hsdirs: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hindrance {
    Selection,
    InheritedPoints,
    NothingToList,
    NoSigningKey,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delegation {
    pub runs_out: String,
    pub seconds_left: u64,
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
    pub target_share: f64,
    /// Zero while it is drained.
    pub weight: u32,
    /// The weight that a drained backend gets back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub configured_weight: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ob_config: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backup: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides: Option<Overrides>,
    /// What it has announced, if it has joined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join: Option<String>,
}

/// What the overrides file says of a backend, and what the operator's own files say.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Overrides {
    pub drain: Option<bool>,
    pub weight: Option<u32>,
    pub drain_in_files: bool,
    pub weight_in_files: u32,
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

/// Writes a [`Status`] one service at a time, so that a reader need not wait for thousands of them to be put in words.
pub fn write(report: &Report, output: impl io::Write) -> serde_json::Result<()> {
    #[derive(Serialize)]
    struct Document<'a> {
        #[serde(serialize_with = "each_service")]
        services: &'a Snapshot,
        onionbraid: Daemon,
    }
    serde_json::to_writer(output, &Document { services: &report.balancer, onionbraid: Daemon::new(report) })
}

fn each_service<S: Serializer>(snapshot: &Snapshot, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(snapshot.services.iter().map(|service| Service::new(service, snapshot.taken)))
}

impl Daemon {
    fn new(report: &Report) -> Self {
        let snapshot = &report.balancer;
        let tor = match snapshot.tor {
            TorStatus::Ready => "connected",
            TorStatus::Disconnected => "waiting",
            TorStatus::Outdated => "outdated",
        };
        let mut problems: Vec<_> = report.conditions().iter().map(daemon_condition_words).collect();
        problems.extend(snapshot.services.iter().filter_map(service_problem));
        let overrides_file = report.overrides_file.as_ref().and_then(|path| std::path::absolute(path).ok());
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ready: report.is_ready(),
            tor: tor.to_owned(),
            consensus_age: snapshot.consensus_valid_after.map(|after| snapshot.taken.since(after).as_secs()),
            config_error: report.config_error().map(str::to_owned),
            generation: snapshot.generation.0,
            confirmed_generation: snapshot.confirmed_generation.0,
            settings_digest: report.digest.to_string(),
            overrides_file: overrides_file.map(|path| path.display().to_string()),
            problems,
        }
    }
}

/// Only the first is given, since the others may follow from it.
fn service_problem(service: &ServiceSnapshot) -> Option<String> {
    let problem = service.conditions.iter().find(|condition| condition.severity() == Severity::Problem)?;
    let words = match problem {
        ServiceCondition::NoBackends => "it has no backends".to_owned(),
        other => condition_words(other),
    };
    Some(format!("{}: {words}", service.frontend))
}

impl Service {
    fn new(service: &ServiceSnapshot, now: UnixTime) -> Self {
        let attempt = |index: usize| Some(service.periods.get(index)?.last_attempt?.to_string());
        let periods = service.periods.iter().map(|period| Period {
            period: period.period,
            current: Some(period.period) == service.current_period,
            confirmed: period.confirmed,
            hsdirs: period.hsdirs,
        });
        let notes = service.conditions.iter().filter(|condition| condition.severity() == Severity::Note);
        Self {
            instances: service.backends.iter().map(Instance::new).collect(),
            onion_address: service.frontend.address.to_string(),
            publish_attempt_first_descriptor: attempt(0),
            publish_attempt_second_descriptor: attempt(1),
            name: service.frontend.name.as_deref().map(str::to_owned),
            ready: service.ready,
            reachable: answer_name(service.reachability).to_owned(),
            reachable_reason: why_not_yes(service.reachability).map(str::to_owned),
            last_confirmed: service.last_confirmed.as_ref().map(UnixTime::to_string),
            periods: periods.collect(),
            descriptors: service.descriptors,
            authorized_clients: service.clients,
            delegation: service
                .delegation_runs_out
                .map(|end| Delegation { runs_out: end.to_string(), seconds_left: end.since(now).as_secs() }),
            notes: notes.map(condition_words).collect(),
            conditions: service
                .conditions
                .iter()
                .map(|condition| condition_name(condition).to_owned())
                .collect(),
            withdrawn: service.is_withdrawn,
            outstanding: Outstanding::new(&service.outstanding),
        }
    }
}

impl Outstanding {
    fn new(outstanding: &balancer::Outstanding) -> Self {
        Self {
            hindrance: outstanding.hindrance.map(|hindrance| match hindrance {
                balancer::Hindrance::Selection => Hindrance::Selection,
                balancer::Hindrance::InheritedPoints => Hindrance::InheritedPoints,
                balancer::Hindrance::NothingToList => Hindrance::NothingToList,
                balancer::Hindrance::NoSigningKey => Hindrance::NoSigningKey,
            }),
            backends: outstanding.backends.iter().map(ToString::to_string).collect(),
            hsdirs: outstanding.hsdirs.iter().map(ToString::to_string).collect(),
            down_hsdirs: outstanding.down_hsdirs.iter().map(ToString::to_string).collect(),
        }
    }

    fn is_nothing(&self) -> bool {
        *self == Self::default()
    }
}

impl Instance {
    pub fn is_up(&self) -> bool {
        self.state == state_name(BackendState::Up)
    }

    pub fn is_pending(&self) -> bool {
        self.state == state_name(BackendState::Pending)
    }

    pub fn is_drained(&self) -> bool {
        self.state == state_name(BackendState::Draining)
    }

    fn new(backend: &BackendSnapshot) -> Self {
        let descriptor = backend.descriptor.as_ref().map_or(Descriptor::Absent { received: () }, |held| {
            Descriptor::Held {
                descriptor_received: held.received.to_string(),
                intro_points_num: held.points,
                intro_set_modified: held.points_changed.to_string(),
                descriptor_age: held.age.as_secs(),
            }
        });
        let check = match backend.status.health {
            HealthState::Unchecked => None,
            HealthState::Unknown | HealthState::Awaited => Some("unknown"),
            HealthState::Passing => Some("passing"),
            HealthState::Failing => Some("failing"),
        };
        let ob_config = match backend.ob_config {
            ObConfigState::Unchecked => None,
            ObConfigState::Awaited => Some("pending"),
            ObConfigState::Passed => Some("right"),
            ObConfigState::Failed => Some("wrong"),
            ObConfigState::Obstructed => Some("unknown"),
        };
        Self {
            onion_address: backend.named.address.to_string(),
            descriptor,
            name: backend.named.name.as_deref().map(str::to_owned),
            state: state_name(backend.status.state()).to_owned(),
            reason: reason(backend),
            share: rounded(backend.allotment.share),
            target_share: rounded(backend.allotment.target),
            weight: backend.effective_weight(),
            configured_weight: (backend.status.admin == AdminState::Drained).then_some(backend.weight),
            check: check.map(str::to_owned),
            ob_config: ob_config.map(str::to_owned),
            backup: backend.status.tier == Tier::Backup,
            join: backend.join.map(|state| join_name(state).to_owned()),
            overrides: backend.overridden.as_ref().map(|overridden| Overrides {
                drain: overridden.by.drain,
                weight: overridden.by.weight,
                drain_in_files: overridden.admin_in_files == AdminState::Drained,
                weight_in_files: overridden.weight_in_files,
            }),
        }
    }
}

fn rounded(share: f64) -> f64 {
    (share * 10_000.0).round() / 10_000.0
}
