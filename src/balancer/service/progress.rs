//! How far what is wanted of a service has got on its way to the HSDirs, and what has yet to happen. `onionbraid wait`
//! waits for this.

use std::collections::BTreeSet;

use super::Service;
use crate::balancer::phase::InheritedState;
use crate::balancer::publication::Publication;
use crate::balancer::selection::{ServiceBackends, has_active_backend};
use crate::balancer::status::BackendState;
use crate::config::{Generation, WantedService};
use crate::crypto::{OnionAddress, RelayId};
use crate::descriptor::LIFETIME;
use crate::time::Now;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outstanding {
    pub hindrance: Option<Hindrance>,
    /// Those that are pending, or have not been up since they were added or undrained.
    pub backends: Vec<OnionAddress>,
    /// Those that clients ask, in either period, and that have not confirmed what is listed now.
    pub hsdirs: Vec<RelayId>,
    /// Those that have not confirmed it either, but are taken to be down. Nobody waits for them.
    pub down_hsdirs: Vec<RelayId>,
}

/// Why the descriptors that are wanted have not been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    /// The introduction points have yet to be selected, which mostly waits for backends.
    Selection,
    /// Points from before the start are still listed, and they may be those of any backend, a drained one too.
    InheritedPoints,
    /// There is no point to list, so the HSDirs keep the last descriptor until it runs out.
    NothingToList,
    /// A delegation has no key for the current period.
    NoSigningKey,
}

/// The backends that have been added or undrained while the daemon ran, and have not been up since. Whoever replaces
/// a backend must not hear "done" before its successor gets visitors.
#[derive(Default)]
pub(in crate::balancer) struct Joining(BTreeSet<OnionAddress>);

impl Joining {
    pub fn note_change(&mut self, old: Option<&WantedService>, new: &WantedService) {
        let were_active: BTreeSet<_> = old.into_iter().flat_map(active_backends).collect();
        let is_joining = |address: &OnionAddress| self.0.contains(address) || !were_active.contains(address);
        self.0 = active_backends(new).filter(is_joining).collect();
    }

    pub fn note_selection(&mut self, backends: ServiceBackends<'_>) {
        if !self.0.is_empty() {
            let not_up = backends.active().filter(|each| each.status.state() != BackendState::Up);
            self.0 =
                not_up.map(|each| each.wanted.address).filter(|address| self.0.contains(address)).collect();
        }
    }

    pub fn and_pending(&self, backends: ServiceBackends<'_>) -> Vec<OnionAddress> {
        let awaited = backends.active().filter(|each| {
            self.0.contains(&each.wanted.address) || each.status.state() == BackendState::Pending
        });
        awaited.map(|each| each.wanted.address).collect()
    }
}

fn active_backends(service: &WantedService) -> impl Iterator<Item = OnionAddress> {
    let active = service.backends.iter().filter(|backend| backend.is_active());
    active.map(|backend| backend.address)
}

/// `since` is the first generation that is not confirmed.
#[derive(Clone, Copy)]
pub(in crate::balancer) enum Rollout {
    AwaitsSelection { since: Generation },
    AwaitsHsDirs { since: Generation },
    Confirmed,
}

impl Rollout {
    /// The first generation whose changes to this service are not known to be on the network.
    pub fn unconfirmed_since(self) -> Option<Generation> {
        match self {
            Self::AwaitsSelection { since } | Self::AwaitsHsDirs { since } => Some(since),
            Self::Confirmed => None,
        }
    }

    pub fn note_change(&mut self, generation: Generation) {
        *self = Self::AwaitsSelection { since: self.unconfirmed_since().unwrap_or(generation) };
    }

    /// A selection has been made with no backend pending.
    pub fn note_selection(&mut self) {
        if let Self::AwaitsSelection { since } = *self {
            *self = Self::AwaitsHsDirs { since };
        }
    }
}

impl Service {
    pub(super) fn check_rollout(&mut self, now: Now) {
        if matches!(self.rollout, Rollout::AwaitsHsDirs { .. }) && self.is_selection_on_network(now) {
            self.rollout = Rollout::Confirmed;
        }
    }

    fn is_selection_on_network(&self, now: Now) -> bool {
        if self.is_wanted_to_run_out() {
            return !self.has_points_on_hsdirs(now);
        }
        self.is_confirmed_everywhere(now)
    }

    pub(super) fn is_confirmed_everywhere(&self, now: Now) -> bool {
        // A delegation that ends with the current period has no key for the next.
        let mut signed = self.publications.iter().filter(|publication| publication.can_sign());
        self.current_publication().is_some_and(Publication::can_sign)
            && signed.all(|publication| publication.is_confirmed_for_clients(now))
    }

    fn is_wanted_to_run_out(&self) -> bool {
        !self.is_to_be_empty() && !self.must_replace && !has_active_backend(&self.wanted)
    }

    fn has_points_on_hsdirs(&self, now: Now) -> bool {
        self.publications.iter().any(|publication| publication.is_stored_for_clients(now))
    }

    /// One that an earlier run has uploaded counts too.
    fn may_have_descriptor_on_hsdirs(&self, now: Now) -> bool {
        let mut held = self.publications.iter().flat_map(|publication| publication.held_for_clients(now));
        now.since(self.taken_on) < LIFETIME || held.next().is_some()
    }

    pub fn outstanding(&self, backends: ServiceBackends<'_>, now: Now) -> Outstanding {
        let mut outstanding = Outstanding::default();
        if self.is_wanted_to_run_out() {
            outstanding.hindrance =
                self.may_have_descriptor_on_hsdirs(now).then_some(Hindrance::NothingToList);
            return outstanding;
        }
        if !self.is_to_be_empty() {
            outstanding.backends = self.joining.and_pending(backends);
        }
        outstanding.hindrance = self.hindrance();
        if outstanding.hindrance.is_none() {
            for publication in self.publications.iter().filter(|publication| publication.can_sign()) {
                publication.add_unconfirmed(&mut outstanding, now);
            }
        }
        outstanding
    }

    /// Clients get the plan in force from any HSDir that is up, though another may be about to follow it.
    pub(super) fn is_plan_confirmed(&self, now: Now) -> bool {
        let carries_points = self.inheritance.state() == InheritedState::HasPointsToCarry;
        let is_published =
            self.current_publication().is_some_and(|current| current.snapshot(now).confirmed > 0);
        if carries_points || self.selection.plan().is_none() || !is_published {
            return false;
        }
        let mut outstanding = Outstanding::default();
        for publication in self.publications.iter().filter(|publication| publication.can_sign()) {
            publication.add_unconfirmed(&mut outstanding, now);
        }
        outstanding.hsdirs.is_empty()
    }

    fn hindrance(&self) -> Option<Hindrance> {
        let carries_points = self.inheritance.state() == InheritedState::HasPointsToCarry;
        let knows_hsdirs = self.network.as_ref().is_some_and(|network| !network.current_ring().is_empty());
        if self.is_selection_outdated || !self.phase.is_publishing() || !knows_hsdirs {
            Some(Hindrance::Selection)
        } else if carries_points {
            Some(Hindrance::InheritedPoints)
        } else if self.selection.plan().is_none() {
            Some(Hindrance::NothingToList)
        } else if !self.current_publication().is_some_and(Publication::can_sign) {
            Some(Hindrance::NoSigningKey)
        } else {
            None
        }
    }
}
