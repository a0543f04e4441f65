use std::time::Duration;

use super::{FetchFailure, ProbeFailure, Remedy, UploadFailure};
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
            Self::Backend(_, BackendNotice::Fetch { .. } | BackendNotice::Probe { .. })
                | Self::Service(_, ServiceNotice::Upload { .. })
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
    /// One probe has ended.
    Probe {
        result: Result<(), ProbeFailure>,
        took: Duration,
    },
    Unhealthy(ProbeFailure),
    /// It passes its check again.
    Healthy,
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
        descriptors: usize,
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
    /// Every backend fails its check, so they all stay listed.
    AllUnhealthy,
    AllDrained,
    /// Not every backend with a usable descriptor can be listed at once.
    TakingTurns {
        listed: usize,
        usable: usize,
    },
    /// A share is more than a tenth from its target. Both are in thousandths.
    Uneven {
        backend: Named,
        share: u16,
        target: u16,
        remedy: Remedy,
    },
    /// It is restricted, to nobody.
    NoClients,
    /// It is restricted, and some of its backends are not.
    PublicBackends,
    /// The delegation runs out within this many days.
    DelegationEnding {
        days: u64,
        at: UnixTime,
    },
    DelegationOver {
        at: UnixTime,
    },
    /// Both are lengths in minutes.
    DelegationForOtherPeriods {
        file: u64,
        network: u64,
    },
    DelegationLacks {
        period: u64,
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
    /// An HSDir no longer had what it had confirmed.
    Lost,
    /// Another publisher had put something worse in its place.
    Overwritten,
}
