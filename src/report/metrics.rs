//! Prometheus metrics. Labels are a fixed word or a frontend, so their number is bounded by the config, and no
//! backend's address appears.

use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::conditions::Report;
use super::load_metrics;
use super::log_queue::QUEUE;
use super::reachability::{ANSWER_NAMES, answer_name};
use super::words::{condition_name, state_name};
use crate::balancer::{
    BackendEvent, BackendState, Event, FetchFailure, PeriodSnapshot, ProbeFailure, ServiceCondition,
    ServiceEvent, ServiceSnapshot, Severity, TorStatus, UploadFailure,
};

/// What is counted as it happens. The gauges come from the report at each scrape.
#[derive(Clone)]
pub struct Metrics {
    fetches: RequestMetrics,
    uploads: RequestMetrics,
    probes: RequestMetrics,
    reloads: Outcomes,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            fetches: RequestMetrics::new(&["ok", "not_found", "outdated", "invalid", "refused", "timeout"]),
            uploads: RequestMetrics::new(&["ok", "rejected", "unknown_relay", "failed", "timeout"]),
            probes: RequestMetrics::new(&["ok", "failed", "timeout", "not_made"]),
            reloads: outcomes(&["ok", "failed"]),
        }
    }
}

impl Metrics {
    pub fn count(&self, event: &Event) {
        match event {
            Event::Backend(_, BackendEvent::Fetch { result, took, .. }) => {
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
            Event::Service(_, ServiceEvent::Upload { result, took, .. }) => {
                let outcome = match result {
                    Ok(()) => "ok",
                    Err(UploadFailure::Rejected) => "rejected",
                    Err(UploadFailure::UnknownRelay) => "unknown_relay",
                    Err(UploadFailure::Failed) => "failed",
                    Err(UploadFailure::Unanswered) => "timeout",
                };
                self.uploads.count(outcome, *took);
            }
            Event::Backend(_, BackendEvent::Probe { result, took }) => {
                let outcome = match result {
                    Ok(()) => "ok",
                    Err(ProbeFailure::Timeout) => "timeout",
                    Err(ProbeFailure::NotMade(_)) => "not_made",
                    Err(_) => "failed",
                };
                self.probes.count(outcome, *took);
            }
            _ => {}
        }
    }

    pub fn count_reload(&self, problem: Option<&str>) {
        let outcome = if problem.is_none() { "ok" } else { "failed" };
        self.reloads.get_or_create(&[("outcome", outcome)]).inc();
    }

    /// In the OpenMetrics text format.
    pub fn render(&self, report: &Report) -> String {
        let mut registry = Registry::with_prefix("onionbraid");
        self.fetches.register(&mut registry, "fetches", "fetch", "Requests for a backend's descriptor");
        self.uploads.register(&mut registry, "uploads", "upload", "Uploads, one for each HSDir");
        self.probes.register(&mut registry, "probes", "probe", "Health checks");
        registry.register("reloads", "Readings of the settings since the first", self.reloads.clone());
        let dropped = ConstCounter::new(QUEUE.dropped());
        registry.register("log_lines_dropped", "Log lines that standard error did not take", dropped);
        register_daemon_gauges(&mut registry, report);
        load_metrics::register(&mut registry, &report.balancer.load);
        if let Some(controller) = &report.controller {
            controller.register(&mut registry);
        }
        for gauge in SERVICE_GAUGES {
            gauge.register(&mut registry, &report.balancer.services);
        }
        let mut out = String::new();
        text::encode(&mut out, &registry).expect("writing to a string cannot fail");
        out
    }
}

fn register_daemon_gauges(registry: &mut Registry, report: &Report) {
    let snapshot = &report.balancer;
    let flag = |value: bool| ConstGauge::new(i64::from(value));
    let is_config_ok = report.config_error().is_none();
    registry.register("config_ok", "1 if the latest settings are in force", flag(is_config_ok));
    let is_connected = snapshot.tor != TorStatus::Disconnected;
    registry.register("tor_connected", "1 if tor is connected and bootstrapped", flag(is_connected));
    if let Some(valid_after) = snapshot.consensus_valid_after {
        let age = ConstGauge::new(snapshot.taken.0 as i64 - valid_after.0 as i64);
        registry.register("consensus_age_seconds", "Time since the consensus became valid", age);
    }
    let build = Family::<Labels, Gauge>::default();
    build.get_or_create(&vec![("version", env!("CARGO_PKG_VERSION").to_owned())]).set(1);
    registry.register("build_info", "The version that is running", build);
}

type Labels = Vec<(&'static str, String)>;

struct ServiceGauge {
    name: &'static str,
    help: &'static str,
    samples: fn(&ServiceSnapshot) -> Vec<Sample>,
}

struct Sample {
    /// Those that it has besides `service`.
    labels: Labels,
    value: u64,
}

impl ServiceGauge {
    fn register(&self, registry: &mut Registry, services: &[ServiceSnapshot]) {
        let family = Family::<Labels, Gauge>::default();
        for service in services {
            for sample in (self.samples)(service) {
                let of_service = ("service", service.frontend.address.to_string());
                let labels = [of_service].into_iter().chain(sample.labels).collect();
                family.get_or_create(&labels).set(sample.value as i64);
            }
        }
        registry.register(self.name, self.help, family);
    }
}

const SERVICE_GAUGES: &[ServiceGauge] = &[
    ServiceGauge {
        name: "service_info",
        help: "The name of each service",
        samples: |service| vec![labelled("name", service.frontend.name.as_deref().unwrap_or_default(), 1)],
    },
    ServiceGauge {
        name: "service_ready",
        help: "1 if clients can find a current descriptor",
        samples: |service| single(service.ready.into()),
    },
    ServiceGauge {
        name: "service_reachable",
        help: "1 for the answer to whether a new visitor can get a page",
        samples: |service| {
            let given = answer_name(service.reachability);
            ANSWER_NAMES.map(|answer| labelled("answer", answer, usize::from(answer == given))).into()
        },
    },
    ServiceGauge {
        name: "service_condition",
        help: "1 for each condition that holds now",
        samples: |service| service.conditions.iter().map(of_condition).collect(),
    },
    ServiceGauge {
        name: "last_publish_timestamp_seconds",
        help: "When an HSDir last confirmed an upload, or 0",
        samples: |service| single(service.last_confirmed.map_or(0, |time| time.0)),
    },
    ServiceGauge {
        name: "intro_points",
        help: "Different introduction points listed",
        samples: |service| {
            single(service.backends.iter().map(|backend| backend.allotment.points as u64).sum())
        },
    },
    ServiceGauge {
        name: "hsdirs_confirmed",
        help: "HSDirs that hold what is listed now",
        samples: |service| by_descriptor(service, |period| period.confirmed),
    },
    ServiceGauge {
        name: "hsdirs_responsible",
        help: "HSDirs that should hold it",
        samples: |service| by_descriptor(service, |period| period.hsdirs),
    },
    ServiceGauge { name: "backends", help: "Backends in each state", samples: by_state },
    ServiceGauge {
        name: "backends_listed",
        help: "Backends that new visitors can reach",
        samples: |service| {
            let listed = service.backends.iter().filter(|backend| backend.allotment.points > 0);
            single(listed.count() as u64)
        },
    },
    ServiceGauge {
        name: "descriptors",
        help: "Different descriptors in each period",
        samples: |service| single(service.descriptors as u64),
    },
    ServiceGauge {
        name: "shares_fair",
        help: "1 if every share is within a tenth of what its weight asks for",
        samples: |service| {
            let is_unfair = service.conditions.iter().any(|condition| {
                matches!(condition, ServiceCondition::Uneven { .. } | ServiceCondition::TakingTurns { .. })
            });
            single(u64::from(!is_unfair))
        },
    },
    ServiceGauge {
        name: "authorized_clients",
        help: "Clients of a restricted service",
        samples: |service| service.clients.map(|clients| single(clients as u64)).unwrap_or_default(),
    },
    ServiceGauge {
        name: "delegation_expiry_timestamp_seconds",
        help: "When a service's delegation runs out",
        samples: |service| service.delegation_runs_out.map(|end| single(end.0)).unwrap_or_default(),
    },
];

fn single(value: u64) -> Vec<Sample> {
    vec![Sample { labels: Labels::new(), value }]
}

fn labelled(label: &'static str, text: &str, value: usize) -> Sample {
    Sample { labels: vec![(label, text.to_owned())], value: value as u64 }
}

fn of_condition(condition: &ServiceCondition) -> Sample {
    let severity = match condition.severity() {
        Severity::Note => "note",
        Severity::Problem => "problem",
    };
    let labels = vec![("condition", condition_name(condition).to_owned()), ("severity", severity.to_owned())];
    Sample { labels, value: 1 }
}

/// Period numbers would make a new series each day.
fn by_descriptor(service: &ServiceSnapshot, value: fn(&PeriodSnapshot) -> usize) -> Vec<Sample> {
    let periods = ["first", "second"].into_iter().zip(&service.periods);
    periods.map(|(which, period)| labelled("descriptor", which, value(period))).collect()
}

fn by_state(service: &ServiceSnapshot) -> Vec<Sample> {
    use BackendState::{Draining, Missing, Pending, Stale, Unhealthy, Up};
    let states = [Pending, Up, Missing, Stale, Unhealthy, Draining];
    states.map(|state| labelled("state", state_name(state), service.backends_in(state))).into()
}

#[derive(Clone)]
struct RequestMetrics {
    outcomes: Outcomes,
    seconds: Histogram,
}

impl RequestMetrics {
    fn new(outcome_names: &[&'static str]) -> Self {
        Self {
            outcomes: outcomes(outcome_names),
            seconds: Histogram::new([0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0]),
        }
    }

    fn count(&self, outcome: &'static str, took: Duration) {
        self.outcomes.get_or_create(&[("outcome", outcome)]).inc();
        if outcome == "ok" {
            self.seconds.observe(took.as_secs_f64());
        }
    }

    fn register(&self, registry: &mut Registry, plural: &str, singular: &str, help: &str) {
        registry.register(plural, help, self.outcomes.clone());
        let help = format!("The time taken by {plural} that succeeded");
        registry.register(format!("{singular}_duration_seconds"), help, self.seconds.clone());
    }
}

type Outcomes = Family<[(&'static str, &'static str); 1], Counter>;

/// Every series starts at zero, so that Prometheus sees its first increase.
fn outcomes(names: &[&'static str]) -> Outcomes {
    let family = Outcomes::default();
    for name in names {
        drop(family.get_or_create(&[("outcome", *name)]));
    }
    family
}
