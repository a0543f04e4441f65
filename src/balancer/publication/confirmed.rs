//! What the HSDirs of a publication are known to hold.

use super::Publication;
use crate::balancer::event::UploadReason;
use crate::balancer::hsdir::HsDir;
use crate::balancer::service::Outstanding;
use crate::balancer::snapshot::PeriodSnapshot;
use crate::descriptor::Listing;
use crate::time::Now;

impl Publication {
    fn has_confirmed_plan(&self, hsdir: &HsDir, now: Now) -> bool {
        let (Some(round), Some(signer), Some(stored)) = (&self.round, &self.signer, hsdir.unexpired(now))
        else {
            return false;
        };
        stored.content == *round.plan.descriptor_for(hsdir.place) && stored.audience == *signer.audience()
    }

    /// How many HSDirs hold what we list now.
    pub(super) fn confirmed(&self, now: Now) -> usize {
        self.hsdirs.iter().filter(|hsdir| self.has_confirmed_plan(hsdir, now)).count()
    }

    fn asked_by_clients(&self) -> impl Iterator<Item = &HsDir> {
        self.hsdirs.iter().filter(|hsdir| hsdir.is_asked_by_clients)
    }

    /// Whichever HSDir a client asks, it gets what we list now.
    pub fn is_confirmed_for_clients(&self, now: Now) -> bool {
        !self.hsdirs.is_empty() && self.asked_by_clients().all(|hsdir| self.has_confirmed_plan(hsdir, now))
    }

    /// Those that seem down count as such only once most have confirmed, since the fault may be on our side.
    pub fn add_unconfirmed(&self, outstanding: &mut Outstanding, now: Now) {
        // If a change is taken back, an HSDir may have stored it without our having heard so.
        let is_renewal = self.round.as_ref().is_some_and(|round| round.reason == UploadReason::Renewal);
        let is_confirmed =
            |hsdir: &HsDir| self.has_confirmed_plan(hsdir, now) && (hsdir.is_idle() || is_renewal);
        let unconfirmed = || self.asked_by_clients().filter(|hsdir| !is_confirmed(hsdir));
        let have_most_confirmed = 2 * unconfirmed().count() < self.asked_by_clients().count();
        for hsdir in unconfirmed() {
            let is_down = hsdir.seems_down() && have_most_confirmed;
            let list = if is_down { &mut outstanding.down_hsdirs } else { &mut outstanding.hsdirs };
            if !list.contains(&hsdir.id) {
                list.push(hsdir.id);
            }
        }
    }

    /// Some HSDir that clients ask holds an unexpired descriptor of ours with points, if perhaps not the latest.
    pub fn is_stored_for_clients(&self, now: Now) -> bool {
        self.held_for_clients(now).any(|listing| !listing.points.is_empty())
    }

    /// What each HSDir that clients ask has confirmed, unless that has run out.
    pub fn held_for_clients(&self, now: Now) -> impl Iterator<Item = &Listing> {
        self.asked_by_clients().filter_map(move |hsdir| Some(&hsdir.unexpired(now)?.content.listing))
    }

    pub fn snapshot(&self, now: Now) -> PeriodSnapshot {
        PeriodSnapshot {
            period: self.slot.period.number,
            hsdirs: self.hsdirs.len(),
            confirmed: self.confirmed(now),
            findable: self.round.is_some() && self.is_stored_for_clients(now),
            last_attempt: self.last_attempt,
        }
    }
}
