//! What a service does for the backends that have joined it: it publishes their changes together, takes out a failed
//! one at once, and works out what each is to be told.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Service;
use crate::balancer::context::Context;
use crate::balancer::event::ServiceEvent;
use crate::balancer::phase::{InheritedState, Phase};
use crate::balancer::selection::ServiceBackends;
use crate::balancer::service_backend::ServiceBackend;
use crate::balancer::status::BackendState;
use crate::config::{JoinState, Named, Publicity, Standing, WantedBackend, WantedService};
use crate::crypto::OnionAddress;
use crate::time::Moment;

/// How long a change waits for backends that are about to be ready.
const GATHERING: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Joins {
    pub change: Change,
    /// Those that are not pending.
    pub standings: BTreeMap<OnionAddress, (Named, Standing)>,
    /// Whether the service is private, as last reported.
    pub privacy: Option<bool>,
}

/// The change that the next selection will publish.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Change {
    #[default]
    Ordinary,
    Gathering {
        until: Moment,
    },
    /// A listed backend that had joined has failed or gone.
    Failover,
}

impl Service {
    pub(super) fn loses_a_listed_member(&self, new: &WantedService) -> bool {
        let Some(plan) = self.selection.plan() else { return false };
        let serves = |backend: &WantedBackend| {
            matches!(backend.join_state(), Some(JoinState::Ready | JoinState::Leaving))
        };
        let mut serving =
            self.wanted.backends.iter().filter(|old| serves(old) && plan.listed.contains_key(&old.address));
        serving.any(|old| !new.backends.iter().any(|new| new.address == old.address && serves(new)))
    }

    /// Puts a selection off while more backends are about to be ready, unless visitors would lose by that. Returns
    /// whether it has.
    pub(super) fn gather_changes(&mut self, backends: ServiceBackends<'_>, now: Moment) -> bool {
        let until = match self.joins.change {
            Change::Ordinary => now + GATHERING,
            Change::Gathering { until } if now < until => until,
            Change::Gathering { .. } | Change::Failover => return false,
        };
        let is_coming = |each: ServiceBackend<'_>| match each.wanted.join_state() {
            Some(JoinState::Starting) => true,
            Some(JoinState::Ready) => each.status.state() == BackendState::Pending,
            _ => false,
        };
        let is_plan_good = || {
            let plan = self.selection.plan();
            plan.is_some_and(|plan| !plan.listed.is_empty() && !backends.has_dead_point_in(plan))
        };
        let may_wait = self.phase.is_publishing() && !self.must_rekey && !self.is_overwritten;
        if !self.has_joined_backend() || !may_wait || !backends.all().any(is_coming) || !is_plan_good() {
            return false;
        }
        self.joins.change = Change::Gathering { until };
        self.phase = Phase::Publishing { reselect_at: Some(until) };
        true
    }

    fn has_joined_backend(&self) -> bool {
        self.wanted.backends.iter().any(|backend| backend.joined().is_some())
    }

    /// Settings that say nothing do not make a service public before it is known how it was published.
    fn update_privacy(&mut self, cx: &mut Context) {
        let is_private = self.wanted.audience.clients().is_some();
        let is_known = is_private
            || self.wanted.publicity == Publicity::Declared
            || self.inheritance.state() != InheritedState::BeingFetched;
        if self.wanted.discover.is_some()
            && is_known
            && self.joins.privacy.replace(is_private) != Some(is_private)
        {
            self.report(ServiceEvent::Privacy { is_private }, cx);
        }
    }

    /// Reports whatever has changed of what the backends are to be told.
    pub fn update_standings(&mut self, backends: ServiceBackends<'_>, cx: &mut Context) {
        self.update_privacy(cx);
        if self.joins.standings.is_empty() && !self.has_joined_backend() {
            return;
        }
        let is_confirmed = self.is_plan_confirmed(cx.now);
        let mut earlier = std::mem::take(&mut self.joins.standings);
        for each in backends.all() {
            let address = each.wanted.address;
            let before = earlier.remove(&address).map_or(Standing::Pending, |(_, standing)| standing);
            let is_listed = self.selection.plan().is_some_and(|plan| plan.listed.contains_key(&address));
            let is_up = each.status.state_if_active() == BackendState::Up;
            let is_considered = is_listed || (!self.is_selection_outdated && self.phase.is_publishing());
            let standing = match (each.wanted.join_state(), before) {
                (Some(JoinState::Leaving), Standing::Released) => before,
                (Some(JoinState::Leaving), _) if is_confirmed && !is_listed => Standing::Released,
                (Some(JoinState::Ready), Standing::Accepted) => before,
                (Some(JoinState::Ready), _) if is_confirmed && is_up && is_considered => Standing::Accepted,
                _ => Standing::Pending,
            };
            if standing != before {
                self.report(ServiceEvent::Standing { backend: each.wanted.named(), standing }, cx);
            }
            if standing != Standing::Pending {
                self.joins.standings.insert(address, (each.wanted.named(), standing));
            }
        }
        for (backend, _) in earlier.into_values() {
            self.report(ServiceEvent::Standing { backend, standing: Standing::Pending }, cx);
        }
    }
}
