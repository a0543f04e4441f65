//! One time period's descriptors of one service, on their way to each responsible HSDir.
//!
//! Distinct descriptors must share one revision, since a client discards a lower one than it has seen. So whenever
//! one HSDir confirms a higher revision than the rest hold, the rest are brought level.

mod confirmed;
mod sending;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::balancer::context::Context;
use crate::balancer::event::{ServiceEvent, UploadReason};
use crate::balancer::failure::UploadFailure;
use crate::balancer::hsdir::{FAILURES_TO_WARN, HsDir, UploadState};
use crate::balancer::pace::UPLOAD_RETRY;
use crate::balancer::plan::Plan;
use crate::balancer::requests::Priority;
use crate::balancer::requests::{SentDescriptor, UploadAttempt};
use crate::balancer::revisions::Revisions;
use crate::balancer::round::UploadRound;
use crate::config::WantedService;
use crate::crypto::{BlindedId, RelayId, TimePeriod};
use crate::descriptor::{DescriptorSigner, ServedDescriptor};
use crate::directory::{Ring, Slot};
use crate::time::{Moment, Now, UnixTime};

/// The points' certificates would be much of a service's memory, and save work only for a change within the same hour.
const MOST_SERVICES_TO_KEEP_CERTIFICATES: usize = 50;

pub(super) struct Publication {
    slot: Slot,
    pub blinded: BlindedId,
    /// Clients with our consensus ask for this period.
    pub is_current: bool,
    /// `None` if a delegation does not cover the period.
    signer: Option<Arc<DescriptorSigner>>,
    revisions: Revisions,
    last_attempt: Option<UnixTime>,
    /// When an HSDir that clients ask last showed that it holds what we list.
    pub last_sighting: Option<Moment>,
    /// When an HSDir that had kept failing last confirmed. Up to then the fault may have been on our side.
    last_recovery: Option<Moment>,
    hsdirs: Vec<HsDir>,
    /// `None` while there is nothing to publish.
    round: Option<UploadRound>,
}

impl Publication {
    pub fn new(service: &WantedService, slot: Slot, cx: &mut Context) -> Self {
        let signer = new_signer(service, slot.period, cx).map(Arc::new);
        let blinded = match &signer {
            Some(signer) => *signer.blinded(),
            None => service.key.address().blind(slot.period),
        };
        Self {
            slot,
            blinded,
            is_current: false,
            signer,
            revisions: Revisions::new(service.key.counter_of_kind(service.counter_kind, slot.period)),
            last_attempt: None,
            last_sighting: None,
            last_recovery: None,
            hsdirs: Vec::new(),
            round: None,
        }
    }

    pub fn period(&self) -> TimePeriod {
        self.slot.period
    }

    pub fn can_sign(&self) -> bool {
        self.signer.is_some()
    }

    /// After a change of the key file, the audience or the kind of counter. The same key in the other format counts differently.
    pub fn rekey(&mut self, service: &WantedService, cx: &mut Context) {
        self.signer = new_signer(service, self.slot.period, cx).map(Arc::new);
        self.revisions.counter = service.key.counter_of_kind(service.counter_kind, self.slot.period);
    }

    /// Keeps what is known of the HSDirs that stay responsible, and makes uploads due for the new ones.
    pub fn follow_ring(&mut self, ring: &Ring, cx: &mut Context) {
        self.slot = ring.slot;
        let store_set = ring.store_set(&self.blinded);
        let fetch_set = ring.fetch_set(&self.blinded);
        let mut previous = std::mem::replace(&mut self.hsdirs, Vec::with_capacity(store_set.len()));
        let mut spares = 0;
        let mut has_any_moved = false;
        for id in store_set {
            let place_in_fetch_set = fetch_set.iter().position(|asked| *asked == id);
            let place = place_in_fetch_set.unwrap_or_else(|| {
                // A spare stands in, for clients with another consensus, for an HSDir of its own replica.
                let first_of_replica = spares * fetch_set.len() / 2;
                spares += 1;
                first_of_replica
            });
            let mut hsdir = match previous.iter().position(|hsdir| hsdir.id == id) {
                Some(index) => {
                    has_any_moved |= previous[index].place != place;
                    previous.swap_remove(index)
                }
                None => HsDir::new(id, self.first_state(cx.now.moment)),
            };
            hsdir.place = place;
            hsdir.is_asked_by_clients = place_in_fetch_set.is_some();
            self.hsdirs.push(hsdir);
        }
        if has_any_moved && self.round.as_ref().is_some_and(|round| round.plan.is_distinct()) {
            self.renew(Priority::Change, cx);
        }
    }

    /// Starts a round of uploads to every HSDir, or with `None` stops uploading.
    pub fn publish(
        &mut self,
        plan: Option<Arc<Plan>>,
        reason: UploadReason,
        priority: Priority,
        cx: &mut Context,
    ) {
        self.round = None;
        if let (Some(plan), Some(signer)) = (plan, &self.signer) {
            signer.keep_only(plan.points());
            self.round = Some(UploadRound::start(plan, reason, cx));
        }
        let state = self.first_state(cx.now.moment);
        for hsdir in &mut self.hsdirs {
            // What it was still waiting for is part of this round.
            hsdir.priority = if hsdir.is_idle() { priority } else { hsdir.priority.min(priority) };
            hsdir.state = state;
            hsdir.last_failure = None;
        }
    }

    fn renew(&mut self, priority: Priority, cx: &mut Context) {
        let plan = self.round.take().map(|round| round.plan);
        self.publish(plan, UploadReason::Renewal, priority, cx);
    }

    fn first_state(&self, now: Moment) -> UploadState {
        if self.round.is_some() { UploadState::UploadDue(now) } else { UploadState::Idle }
    }

    /// The answers to open requests will never come.
    pub fn forget_open_requests(&mut self, now: Moment) {
        for hsdir in self.hsdirs.iter_mut().filter(|hsdir| !hsdir.is_idle()) {
            hsdir.state = UploadState::UploadDue(now);
        }
    }

    pub fn next_wake_at(&self) -> Option<Moment> {
        self.round.as_ref().map(UploadRound::next_wake_at)
    }

    /// Starts a renewal that is due, and returns a report that is.
    pub fn wake(&mut self, cx: &mut Context) -> Option<ServiceEvent> {
        if self.is_due_for_renewal(cx.now) {
            self.renew(Priority::Routine, cx);
        }
        let round = self.round.as_mut()?;
        if !round.take_due_report(cx.now.moment) {
            return None;
        }
        if cx.services > MOST_SERVICES_TO_KEEP_CERTIFICATES
            && let Some(signer) = &self.signer
        {
            signer.keep_only([]);
        }
        let reason = round.reason;
        let plan = round.plan.clone();
        Some(ServiceEvent::Published {
            period: self.slot.period.number,
            reason,
            confirmed: self.confirmed(cx.now),
            hsdirs: self.hsdirs.len(),
            points: plan.points().map(|point| point.auth_key).collect::<BTreeSet<_>>().len(),
            backends: plan.listed.len(),
            descriptors: plan.descriptors.len(),
        })
    }

    fn is_due_for_renewal(&self, now: Now) -> bool {
        let Some(round) = &self.round else { return false };
        // If the clock was behind for a while, an upload can count as older than its round.
        let idle = self.hsdirs.iter().filter(|hsdir| hsdir.is_idle());
        let mut delivered = idle.filter_map(|hsdir| hsdir.stored.as_ref());
        round.is_old(round.started, now) || delivered.any(|stored| round.is_old(stored.sent, now))
    }

    /// `current` is the period of tor's consensus, the only one that `HSFETCH` can ask about.
    pub fn upload_ended(
        &mut self,
        attempt: &UploadAttempt,
        id: RelayId,
        result: Result<(), UploadFailure>,
        current: Option<TimePeriod>,
        now: Moment,
    ) -> Option<ServiceEvent> {
        let index = self.index_of(id)?;
        let hsdir = &mut self.hsdirs[index];
        if matches!(result, Ok(()) | Err(UploadFailure::Rejected)) {
            hsdir.note_answered(attempt.descriptor.revision);
        }
        if result.is_ok() {
            hsdir.note_confirmed(&attempt.descriptor);
        }
        let is_superseded = hsdir.state != UploadState::Uploading { tag: attempt.tag };
        if is_superseded {
            return None;
        }
        let Err(failure) = result else {
            self.count_as_confirmed(index, now);
            return None;
        };
        // One unknown relay sinks a whole command, and the others must not wait for it.
        if failure == UploadFailure::UnknownRelay && attempt.hsdirs_named > 1 {
            hsdir.state = UploadState::UploadDue(now);
            hsdir.needs_own_command = true;
            return None;
        }
        hsdir.failures += 1;
        let predates_recovery = Some(attempt.descriptor.sent.moment) <= self.last_recovery;
        hsdir.last_failure = (!predates_recovery).then_some(failure);
        // Counted from the sending, so that HSDirs which failed together share one command again.
        let retry = attempt.descriptor.sent.moment + UPLOAD_RETRY.after(hsdir.failures, attempt.retry_jitter);
        hsdir.state = if failure == UploadFailure::Rejected && current == Some(self.slot.period) {
            UploadState::FetchDue { since: now, retry }
        } else {
            UploadState::UploadDue(retry.max(now))
        };
        let period = self.slot.period.number;
        (hsdir.failures == FAILURES_TO_WARN).then_some(ServiceEvent::UploadsFailing {
            period,
            hsdir: id,
            failure,
        })
    }

    /// Verifies what an HSDir has served for this service. `None` if it does not verify, or we have no key for the period.
    pub fn read_served(&self, id: RelayId, text: &[u8], now: UnixTime) -> Option<ServedDescriptor> {
        self.signer.as_ref()?.read_back(text, self.audited_revision(id), now).ok()
    }

    /// Takes what an HSDir holds that has rejected an upload. Returns whether that counts as a confirmation, which
    /// it does if a replica or an earlier run of ours has put the same points there.
    pub fn explain_rejection(&mut self, id: RelayId, served: Option<ServedDescriptor>, now: Now) -> bool {
        let (Some(index), Some(round), Some(signer)) = (self.index_of(id), &mut self.round, &self.signer)
        else {
            return false;
        };
        let hsdir = &mut self.hsdirs[index];
        let UploadState::Fetching { retry } = hsdir.state else { return false };
        let Some(served) = served.filter(|served| served.revision >= hsdir.rejects_up_to) else {
            hsdir.state = UploadState::UploadDue(retry.max(now.moment));
            return false;
        };
        let revision = served.revision;
        hsdir.rejects_up_to = revision;
        self.revisions.note(revision);
        let content = round.plan.descriptor_for(hsdir.place).clone();
        if !served.listing.is_some_and(|listing| content.matches(&listing)) {
            hsdir.overwrite(now.moment);
            return false;
        }
        round.revision = round.revision.max(revision);
        hsdir.stored = Some(Arc::new(SentDescriptor {
            content,
            audience: signer.audience().clone(),
            revision,
            sent: now,
        }));
        self.count_as_confirmed(index, now.moment);
        true
    }

    fn count_as_confirmed(&mut self, index: usize, now: Moment) {
        if self.hsdirs[index].failures >= FAILURES_TO_WARN {
            self.last_recovery = Some(now);
            self.hsdirs.iter_mut().for_each(|hsdir| hsdir.last_failure = None);
        }
        let hsdir = &mut self.hsdirs[index];
        hsdir.state = UploadState::Idle;
        hsdir.failures = 0;
        hsdir.needs_own_command = false;
        if hsdir.is_asked_by_clients {
            self.last_sighting = Some(now);
        }
        let Some(round) = &mut self.round else { return };
        if round.plan.is_distinct() {
            let highest = self.hsdirs.iter().filter_map(HsDir::stored_revision).max();
            for other in &mut self.hsdirs {
                if other.is_idle() && other.stored_revision() < highest {
                    other.overwrite(now);
                }
            }
        }
        if self.hsdirs.iter().all(HsDir::is_idle) {
            round.all_have_confirmed(now);
        } else {
            round.some_have_confirmed(now);
        }
    }

    /// The HSDirs that clients ask, that have confirmed this round's upload and have nothing under way.
    pub fn auditable(&self) -> Vec<RelayId> {
        self.hsdirs.iter().map(|hsdir| hsdir.id).filter(|id| self.audited_revision(*id).is_some()).collect()
    }

    /// The revision that an audit should find there. `None` if the HSDir is not [auditable](Self::auditable).
    pub fn audited_revision(&self, id: RelayId) -> Option<u64> {
        let hsdir = &self.hsdirs[self.index_of(id)?];
        let is_auditable = self.round.is_some() && hsdir.is_asked_by_clients && hsdir.is_idle();
        hsdir.stored_revision().filter(|_| is_auditable)
    }

    /// An audit has shown that it no longer holds what it confirmed.
    pub fn forget_confirmation(&mut self, id: RelayId) {
        if let Some(index) = self.index_of(id) {
            self.hsdirs[index].stored = None;
        }
    }

    /// Whether it is restricted, and later than any that we have signed or seen.
    pub fn is_newly_restricted(&self, served: &ServedDescriptor) -> bool {
        served.is_restricted && served.revision > self.revisions.highest()
    }

    /// Another publisher has got this far.
    pub fn note_revision(&mut self, revision: u64) {
        self.revisions.note(revision);
    }

    fn index_of(&self, id: RelayId) -> Option<usize> {
        self.hsdirs.iter().position(|hsdir| hsdir.id == id)
    }
}

fn new_signer(service: &WantedService, period: TimePeriod, cx: &mut Context) -> Option<DescriptorSigner> {
    let key = service.key.for_period(period, cx.now.wall, &mut cx.rng)?;
    Some(DescriptorSigner::new(&service.key.address(), key, service.audience.clone(), cx.now.wall))
}
