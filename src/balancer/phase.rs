//! Whether a service publishes or waits for its backends, and when it next selects its introduction points.

use std::time::Duration;

use super::selection::ServiceBackends;
use super::status::DescriptorState;
use crate::time::Moment;

/// How long the other backends, and the first checks, are waited for once one backend has been found.
const WAIT_FOR_SLOW_BACKENDS: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// Nothing is uploaded while a backend is pending, so that a start does not send all visitors to the one that
    /// was found first.
    AwaitingBackends {
        until: Option<Moment>,
    },
    /// That wait is over, and what is published has yet to be read.
    AwaitingInherited,
    Publishing {
        reselect_at: Option<Moment>,
    },
}

/// What a service knows of the descriptors that were published before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InheritedState {
    BeingFetched,
    HasPointsToCarry,
    NothingToCarry,
}

impl Phase {
    pub const AWAITING_BACKENDS: Self = Self::AwaitingBackends { until: None };

    pub fn is_publishing(self) -> bool {
        matches!(self, Self::Publishing { .. })
    }

    pub fn next_wake_at(self) -> Option<Moment> {
        match self {
            Self::AwaitingBackends { until } => until,
            Self::AwaitingInherited => None,
            Self::Publishing { reselect_at } => reselect_at,
        }
    }

    /// A service that waits selects anyway when its wait is over.
    pub fn reselect_by(&mut self, due: Moment) {
        if let Self::Publishing { reselect_at } = self {
            *reselect_at = Some(reselect_at.map_or(due, |planned| planned.min(due)));
        }
    }

    /// Moves on as far as it can, and returns whether the service is to select now.
    pub fn advance(&mut self, backends: ServiceBackends<'_>, inherited: InheritedState, now: Moment) -> bool {
        if let Self::Publishing { reselect_at } = *self {
            if reselect_at.is_none_or(|due| now < due) {
                return false;
            }
            if !backends.is_best_class_pending() || inherited == InheritedState::HasPointsToCarry {
                return true;
            }
            *self = Self::AWAITING_BACKENDS;
        }
        if let Self::AwaitingBackends { until } = self {
            let mut looked_up = backends.active().filter(|each| each.backend.is_looked_up);
            if until.is_none()
                && looked_up.any(|each| each.backend.descriptor_state() == DescriptorState::Fresh)
            {
                *until = Some(now + WAIT_FOR_SLOW_BACKENDS);
            }
            if until.is_none_or(|until| now < until) && !backends.are_all_settled() {
                return false;
            }
            *self = Self::AwaitingInherited;
        }
        inherited != InheritedState::BeingFetched
    }
}
