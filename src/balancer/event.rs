//! Things that happen once. They drive the log and the counters; what holds now is a condition.

use std::time::Duration;

use super::condition::ServiceCondition;
use super::failure::{FetchFailure, ProbeFailure, UploadFailure};
use super::reachability::Reachability;
use crate::config::{Named, Standing};
use crate::crypto::{OnionAddress, RelayId};
use crate::time::UnixTime;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Backend(Named, BackendEvent),
    Service(Named, ServiceEvent),
    /// The consensus is more than a day from the wall clock, so work has stopped.
    ConsensusUnusable {
        valid_after: UnixTime,
        valid_until: UnixTime,
        now: UnixTime,
    },
    ConsensusUsable,
    BacklogBegan(Backlog),
    BacklogEnded(Backlog),
}

/// Work that waits for too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// Fetches and uploads wait for tor's circuits.
    Requests,
    /// Probes start late.
    Probes,
}

impl Event {
    /// It tells only that one request or probe has ended.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Backend(_, BackendEvent::Fetch { .. } | BackendEvent::Probe { .. })
                | Self::Service(_, ServiceEvent::Upload { .. })
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BackendEvent {
    /// One fetch has ended.
    Fetch {
        hsdir: RelayId,
        result: Result<(), FetchFailure>,
        took: Duration,
    },
    /// It has a usable descriptor, for the first time or again.
    Found {
        points: usize,
    },
    /// An HSDir served something that fails our checks.
    BadDescriptor {
        hsdir: RelayId,
        failure: FetchFailure,
    },
    /// No HSDir gave a usable descriptor.
    Missing {
        failure: FetchFailure,
        keeps_earlier: bool,
    },
    NoPoints,
    Stale {
        unrenewed: Duration,
    },
    /// For some minutes, the HSDirs have said that they have no descriptor of it.
    GoneFromHsDirs,
    WantsPow,
    /// One probe has ended.
    Probe {
        result: Result<(), ProbeFailure>,
        took: Duration,
    },
    Unhealthy(ProbeFailure),
    /// It passes its check again.
    Healthy,
    /// It answers under this frontend's address, for the first time or again.
    ObConfigPassed {
        frontend: OnionAddress,
    },
    /// It answers at its own address, and not under this frontend's.
    ObConfigFailed {
        frontend: OnionAddress,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceEvent {
    /// An upload to one HSDir has ended.
    Upload {
        hsdir: RelayId,
        result: Result<(), UploadFailure>,
        took: Duration,
    },
    /// HSDirs have confirmed a round of uploads.
    Published {
        period: u64,
        reason: UploadReason,
        confirmed: usize,
        hsdirs: usize,
        points: usize,
        backends: usize,
        descriptors: usize,
    },
    /// Uploads to one HSDir have failed several times running.
    UploadsFailing {
        period: u64,
        hsdir: RelayId,
        failure: UploadFailure,
    },
    ConditionBegan(ServiceCondition),
    /// The answer has changed between yes, no and unknown.
    Reachability(Reachability),
    /// A backend that has joined is to be told this.
    Standing {
        backend: Named,
        standing: Standing,
    },
    /// Every backend that joins is to be told this.
    Privacy {
        is_private: bool,
    },
}

/// Why a round of uploads was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UploadReason {
    Changed,
    NewPeriod,
    Renewal,
    /// An HSDir no longer had what it had confirmed.
    Lost,
    /// Another publisher had put something worse in its place.
    Overwritten,
}
