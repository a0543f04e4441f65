//! When the writes of one Service may be made, given how its last ones went.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};

use super::names::short_hash;
use super::plan::Write;
use crate::discovery::api_server::ApiError;
use crate::time::{Backoff, Jitter, Moment};

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(15) };
/// The answer to a deletion or to a scaling is not the object, so the watch needs time to bring that.
const SETTLING: Duration = Duration::from_millis(200);

/// A webhook's refusal may have other words each time.
const MOST_LOGGED: usize = 8;

#[derive(Default)]
pub struct Outcome {
    pub applied: Vec<Applied>,
    /// The first.
    pub failure: Option<Failure>,
}

/// A manifest, and what mattered of its object afterwards.
#[derive(PartialEq, Eq)]
pub struct Applied {
    kind: &'static str,
    digest: String,
}

impl Applied {
    pub fn deployment(manifest: &Value, settable: &Value) -> Self {
        Self { kind: "Deployment", digest: short_hash(&format!("{manifest}{settable}")) }
    }

    pub fn status(manifest: &Service, version: &str) -> Self {
        Self { kind: "Service", digest: short_hash(&format!("{}{version}", json!(manifest))) }
    }
}

pub enum Failure {
    /// Our view was behind, and the watch is about to mend that.
    Outdated,
    /// The API server is away, or will not take the status. `detail` is for the log.
    Untold { detail: String },
    /// `summary` is for the tenant. It lacks the server's own words, which can name the administrator's policies.
    Refused { summary: String, detail: String },
}

impl Failure {
    pub fn of(write: &Write, error: &ApiError) -> Self {
        let purpose = write.purpose();
        let mut detail = format!("cannot {purpose}: {error}");
        // For a quantity that it cannot read, the server answers 500.
        if matches!((write, error.code()), (Write::ApplyDeployment(_), Some(400 | 422 | 500))) {
            detail += "; check `--backend-template`, which is the chart's `controller.backendTemplate`";
        }
        let is_deletion =
            matches!(write, Write::DeletePods | Write::DeleteDeployment | Write::DeleteJoinSecret);
        match (error.code(), write) {
            (Some(409), _) | (Some(404), Write::Status { .. } | Write::FirstScale { .. }) => Self::Outdated,
            (Some(404), _) if is_deletion => Self::Outdated,
            (None | Some(429 | 503 | 504), _) | (_, Write::Status { .. }) => Self::Untold { detail },
            (Some(code), _) => Self::Refused {
                summary: format!(
                    "cannot {purpose}: the API server answers {code}; the controller's log has more"
                ),
                detail,
            },
        }
    }

    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Outdated => None,
            Self::Untold { detail } | Self::Refused { detail, .. } => Some(detail),
        }
    }
}

#[derive(Default)]
pub struct Pacing {
    pub is_busy: bool,
    not_before: Moment,
    failures: u32,
    failure: Option<Failure>,
    /// The failures that have been logged since the last success.
    logged: BTreeSet<String>,
    /// By kind.
    applied: BTreeMap<&'static str, Applied>,
}

impl Pacing {
    /// `None` if writes may begin now.
    pub fn wait(&self, now: Moment) -> Option<Duration> {
        (now < self.not_before).then(|| self.not_before.since(now))
    }

    /// Whether that manifest has been applied and its object has not changed since. The two can differ for good, as
    /// when the server writes `0.5` as `500m` or a webhook changes the image.
    pub fn is_futile(&self, next: &Applied) -> bool {
        self.applied.get(next.kind) == Some(next)
    }

    pub fn refusal(&self) -> Option<&str> {
        match &self.failure {
            Some(Failure::Refused { summary, .. }) => Some(summary),
            _ => None,
        }
    }

    /// There is nothing left to write, however that has come about.
    pub fn forget_failure(&mut self) {
        self.failure = None;
        self.failures = 0;
    }

    /// Returns what to log, which is each failure once.
    pub fn finish(&mut self, outcome: Outcome, now: Moment, jitter: Jitter) -> Option<String> {
        self.is_busy = false;
        self.applied.extend(outcome.applied.into_iter().map(|applied| (applied.kind, applied)));
        let Some(failure) = outcome.failure else {
            self.forget_failure();
            self.logged.clear();
            self.not_before = now + SETTLING;
            return None;
        };
        self.failures += 1;
        self.not_before = now + RETRY.after(self.failures, jitter);
        let news = failure
            .detail()
            .map(str::to_owned)
            .filter(|detail| self.logged.len() < MOST_LOGGED && self.logged.insert(detail.clone()));
        self.failure = Some(failure);
        news
    }
}
