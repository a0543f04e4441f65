use std::time::Duration;

use super::{FetchFailure, UploadFailure};
use crate::config::Named;
use crate::crypto::RelayId;
use crate::time::UnixTime;

/// Something that happened, for logs and metrics. A lasting condition is reported once, when it begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Backend(Named, BackendNotice),
    Service(Named, ServiceNotice),
    /// The consensus is more than a day from the wall clock, so work has stopped.
    ConsensusUnusable {
        valid_after: UnixTime,
        valid_until: UnixTime,
        now: UnixTime,
    },
    ConsensusUsable,
}

impl Notice {
    /// It tells only that one request has ended.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Backend(_, BackendNotice::Fetch { .. }) | Self::Service(_, ServiceNotice::Upload { .. })
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BackendNotice {
    /// One request has ended.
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
    WantsPow,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceNotice {
    /// One HSDir's part of an upload has ended.
    Upload {
        hsdir: RelayId,
        result: Result<(), UploadFailure>,
        took: Duration,
    },
    /// HSDirs have confirmed a round of uploads.
    Published {
        period: u64,
        reason: Reason,
        confirmed: usize,
        hsdirs: usize,
        points: usize,
        backends: usize,
    },
    /// One HSDir has failed several times running.
    UploadsFailing {
        period: u64,
        hsdir: RelayId,
        failure: UploadFailure,
    },
    NoBackends,
    /// It has backends, but no points to list.
    NothingToList,
    /// Every backend looks dead, so they all stay listed.
    AllStale,
    /// Some backends with a usable descriptor have no point in ours.
    LeftOut {
        listed: usize,
        usable: usize,
    },
    /// Not even one point fits under the consensus's size limit.
    TooLarge {
        limit: usize,
    },
}

/// Why a round of uploads was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Changed,
    NewPeriod,
    Renewal,
}
