//! Which requests a publication wants to send, and what it sends on its turn.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::{Publication, new_signer};
use crate::balancer::context::Context;
use crate::balancer::event::UploadReason;
use crate::balancer::failure::UploadFailure;
use crate::balancer::hsdir::{HsDir, UploadState};
use crate::balancer::plan::Plan;
use crate::balancer::protocol::{UnsignedUpload, UploadPurpose};
use crate::balancer::requests::{Demand, Fetch, FetchPurpose, Priority};
use crate::balancer::requests::{SentDescriptor, UploadAttempt};
use crate::config::WantedService;
use crate::crypto::OnionAddress;
use crate::time::{Jitter, Moment};

/// Fewer could be hostile HSDirs that want to see onionbalance's counter.
const HSDIRS_TO_BELIEVE: usize = 3;
/// So many take about four minutes, which is more than the clocks of two sound replicas differ by.
const REJECTIONS_TO_BLAME_A_CLOCK: u32 = 8;
/// A clock that is further ahead takes every consensus for expired, so nothing is published by it.
const GREATEST_LEAD_OF_A_CLOCK: Duration = Duration::from_hours(27);

impl Publication {
    pub fn add_demand(&self, demand: &mut Demand) {
        for hsdir in &self.hsdirs {
            demand.add(hsdir.priority_in(self.is_current), hsdir.next_request_at());
        }
    }

    pub fn has_request_due(&self, priority: Priority, now: Moment) -> bool {
        let mut demand = Demand::NONE;
        self.add_demand(&mut demand);
        demand.at(priority).is_some_and(|from| from <= now)
    }

    /// Sends one request of this priority that is due.
    pub fn send_request(&mut self, service: &WantedService, priority: Priority, cx: &mut Context) {
        for hsdir in self.hsdirs.iter_mut().filter(|hsdir| hsdir.priority_in(self.is_current) == priority) {
            if let UploadState::FetchDue { retry, .. } = hsdir.state {
                hsdir.state = UploadState::Fetching { retry };
                let purpose = FetchPurpose::AfterRejection;
                let address = service.key.address();
                return cx.fetch(Fetch { purpose, address, blinded: self.blinded, hsdir: hsdir.id });
            }
        }
        self.send_upload(service, priority, cx);
    }

    /// An HSDir can read when the signing key's certificate expires, and tor moves that with each upload.
    fn renew_signer(&mut self, service: &WantedService, cx: &mut Context) {
        let marked = service.withheld();
        if self
            .signer
            .as_ref()
            .is_some_and(|signer| signer.is_current_at(cx.now.wall) && signer.marked() == marked)
        {
            return;
        }
        let renewed = self.signer.as_ref().and_then(|signer| signer.renewed(&service.key, cx.now.wall));
        let signer = renewed.or_else(|| new_signer(service, self.slot.period, cx));
        self.signer = signer.map(|signer| Arc::new(signer.with_marks(marked)));
    }

    fn send_upload(&mut self, service: &WantedService, priority: Priority, cx: &mut Context) {
        self.renew_signer(service, cx);
        let plan = self.round.as_ref().map(|round| round.plan.clone());
        let (Some(plan), Some(signer)) = (plan, self.signer.clone()) else {
            return self.publish(None, UploadReason::Renewal, Priority::Routine, cx);
        };
        let batch = self.next_batch(&plan, priority, cx);
        let Some(&first) = batch.first() else { return };
        let content = plan.descriptor_for(self.hsdirs[first].place).clone();
        self.overtake_unseen_revision(service, cx);
        let Some(revision) = self.revision_for(&batch, cx) else { return };

        let tag = OnionAddress::throwaway(&mut cx.rng);
        for &index in &batch {
            self.hsdirs[index].state = UploadState::Uploading { tag };
        }
        self.last_attempt = Some(cx.now.wall);
        let audience = signer.audience().clone();
        let attempt = UploadAttempt {
            tag,
            service: service.key.address(),
            period: self.slot.period,
            descriptor: Arc::new(SentDescriptor {
                content: content.clone(),
                audience,
                revision,
                sent: cx.now,
            }),
            hsdirs_named: batch.len(),
            retry_jitter: Jitter::draw(&mut cx.rng),
        };
        let hsdirs = batch.iter().map(|&index| self.hsdirs[index].id).collect();
        let seed = cx.rng.random::<[u8; 32]>().into();
        let purpose = UploadPurpose::Publication;
        cx.upload(attempt, UnsignedUpload { purpose, tag, hsdirs, signer, content, revision, seed });
    }

    /// The indices of the HSDirs for one `HSPOST`. tor leaks a copy of the descriptor with each command, so it
    /// names every HSDir that is due and gets the same descriptor, unless that would hold up more urgent work.
    fn next_batch(&self, plan: &Plan, priority: Priority, cx: &Context) -> Vec<usize> {
        let now = cx.now.moment;
        let priority_of = |hsdir: &HsDir| hsdir.priority_in(self.is_current);
        let due = || self.hsdirs.iter().enumerate().filter(|(_, hsdir)| hsdir.is_due_for_upload(now));
        let Some((first_index, first)) = due().find(|(_, hsdir)| priority_of(hsdir) == priority) else {
            return Vec::new();
        };
        let mut batch = vec![first_index];
        if first.needs_own_command {
            return batch;
        }
        for (index, hsdir) in due().filter(|(index, _)| *index != first_index) {
            let gets_the_same =
                Arc::ptr_eq(plan.descriptor_for(hsdir.place), plan.descriptor_for(first.place));
            let must_wait =
                priority_of(hsdir) > priority && cx.requests.would_delay_others(priority_of(hsdir), now);
            if gets_the_same && !hsdir.needs_own_command && !must_wait {
                batch.push(index);
            }
        }
        batch
    }

    /// tor can fetch only the current period's descriptor, which tells its revision itself. What shuts us out of the
    /// other period has to be guessed: first the other kind of counter, and then a clock that was ahead.
    fn overtake_unseen_revision(&mut self, service: &WantedService, cx: &mut Context) {
        let counter = |kind| service.key.counter_of_kind(kind, self.slot.period);
        // Once an HSDir has taken an upload of ours, a single rejection is most likely a tie with a replica.
        if self.is_shut_out(|hsdir| hsdir.failures > u32::from(hsdir.stored.is_some())) {
            self.revisions.overtake(
                counter(service.counter_kind.other()),
                &self.slot,
                cx.now.wall,
                &mut cx.rng,
            );
        }
        if self.is_shut_out(|hsdir| hsdir.failures >= REJECTIONS_TO_BLAME_A_CLOCK) {
            let ahead = cx.now.wall + GREATEST_LEAD_OF_A_CLOCK;
            self.revisions.overtake(counter(service.counter_kind), &self.slot, ahead, &mut cx.rng);
        }
    }

    fn is_shut_out(&self, has_persisted: impl Fn(&HsDir) -> bool) -> bool {
        let rejecting =
            self.hsdirs.iter().filter(|hsdir| hsdir.last_failure == Some(UploadFailure::Rejected));
        !self.is_current && rejecting.filter(|hsdir| has_persisted(hsdir)).count() >= HSDIRS_TO_BELIEVE
    }

    fn revision_for(&mut self, batch: &[usize], cx: &mut Context) -> Option<u64> {
        let round = self.round.as_mut()?;
        let recipients = || batch.iter().map(|&index| &self.hsdirs[index]);
        // Only distinct descriptors keep their revision from one upload to the next. Otherwise a retry gets a new
        // one, since an HSDir whose confirmation was lost rejects the same.
        if round.plan.is_distinct() && recipients().all(|hsdir| hsdir.rejects_up_to < round.revision) {
            return Some(round.revision);
        }
        round.revision = if recipients().any(|hsdir| hsdir.failures > 0) {
            self.revisions.next_for_retry(&self.slot, cx.now.wall, &mut cx.rng)
        } else {
            self.revisions.next(&self.slot, cx.now.wall)
        };
        Some(round.revision)
    }
}
