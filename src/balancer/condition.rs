//! What can be amiss with a service. A condition holds now, and is worked out from the service's state whenever
//! it is asked for. The status, its exit code, the metrics and Kubernetes Events all follow from conditions.

use std::path::Path;
use std::sync::Arc;

use super::failure::Obstacle;
use super::ob_config::ObConfigObstacle;
use super::plan::Remedy;
use crate::config::Named;
use crate::crypto::OnionAddress;
use crate::time::UnixTime;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceCondition {
    /// The operator has had its descriptors emptied.
    Withdrawn,
    NoBackends,
    AllDrained,
    /// No backend is to be listed, and some that have joined are starting.
    BackendsStarting,
    /// It has backends, but no introduction points to list.
    NothingToList,
    /// Not even one point fits under the consensus's size limit.
    TooLarge {
        limit: usize,
    },
    /// This many backends that are not drained answer at their own address, and not under the frontend's.
    WrongObConfig {
        backends: usize,
    },
    /// The `ob_config` check has long been unable to give a verdict.
    ObConfigObstructed(ObConfigObstacle),
    /// Every backend fails its check, so they all stay listed.
    AllUnhealthy,
    /// Every backend looks dead, so they all stay listed.
    AllStale,
    /// `fall` probes in a row of some backend could not be made, so its verdict stays as it was.
    ChecksImpossible(Obstacle),
    /// No primary backend can serve, so visitors are sent to the backups.
    OnBackups,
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
    /// It has been private, and the settings now neither name its clients nor declare it public.
    Closed(Secrecy),
    /// It is withdrawn or has a backend drained, as what was published says and the overrides file does not.
    OverridesLost,
    /// This backend, and perhaps others, is left out since it serves both a public and a private service.
    SharedBackend(OnionAddress),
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
    /// Clients cannot find a current descriptor that they can use.
    NotReady,
    /// Some of the backends that are not drained are not up.
    BackendsDown {
        down: usize,
        active: usize,
    },
}

/// What shows that a service is private.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Secrecy {
    HadClients,
    Published,
    /// Nothing was published, and this client's file lies beside its key.
    StrayClient(Arc<Path>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// Worth knowing. The daemon still counts as healthy.
    Note,
    /// The operator has to act, and `onionbraid status` exits 1.
    Problem,
}

impl ServiceCondition {
    pub fn severity(&self) -> Severity {
        match self {
            Self::TakingTurns { .. } | Self::Uneven { .. } | Self::PublicBackends => Severity::Note,
            Self::ObConfigObstructed(_) | Self::OnBackups => Severity::Note,
            Self::Withdrawn
            | Self::NoBackends
            | Self::WrongObConfig { .. }
            | Self::AllDrained
            | Self::BackendsStarting
            | Self::NothingToList
            | Self::TooLarge { .. }
            | Self::AllUnhealthy
            | Self::AllStale
            | Self::ChecksImpossible(_)
            | Self::NoClients
            | Self::Closed(_)
            | Self::OverridesLost
            | Self::SharedBackend(_)
            | Self::DelegationEnding { .. }
            | Self::DelegationOver { .. }
            | Self::DelegationForOtherPeriods { .. }
            | Self::DelegationLacks { .. }
            | Self::NotReady
            | Self::BackendsDown { .. } => Severity::Problem,
        }
    }
}
