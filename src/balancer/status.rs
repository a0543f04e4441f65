//! The four independent facts about a backend of a service, and what follows from them.

use crate::config::{AdminState, Tier};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackendStatus {
    pub descriptor: DescriptorState,
    pub health: HealthState,
    pub admin: AdminState,
    pub tier: Tier,
}

/// What the HSDirs have shown of a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DescriptorState {
    /// The first lookup since it was added or undrained is under way.
    Pending,
    /// It has a descriptor with introduction points, and renews it.
    Fresh,
    /// It has no descriptor with a usable point.
    Missing,
    /// Its descriptor has not been renewed for too long, or the HSDirs no longer have it.
    Stale,
}

/// What probes have shown of a backend. One that has joined also fails by its own word, or if it is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HealthState {
    /// It has no health check.
    Unchecked,
    /// No probe has passed yet, or the last could not be made.
    Unknown,
    /// It is not in the published descriptor, and has yet to pass the checks that would get it there.
    Awaited,
    Passing,
    Failing,
}

/// A status in one word, as every report shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendState {
    Pending,
    Up,
    Missing,
    Stale,
    Unhealthy,
    Draining,
}

impl BackendStatus {
    pub fn state(self) -> BackendState {
        match self.admin {
            AdminState::Active => self.state_if_active(),
            AdminState::Drained => BackendState::Draining,
        }
    }

    /// The state that it has apart from being drained.
    pub fn state_if_active(self) -> BackendState {
        match (self.descriptor, self.health) {
            (DescriptorState::Pending, _) => BackendState::Pending,
            (DescriptorState::Missing, _) => BackendState::Missing,
            (DescriptorState::Stale, _) => BackendState::Stale,
            (DescriptorState::Fresh, HealthState::Failing) => BackendState::Unhealthy,
            (DescriptorState::Fresh, HealthState::Awaited) => BackendState::Pending,
            (DescriptorState::Fresh, _) => BackendState::Up,
        }
    }

    pub(super) fn class(self) -> Class {
        Class { state: self.state(), tier: self.tier }
    }
}

/// Backends that are as good as each other to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Class {
    pub state: BackendState,
    pub tier: Tier,
}

/// The class of backends that a service lists: the best one that has a backend in it.
pub(super) fn class_to_list(statuses: impl Iterator<Item = BackendStatus>) -> Option<Class> {
    let rank = |status: BackendStatus| BEST_FIRST.iter().position(|class| *class == status.class());
    statuses.filter_map(rank).min().map(|best| BEST_FIRST[best])
}

/// Whether some backend is pending that would be listed in place of all the others if it came up.
pub(super) fn is_worth_waiting(statuses: impl Iterator<Item = BackendStatus> + Clone) -> bool {
    let best_tier_in =
        |state| statuses.clone().filter(|status| status.state() == state).map(|status| status.tier).min();
    match (best_tier_in(BackendState::Pending), best_tier_in(BackendState::Up)) {
        (Some(pending), Some(up)) => pending < up,
        (pending, _) => pending.is_some(),
    }
}

/// This fails open: points that may be dead are better than none. Drained and missing backends are never listed.
const BEST_FIRST: [Class; 8] = [
    Class { state: BackendState::Up, tier: Tier::Primary },
    Class { state: BackendState::Up, tier: Tier::Backup },
    Class { state: BackendState::Pending, tier: Tier::Primary },
    Class { state: BackendState::Pending, tier: Tier::Backup },
    Class { state: BackendState::Unhealthy, tier: Tier::Primary },
    Class { state: BackendState::Unhealthy, tier: Tier::Backup },
    Class { state: BackendState::Stale, tier: Tier::Primary },
    Class { state: BackendState::Stale, tier: Tier::Backup },
];
