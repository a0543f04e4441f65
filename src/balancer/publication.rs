//! One period's descriptor of one service, and how far it has got to each HSDir.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::select::Selection;
use super::{Context, PeriodSnapshot, Reason, ServiceNotice, Upload, UploadFailure};
use crate::crypto::{IdentityKey, OnionAddress, RelayId, RevisionCounter, TimePeriod};
use crate::descriptor::{DescriptorSigner, LIFETIME};
use crate::directory::{Ring, Slot};
use crate::time::{Backoff, Jitter, Moment, Now, UnixTime};

pub(super) struct Publication {
    slot: Slot,
    signer: DescriptorSigner,
    counter: RevisionCounter,
    last_revision: u64,
    last_attempt: Option<UnixTime>,
    deliveries: Vec<Delivery>,
    /// `None` while there is nothing to publish.
    round: Option<Round>,
}

/// One selection on its way to every HSDir.
struct Round {
    selection: Arc<Selection>,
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

struct Delivery {
    hsdir: RelayId,
    /// It is in the fetch set.
    asked_by_clients: bool,
    /// What it last confirmed, and when that was sent.
    holds: Option<(Arc<Selection>, Now)>,
    progress: Progress,
    failures: u32,
    /// It gets a command of its own, because tor refused one that named it among others.
    alone: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Idle,
    DueAt(Moment),
    /// Waiting for room among the uploads in flight.
    Queued,
    InFlight(OnionAddress),
}

/// An upload that has been handed to tor.
pub(super) struct Flight {
    pub tag: OnionAddress,
    pub service: OnionAddress,
    pub period: TimePeriod,
    pub sent: Now,
    /// The HSDirs that have not answered.
    pub waiting: Vec<RelayId>,
    shared: bool,
    jitter: Jitter,
    selection: Arc<Selection>,
}

impl Publication {
    pub fn new(key: &IdentityKey, slot: Slot, cx: &mut Context) -> Self {
        Self {
            slot,
            signer: DescriptorSigner::new(key, slot.period, cx.now.wall, &mut cx.rng),
            counter: key.revision_counter(),
            last_revision: 0,
            last_attempt: None,
            deliveries: Vec::new(),
            round: None,
        }
    }

    pub fn period(&self) -> TimePeriod {
        self.slot.period
    }

    /// The same key from a file of the other format counts revisions differently.
    pub fn rekey(&mut self, key: &IdentityKey) {
        self.counter = key.revision_counter();
    }

    /// Keeps what is known of the HSDirs that stay responsible, and makes uploads due for the new ones.
    pub fn follow(&mut self, ring: &Ring, now: Moment) {
        self.slot = ring.slot;
        let (store, fetch) = (ring.store_set(self.signer.blinded()), ring.fetch_set(self.signer.blinded()));
        self.deliveries.retain(|delivery| store.contains(&delivery.hsdir));
        let progress = if self.round.is_some() { Progress::DueAt(now) } else { Progress::Idle };
        for hsdir in store {
            if !self.deliveries.iter().any(|delivery| delivery.hsdir == hsdir) {
                self.deliveries.push(Delivery {
                    hsdir,
                    asked_by_clients: false,
                    holds: None,
                    progress,
                    failures: 0,
                    alone: false,
                });
            }
        }
        self.deliveries
            .iter_mut()
            .for_each(|delivery| delivery.asked_by_clients = fetch.contains(&delivery.hsdir));
    }

    /// Starts a round to every HSDir, or with `None` stops uploading.
    pub fn publish(&mut self, selection: Option<Arc<Selection>>, reason: Reason, cx: &mut Context) {
        // tor's own rhythm, well inside the descriptor's lifetime.
        let renew_after = Duration::from_secs(cx.rng.random_range(60 * 60..=120 * 60));
        self.round = selection.map(|selection| Round {
            selection,
            started: cx.now,
            renew_after,
            reason,
            announcement: Announcement::NothingConfirmed,
        });
        let progress = if self.round.is_some() { Progress::DueAt(cx.now.moment) } else { Progress::Idle };
        self.deliveries.iter_mut().for_each(|delivery| delivery.progress = progress);
    }

    /// The answers to open uploads will never come.
    pub fn forget_flights(&mut self, now: Moment) {
        for delivery in self.deliveries.iter_mut().filter(|delivery| delivery.progress != Progress::Idle) {
            delivery.progress = Progress::DueAt(now);
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        let round = self.round.as_ref()?;
        let due = self.deliveries.iter().filter_map(|delivery| match delivery.progress {
            Progress::DueAt(at) => Some(at),
            _ => None,
        });
        let announce = match round.announcement {
            Announcement::DueAt(at) => Some(at),
            _ => None,
        };
        due.chain(announce).chain([round.started.moment + round.renew_after]).min()
    }

    pub fn wake(&mut self, cx: &mut Context) -> Option<ServiceNotice> {
        let now = cx.now.moment;
        if let Some(round) = self.round.take_if(|round| cx.now.since(round.started) >= round.renew_after) {
            self.publish(Some(round.selection), Reason::Renewal, cx);
        }
        for delivery in &mut self.deliveries {
            if matches!(delivery.progress, Progress::DueAt(at) if at <= now) {
                delivery.progress = Progress::Queued;
            }
        }
        let (confirmed, hsdirs) = (self.confirmed(cx.now), self.deliveries.len());
        let round = self
            .round
            .as_mut()
            .filter(|round| matches!(round.announcement, Announcement::DueAt(at) if at <= now))?;
        round.announcement = Announcement::Made;
        let (points, backends) = (round.selection.listing.points.len(), round.selection.backends());
        Some(ServiceNotice::Published {
            period: self.slot.period.number,
            reason: round.reason,
            confirmed,
            hsdirs,
            points,
            backends,
        })
    }

    pub fn has_queued(&self) -> bool {
        self.deliveries.iter().any(|delivery| delivery.progress == Progress::Queued)
    }

    /// Signs a new revision for the queued HSDirs; `None` if it does not fit. Even a retry needs one, since
    /// an HSDir whose confirmation was lost would refuse the same revision.
    pub fn upload(
        &mut self,
        key: &IdentityKey,
        size_limit: usize,
        cx: &mut Context,
    ) -> Option<(Upload, Flight)> {
        let selection = self.round.as_ref()?.selection.clone();
        if !self.signer.is_good_at(cx.now.wall) {
            self.signer = DescriptorSigner::new(key, self.slot.period, cx.now.wall, &mut cx.rng);
        }
        // The clock's counter stands still within a second, and goes back if the clock does.
        let by_clock = self.counter.at(cx.now.wall.since(self.slot.counter_origin).as_secs());
        self.last_revision = by_clock.max(self.last_revision + 1);
        let text = self.signer.build(&selection.listing, self.last_revision, size_limit, &mut cx.rng);

        // tor leaks a copy of the descriptor with each command, so name as many HSDirs as possible in one.
        let mut queued: Vec<_> =
            self.deliveries.iter_mut().filter(|delivery| delivery.progress == Progress::Queued).collect();
        let Some(text) = text else {
            queued.into_iter().for_each(|delivery| delivery.progress = Progress::Idle);
            return None;
        };
        if let Some(index) = queued.iter().position(|delivery| delivery.alone) {
            queued = vec![queued.swap_remove(index)];
        }
        let tag = OnionAddress::throwaway(&mut cx.rng);
        queued.iter_mut().for_each(|delivery| delivery.progress = Progress::InFlight(tag));
        let hsdirs: Vec<_> = queued.iter().map(|delivery| delivery.hsdir).collect();
        self.last_attempt = Some(cx.now.wall);
        let flight = Flight {
            tag,
            service: key.address(),
            period: self.slot.period,
            sent: cx.now,
            waiting: hsdirs.clone(),
            shared: hsdirs.len() > 1,
            jitter: Jitter::draw(&mut cx.rng),
            selection,
        };
        Some((Upload { tag, hsdirs, text }, flight))
    }

    pub fn settle(
        &mut self,
        flight: &Flight,
        hsdir: RelayId,
        result: Result<(), UploadFailure>,
        cx: &mut Context,
    ) -> Option<ServiceNotice> {
        let now = cx.now.moment;
        let delivery = self.deliveries.iter_mut().find(|delivery| delivery.hsdir == hsdir)?;
        if result.is_ok() && delivery.holds.as_ref().is_none_or(|(_, sent)| sent.moment <= flight.sent.moment)
        {
            delivery.holds = Some((flight.selection.clone(), flight.sent));
        }
        // A newer round may have taken over.
        if delivery.progress != Progress::InFlight(flight.tag) {
            return None;
        }
        match result {
            Ok(()) => {
                (delivery.progress, delivery.failures, delivery.alone) = (Progress::Idle, 0, false);
                let all_done = self.deliveries.iter().all(|delivery| delivery.progress == Progress::Idle);
                let round = self.round.as_mut()?;
                round.announcement = match round.announcement {
                    Announcement::NothingConfirmed | Announcement::DueAt(_) if all_done => {
                        Announcement::DueAt(now)
                    }
                    Announcement::NothingConfirmed => Announcement::DueAt(now + STRAGGLERS),
                    other => other,
                };
                None
            }
            // One unknown relay sinks a whole command, and the others must not wait for it.
            Err(UploadFailure::UnknownRelay) if flight.shared => {
                (delivery.progress, delivery.alone) = (Progress::DueAt(now), true);
                None
            }
            Err(failure) => {
                delivery.failures += 1;
                // Counted from the sending, so that HSDirs which failed together share one command again.
                delivery.progress =
                    Progress::DueAt(flight.sent.moment + RETRY.after(delivery.failures, flight.jitter));
                let period = self.slot.period.number;
                (delivery.failures == FAILURES_TO_WARN).then_some(ServiceNotice::UploadsFailing {
                    period,
                    hsdir,
                    failure,
                })
            }
        }
    }

    pub fn snapshot(&self, now: Now) -> PeriodSnapshot {
        let findable = |delivery: &Delivery| delivery.asked_by_clients && delivery.holding(now).is_some();
        PeriodSnapshot {
            period: self.slot.period.number,
            hsdirs: self.deliveries.len(),
            confirmed: self.confirmed(now),
            findable: self.round.is_some() && self.deliveries.iter().any(findable),
            revision: self.last_attempt.map(|_| self.last_revision),
            last_attempt: self.last_attempt,
        }
    }

    /// How many HSDirs hold what we list now.
    fn confirmed(&self, now: Now) -> usize {
        let Some(round) = &self.round else { return 0 };
        self.deliveries.iter().filter(|delivery| delivery.holding(now) == Some(&round.selection)).count()
    }
}

impl Delivery {
    fn holding(&self, now: Now) -> Option<&Arc<Selection>> {
        self.holds.as_ref().filter(|(_, sent)| now.since(*sent) < LIFETIME).map(|(selection, _)| selection)
    }
}

const STRAGGLERS: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_mins(5) };
const FAILURES_TO_WARN: u32 = 3;
