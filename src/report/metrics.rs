//! Prometheus metrics. Labels are a fixed word or a frontend, so their number is bounded by the config, and no
//! backend's address appears.

use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::Report;
use super::words::{STATE_NAMES, state_name};
use crate::balancer::{
    BackendNotice, FetchFailure, Link, Notice, ProbeFailure, ServiceNotice, ServiceSnapshot, UploadFailure,
};

/// What is counted as it happens. The gauges come from the report at each scrape.
#[derive(Clone)]
pub struct Metrics {
    fetches: Requests,
    uploads: Requests,
    probes: Requests,
    reloads: Outcomes,
}

#[derive(Clone)]
struct Requests {
    outcomes: Outcomes,
    seconds: Histogram,
}

type Outcomes = Family<[(&'static str, &'static str); 1], Counter>;
type Labels = Vec<(&'static str, String)>;

impl Default for Metrics {
    fn default() -> Self {
        Self {
            fetches: Requests::new(&["ok", "not_found", "outdated", "invalid", "refused", "timeout"]),
            uploads: Requests::new(&["ok", "rejected", "unknown_relay", "failed", "timeout"]),
            probes: Requests::new(&["ok", "failed", "timeout", "not_made"]),
            reloads: outcomes(&["ok", "failed"]),
        }
    }
}

impl Metrics {
    pub fn count(&self, notice: &Notice) {
        match notice {
            Notice::Backend(_, BackendNotice::Fetch { result, took, .. }) => {
                let outcome = match result {
                    Ok(()) => "ok",
                    Err(FetchFailure::NotFound) => "not_found",
                    Err(FetchFailure::Outdated) => "outdated",
                    Err(FetchFailure::Invalid(_) | FetchFailure::Garbled) => "invalid",
                    Err(FetchFailure::Refused) => "refused",
                    Err(FetchFailure::Unanswered) => "timeout",
                };
                self.fetches.count(outcome, *took);
            }
            Notice::Service(_, ServiceNotice::Upload { result, took, .. }) => {
                let outcome = match result {
                    Ok(()) => "ok",
                    Err(UploadFailure::Rejected) => "rejected",
                    Err(UploadFailure::UnknownRelay) => "unknown_relay",
                    Err(UploadFailure::Failed) => "failed",
                    Err(UploadFailure::Unanswered) => "timeout",
                };
                self.uploads.count(outcome, *took);
            }
            Notice::Backend(_, BackendNotice::Probe { result, took }) => {
                let outcome = match result {
                    Ok(()) => "ok",
                    Err(ProbeFailure::Timeout) => "timeout",
                    Err(ProbeFailure::NotMade) => "not_made",
                    Err(_) => "failed",
                };
                self.probes.count(outcome, *took);
            }
            _ => {}
        }
    }

    pub fn count_reload(&self, problem: Option<&str>) {
        self.reloads.get_or_create(&[("outcome", if problem.is_none() { "ok" } else { "failed" })]).inc();
    }

    /// In the OpenMetrics text format.
    pub fn render(&self, report: &Report) -> String {
        let (mut registry, snapshot) = (Registry::with_prefix("onionbraid"), &report.balancer);
        for (requests, plural, singular, help) in [
            (&self.fetches, "fetches", "fetch", "Requests for a backend's descriptor"),
            (&self.uploads, "uploads", "upload", "Uploads, one for each HSDir"),
            (&self.probes, "probes", "probe", "Health checks"),
        ] {
            registry.register(plural, help, requests.outcomes.clone());
            let help = format!("The time taken by {plural} that succeeded");
            registry.register(format!("{singular}_duration_seconds"), help, requests.seconds.clone());
        }
        registry.register("reloads", "Readings of the settings since the first", self.reloads.clone());

        let flag = |value: bool| ConstGauge::new(i64::from(value));
        registry.register(
            "config_ok",
            "1 if the latest settings are in force",
            flag(report.config_problem.is_none()),
        );
        registry.register(
            "tor_connected",
            "1 if tor is connected and bootstrapped",
            flag(snapshot.link != Link::Down),
        );
        if let Some(after) = snapshot.consensus_valid_after {
            let age = ConstGauge::new(snapshot.taken.0 as i64 - after.0 as i64);
            registry.register("consensus_age_seconds", "Time since the consensus became valid", age);
        }
        let build = Family::<Labels, Gauge>::default();
        build.get_or_create(&vec![("version", env!("CARGO_PKG_VERSION").to_owned())]).set(1);
        registry.register("build_info", "The version that is running", build);

        for (name, help, samples) in SERVICE_GAUGES {
            let family = Family::<Labels, Gauge>::default();
            for service in &snapshot.services {
                for (label, value) in samples(service) {
                    let labels = [("service", service.frontend.address.to_string())].into_iter().chain(label);
                    family.get_or_create(&labels.collect()).set(value as i64);
                }
            }
            registry.register(*name, *help, family);
        }
        let mut out = String::new();
        text::encode(&mut out, &registry).expect("writing to a string cannot fail");
        out
    }
}

/// A value, with the label that it has besides `service`.
type Sample = (Option<(&'static str, String)>, u64);
type ServiceGauge = (&'static str, &'static str, fn(&ServiceSnapshot) -> Vec<Sample>);

const SERVICE_GAUGES: &[ServiceGauge] = &[
    ("service_info", "The name of each service", |service| {
        vec![(Some(("name", service.frontend.name.as_deref().unwrap_or_default().to_owned())), 1)]
    }),
    ("service_ready", "1 if clients can find a current descriptor", |service| {
        vec![(None, service.ready.into())]
    }),
    ("last_publish_timestamp_seconds", "When an HSDir last confirmed an upload, or 0", |service| {
        vec![(None, service.last_confirmed.map_or(0, |time| time.0))]
    }),
    ("intro_points", "Different introduction points listed", |service| {
        vec![(None, service.backends.iter().map(|backend| backend.allotment.points as u64).sum())]
    }),
    ("hsdirs_confirmed", "HSDirs that hold what is listed now", |service| {
        by_descriptor(service.periods.iter().map(|period| period.confirmed))
    }),
    ("hsdirs_responsible", "HSDirs that should hold it", |service| {
        by_descriptor(service.periods.iter().map(|period| period.hsdirs))
    }),
    ("backends", "Backends in each state", |service| {
        let count =
            |state| service.backends.iter().filter(|backend| state_name(backend) == state).count() as u64;
        STATE_NAMES.map(|state| (Some(("state", state.to_owned())), count(state))).into()
    }),
    ("backends_listed", "Backends that new visitors can reach", |service| {
        vec![(None, service.backends.iter().filter(|backend| backend.allotment.points > 0).count() as u64)]
    }),
    ("descriptors", "Different descriptors in each period", |service| {
        vec![(None, service.descriptors as u64)]
    }),
    ("shares_fair", "1 if every share is within a tenth of what its weight asks for", |service| {
        let unfair =
            |notice: &_| matches!(notice, ServiceNotice::Uneven { .. } | ServiceNotice::TakingTurns { .. });
        vec![(None, u64::from(!service.conditions.iter().any(unfair)))]
    }),
    ("authorized_clients", "Clients of a restricted service", |service| {
        Vec::from_iter(service.clients.map(|clients| (None, clients as u64)))
    }),
    ("delegation_expiry_timestamp_seconds", "When a service's delegation runs out", |service| {
        Vec::from_iter(service.delegation_runs_out.map(|end| (None, end.0)))
    }),
];

/// Period numbers would make a new series each day.
fn by_descriptor(values: impl Iterator<Item = usize>) -> Vec<Sample> {
    ["first", "second"]
        .iter()
        .zip(values)
        .map(|(slot, value)| (Some(("descriptor", (*slot).to_owned())), value as u64))
        .collect()
}

impl Requests {
    fn new(names: &[&'static str]) -> Self {
        Self {
            outcomes: outcomes(names),
            seconds: Histogram::new([0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0]),
        }
    }

    fn count(&self, outcome: &'static str, took: Duration) {
        self.outcomes.get_or_create(&[("outcome", outcome)]).inc();
        if outcome == "ok" {
            self.seconds.observe(took.as_secs_f64());
        }
    }
}

/// Every series starts at zero, so that Prometheus sees its first increase.
fn outcomes(names: &[&'static str]) -> Outcomes {
    let family = Outcomes::default();
    names.iter().for_each(|name| drop(family.get_or_create(&[("outcome", *name)])));
    family
}
