//! One period's descriptors of one service, on their way to each HSDir.
//!
//! Distinct pages must share one revision, since a client discards a lower one than it has seen. So whenever one
//! HSDir confirms a higher revision than the rest hold, the rest are brought level.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::delivery::{Delivery, Errand, Holding, Progress};
use super::plan::Plan;
use super::{Context, Order, PeriodSnapshot, Reason, ServiceNotice, UploadFailure};
use crate::config::WantedService;
use crate::crypto::{BlindedId, OnionAddress, RelayId, RevisionCounter, TimePeriod};
use crate::descriptor::{DescriptorSigner, Listing};
use crate::directory::{Ring, Slot};
use crate::time::{Backoff, Jitter, Moment, Now, UnixTime};

pub(super) struct Publication {
    slot: Slot,
    blinded: BlindedId,
    /// `None` if a delegation does not cover the period.
    pub signer: Option<Arc<DescriptorSigner>>,
    counter: RevisionCounter,
    /// The highest that we have signed or seen.
    last_revision: u64,
    last_attempt: Option<UnixTime>,
    deliveries: Vec<Delivery>,
    /// `None` while there is nothing to publish.
    round: Option<Round>,
}

/// One plan on its way to every HSDir.
struct Round {
    plan: Arc<Plan>,
    /// That of its latest upload.
    revision: u64,
    started: Now,
    renew_after: Duration,
    reason: Reason,
    announcement: Announcement,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Announcement {
    NothingConfirmed,
    /// Waiting a little for the remaining HSDirs.
    DueAt(Moment),
    Made,
}

pub(super) enum Request {
    Upload(Order, Box<Flight>),
    /// Fetch the service's own descriptor.
    Look(RelayId),
}

/// An upload that has been handed to tor.
pub(super) struct Flight {
    pub tag: OnionAddress,
    pub service: OnionAddress,
    pub period: TimePeriod,
    pub content: Holding,
    /// The HSDirs that have not answered.
    pub waiting: Vec<RelayId>,
    shared: bool,
    jitter: Jitter,
}

impl Publication {
    pub fn new(settings: &WantedService, slot: Slot, cx: &mut Context) -> Self {
        let signer = signer(settings, slot.period, cx);
        Self {
            slot,
            blinded: signer
                .as_ref()
                .map_or_else(|| settings.key.address().blind(slot.period), |signer| *signer.blinded()),
            signer,
            counter: settings.key.revision_counter(),
            last_revision: 0,
            last_attempt: None,
            deliveries: Vec::new(),
            round: None,
        }
    }

    pub fn period(&self) -> TimePeriod {
        self.slot.period
    }

    /// After a change of the key file or the audience. The same key in the other format counts differently.
    pub fn rekey(&mut self, settings: &WantedService, cx: &mut Context) {
        (self.signer, self.counter) =
            (signer(settings, self.slot.period, cx), settings.key.revision_counter());
    }

    /// Keeps what is known of the HSDirs that stay responsible, and makes uploads due for the new ones.
    pub fn follow(&mut self, ring: &Ring, cx: &mut Context) {
        self.slot = ring.slot;
        let (store, fetch) = (ring.store_set(&self.blinded), ring.fetch_set(&self.blinded));
        let progress = self.first_progress(cx.now.moment);
        let (mut old, mut spares, mut moved) = (std::mem::take(&mut self.deliveries), 0.., false);
        self.deliveries.reserve_exact(store.len());
        for hsdir in store {
            let known =
                old.iter().position(|delivery| delivery.hsdir == hsdir).map(|index| old.swap_remove(index));
            let in_walk = fetch.iter().position(|asked| *asked == hsdir);
            // A spare stands in, for clients with another consensus, for a relay of its own replica.
            let place = in_walk.or_else(|| spares.next().map(|spare| spare * fetch.len() / 2)).unwrap_or(0);
            moved |= known.as_ref().is_some_and(|known| known.place != place);
            let mut delivery = known.unwrap_or_else(|| Delivery::new(hsdir, progress));
            (delivery.place, delivery.asked_by_clients) = (place, in_walk.is_some());
            self.deliveries.push(delivery);
        }
        if let Some(round) = self.round.take_if(|round| moved && round.plan.is_distinct()) {
            self.publish(Some(round.plan), Reason::Renewal, cx);
        }
    }

    /// Starts a round to every HSDir, or with `None` stops uploading.
    pub fn publish(&mut self, plan: Option<Arc<Plan>>, reason: Reason, cx: &mut Context) {
        // tor's own rhythm, well inside the descriptor's lifetime.
        let renew_after = Duration::from_secs(cx.rng.random_range(60 * 60..=120 * 60));
        self.round = plan.zip(self.signer.as_ref()).map(|(plan, signer)| {
            signer.keep_only(plan.points());
            Round {
                plan,
                revision: 0,
                started: cx.now,
                renew_after,
                reason,
                announcement: Announcement::NothingConfirmed,
            }
        });
        let progress = self.first_progress(cx.now.moment);
        self.deliveries.iter_mut().for_each(|delivery| delivery.progress = progress);
    }

    fn first_progress(&self, now: Moment) -> Progress {
        if self.round.is_some() { Progress::Due(Errand::Upload, now) } else { Progress::Idle }
    }

    /// The answers to open requests will never come.
    pub fn forget_flights(&mut self, now: Moment) {
        for delivery in self.deliveries.iter_mut().filter(|delivery| delivery.progress != Progress::Idle) {
            delivery.progress = Progress::Due(Errand::Upload, now);
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        let round = self.round.as_ref()?;
        let announce = match round.announcement {
            Announcement::DueAt(at) => Some(at),
            _ => None,
        };
        let due = self.deliveries.iter().filter_map(Delivery::deadline);
        due.chain(announce).chain([round.started.moment + round.renew_after]).min()
    }

    pub fn wake(&mut self, cx: &mut Context) -> Option<ServiceNotice> {
        let now = cx.now.moment;
        // If the clock was behind for a while, an upload can count as older than its round.
        let delivered = self.deliveries.iter().filter(|delivery| delivery.progress == Progress::Idle);
        let sent = delivered.filter_map(|delivery| Some(delivery.holds.as_ref()?.sent));
        let is_due =
            |round: &mut Round| sent.chain([round.started]).any(|at| cx.now.since(at) >= round.renew_after);
        if let Some(round) = self.round.take_if(is_due) {
            self.publish(Some(round.plan), Reason::Renewal, cx);
        }
        self.deliveries.iter_mut().for_each(|delivery| delivery.wake(now));
        let round = self
            .round
            .as_mut()
            .filter(|round| matches!(round.announcement, Announcement::DueAt(at) if at <= now))?;
        round.announcement = Announcement::Made;
        let (reason, plan) = (round.reason, round.plan.clone());
        Some(ServiceNotice::Published {
            period: self.slot.period.number,
            reason,
            confirmed: self.confirmed(cx.now),
            hsdirs: self.deliveries.len(),
            points: plan.listed.values().map(|allotment| allotment.points).sum(),
            backends: plan.listed.len(),
            descriptors: plan.descriptors.len(),
        })
    }

    pub fn has_queued(&self) -> bool {
        self.deliveries.iter().any(|delivery| matches!(delivery.progress, Progress::Queued(_)))
    }

    pub fn looks_in_flight(&self) -> usize {
        self.deliveries
            .iter()
            .filter(|delivery| matches!(delivery.progress, Progress::Looking { .. }))
            .count()
    }

    /// The next request for the queued HSDirs.
    pub fn request(&mut self, settings: &WantedService, cx: &mut Context) -> Option<Request> {
        for delivery in &mut self.deliveries {
            if let Progress::Queued(Errand::Look { retry }) = delivery.progress {
                delivery.progress = Progress::Looking { until: cx.now.moment + LOOK_TIMEOUT, retry };
                return Some(Request::Look(delivery.hsdir));
            }
        }
        let is_queued = |delivery: &Delivery| delivery.progress == Progress::Queued(Errand::Upload);
        let first = self.deliveries.iter().position(is_queued)?;
        if !self.signer.as_ref().is_some_and(|signer| signer.is_good_at(cx.now.wall)) {
            self.signer = signer(settings, self.slot.period, cx);
        }
        let Some((round, signer)) = self.round.as_mut().zip(self.signer.clone()) else {
            self.publish(None, Reason::Renewal, cx);
            return None;
        };

        // tor leaks a copy of the descriptor with each command, so name as many HSDirs as possible in one.
        let (page, alone) =
            (round.plan.descriptor_for(self.deliveries[first].place).clone(), self.deliveries[first].alone);
        let same_page = |delivery: &Delivery| Arc::ptr_eq(round.plan.descriptor_for(delivery.place), &page);
        let together = self
            .deliveries
            .iter_mut()
            .filter(|delivery| is_queued(delivery) && same_page(delivery) && delivery.alone == alone);
        let mut chosen: Vec<_> = together.take(if alone { 1 } else { usize::MAX }).collect();

        // With one page a retry gets a new revision, since an HSDir whose confirmation was lost refuses the same.
        if !round.plan.is_distinct() || chosen.iter().any(|delivery| delivery.refuses >= round.revision) {
            // The clock's counter stands still within a second, and goes back if the clock does.
            let by_clock = self.counter.at(cx.now.wall.since(self.slot.counter_origin).as_secs());
            // Replicas that have refused each other must not tie again.
            let contested = chosen.iter().any(|delivery| delivery.failures > 0);
            let lead = if contested { cx.rng.random_range(0..1024) } else { 0 };
            self.last_revision = by_clock.max(self.last_revision.saturating_add(1)).saturating_add(lead);
            round.revision = self.last_revision;
        }
        let tag = OnionAddress::throwaway(&mut cx.rng);
        chosen.iter_mut().for_each(|delivery| delivery.progress = Progress::InFlight(tag));
        let hsdirs: Vec<_> = chosen.iter().map(|delivery| delivery.hsdir).collect();
        self.last_attempt = Some(cx.now.wall);
        let flight = Flight {
            tag,
            service: settings.key.address(),
            period: self.slot.period,
            content: Holding {
                page: page.clone(),
                audience: signer.audience().clone(),
                revision: round.revision,
                sent: cx.now,
            },
            waiting: hsdirs.clone(),
            shared: hsdirs.len() > 1,
            jitter: Jitter::draw(&mut cx.rng),
        };
        let seed = cx.rng.random::<[u8; 32]>().into();
        Some(Request::Upload(
            Order { tag, hsdirs, signer, page, revision: round.revision, seed },
            flight.into(),
        ))
    }

    /// `can_look` says whether this is the period that tor can fetch.
    pub fn settle(
        &mut self,
        flight: &Flight,
        hsdir: RelayId,
        result: Result<(), UploadFailure>,
        can_look: bool,
        now: Moment,
    ) -> Option<ServiceNotice> {
        let index = self.deliveries.iter().position(|delivery| delivery.hsdir == hsdir)?;
        let (delivery, content) = (&mut self.deliveries[index], &flight.content);
        if matches!(result, Ok(()) | Err(UploadFailure::Rejected)) {
            delivery.refuses = delivery.refuses.max(content.revision);
        }
        if result.is_ok() && delivery.holds.as_ref().is_none_or(|held| held.revision <= content.revision) {
            delivery.holds = Some(content.clone());
        }
        // A newer round may have taken over.
        if delivery.progress != Progress::InFlight(flight.tag) {
            return None;
        }
        match result {
            Ok(()) => self.count_as_delivered(index, now),
            // One unknown relay sinks a whole command, and the others must not wait for it.
            Err(UploadFailure::UnknownRelay) if flight.shared => {
                (delivery.progress, delivery.alone) = (Progress::Due(Errand::Upload, now), true);
            }
            Err(failure) => {
                delivery.failures += 1;
                // Counted from the sending, so that HSDirs which failed together share one command again.
                let retry = content.sent.moment + RETRY.after(delivery.failures, flight.jitter);
                delivery.progress = match failure == UploadFailure::Rejected && can_look {
                    true => Progress::Due(Errand::Look { retry }, now),
                    false => Progress::Due(Errand::Upload, retry),
                };
                let notice =
                    ServiceNotice::UploadsFailing { period: self.slot.period.number, hsdir, failure };
                return (delivery.failures == FAILURES_TO_WARN).then_some(notice);
            }
        }
        None
    }

    pub fn is_looking_at(&self, hsdir: RelayId) -> bool {
        self.deliveries
            .iter()
            .any(|delivery| delivery.hsdir == hsdir && matches!(delivery.progress, Progress::Looking { .. }))
    }

    /// What an HSDir that refused an upload holds, as [`DescriptorSigner::read_back`] gives it. Returns whether
    /// that counts as a confirmation.
    pub fn looked(&mut self, hsdir: RelayId, found: Option<&(u64, Option<Listing>)>, now: Now) -> bool {
        let index = self.deliveries.iter().position(|delivery| delivery.hsdir == hsdir);
        let (Some(index), Some(round), Some(signer)) = (index, &mut self.round, &self.signer) else {
            return false;
        };
        let delivery = &mut self.deliveries[index];
        let Progress::Looking { retry, .. } = delivery.progress else { return false };
        let Some((revision, listing)) = found.filter(|(revision, _)| *revision >= delivery.refuses) else {
            delivery.progress = Progress::Due(Errand::Upload, retry);
            return false;
        };
        (delivery.refuses, self.last_revision) = (*revision, self.last_revision.max(*revision));
        let page = round.plan.descriptor_for(delivery.place).clone();
        if !listing.as_ref().is_some_and(|listing| page.matches(listing)) {
            delivery.contest(now.moment);
            return false;
        }
        round.revision = round.revision.max(*revision);
        delivery.holds =
            Some(Holding { page, audience: signer.audience().clone(), revision: *revision, sent: now });
        self.count_as_delivered(index, now.moment);
        true
    }

    fn count_as_delivered(&mut self, index: usize, now: Moment) {
        let delivery = &mut self.deliveries[index];
        (delivery.progress, delivery.failures, delivery.alone) = (Progress::Idle, 0, false);
        let Some(round) = &mut self.round else { return };
        let revision = |delivery: &Delivery| delivery.holds.as_ref().map(|held| held.revision);
        if round.plan.is_distinct() {
            let highest = self.deliveries.iter().filter_map(revision).max();
            let behind = self
                .deliveries
                .iter_mut()
                .filter(|other| other.progress == Progress::Idle && revision(other) < highest);
            behind.for_each(|other| other.contest(now));
        }
        let all_done = self.deliveries.iter().all(|delivery| delivery.progress == Progress::Idle);
        round.announcement = match round.announcement {
            Announcement::NothingConfirmed | Announcement::DueAt(_) if all_done => Announcement::DueAt(now),
            Announcement::NothingConfirmed => Announcement::DueAt(now + STRAGGLERS),
            other => other,
        };
    }

    /// The HSDirs that clients ask and that have nothing under way, each with the revision that it confirmed.
    pub fn settled(&self) -> impl Iterator<Item = (RelayId, u64)> {
        let idle = self
            .deliveries
            .iter()
            .filter(|delivery| delivery.asked_by_clients && delivery.progress == Progress::Idle);
        idle.filter(|_| self.round.is_some())
            .filter_map(|delivery| Some((delivery.hsdir, delivery.holds.as_ref()?.revision)))
    }

    /// Another publisher has got this far.
    pub fn note_revision(&mut self, revision: u64) {
        self.last_revision = self.last_revision.max(revision);
    }

    pub fn snapshot(&self, now: Now) -> PeriodSnapshot {
        let findable = |delivery: &Delivery| delivery.asked_by_clients && delivery.holding(now).is_some();
        PeriodSnapshot {
            period: self.slot.period.number,
            hsdirs: self.deliveries.len(),
            confirmed: self.confirmed(now),
            findable: self.round.is_some() && self.deliveries.iter().any(findable),
            last_attempt: self.last_attempt,
        }
    }

    /// How many HSDirs hold what we list now.
    fn confirmed(&self, now: Now) -> usize {
        let Some((round, signer)) = self.round.as_ref().zip(self.signer.as_ref()) else { return 0 };
        let is_current = |delivery: &&Delivery| {
            let holding = delivery.holding(now);
            holding.is_some_and(|held| {
                held.page == *round.plan.descriptor_for(delivery.place) && held.audience == *signer.audience()
            })
        };
        self.deliveries.iter().filter(is_current).count()
    }
}

fn signer(settings: &WantedService, period: TimePeriod, cx: &mut Context) -> Option<Arc<DescriptorSigner>> {
    let key = settings.key.for_period(period, cx.now.wall, &mut cx.rng)?;
    Some(Arc::new(DescriptorSigner::new(
        &settings.key.address(),
        key,
        settings.audience.clone(),
        cx.now.wall,
    )))
}

pub(super) const LOOK_TIMEOUT: Duration = Duration::from_secs(20);
const STRAGGLERS: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_mins(5) };
const FAILURES_TO_WARN: u32 = 3;
