//! How far what is wanted of a service has got on its way to the HSDirs.

use super::Service;
use crate::balancer::outstanding::{Hindrance, Outstanding};
use crate::balancer::phase::InheritedState;
use crate::balancer::publication::Publication;
use crate::balancer::rollout::Rollout;
use crate::balancer::selection::{ServiceBackends, has_active_backend};
use crate::descriptor::LIFETIME;
use crate::time::Now;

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
