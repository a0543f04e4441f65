//! The table of every fetch and upload. Each costs tor a circuit, takes seconds and may never be answered.
//!
//! The table queues requesters, not requests. A requester says when it next wants to send something, be it a
//! first try or a retry, and makes up the request only when its turn comes. So what goes out is always the newest
//! descriptor, to an HSDir that is still responsible.
//!
//! From then on the request is open. It counts against a budget until tor's answer is matched to it, its deadline
//! passes or it is cancelled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::hsdir::UploadAttempt;
use super::protocol::UploadPurpose;
use super::timers::Timers;
use crate::crypto::{BlindedId, OnionAddress, RelayId};
use crate::time::{Backoff, Moment};

#[derive(Default)]
pub(super) struct Requests {
    /// Who waits in each queue, with the time from which it wants its turn.
    queues: [Timers<OnionAddress>; Queue::BY_PRIORITY.len()],
    // The budgets keep both of these short.
    fetches: Vec<Open<Fetch>>,
    uploads: Vec<Open<UploadToHsDir>>,
    /// The frontends with an attempt of the `ob_config` check under way.
    ob_config_attempts: BTreeSet<OnionAddress>,
    /// The frontends whose audits must wait, each with those that are waiting.
    held_audits: BTreeMap<OnionAddress, Vec<Fetch>>,
}

/// Each queue has a budget of its own, so that none can starve another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    /// Addresses whose descriptor is wanted.
    Lookups,
    /// Services that have something to upload, or want to see what an HSDir holds of theirs.
    Publishing,
    /// Services with a backend whose `ob_config` is to be checked. A turn is for a whole attempt.
    ObConfig,
}

impl Queue {
    const BY_PRIORITY: [Self; 3] = [Self::Lookups, Self::Publishing, Self::ObConfig];

    /// No turn is given while this many of its requests are open. An upload counts once for each HSDir, so that
    /// a silent one holds a single place.
    fn budget(self) -> usize {
        match self {
            // tor builds 32 circuits at a time.
            Self::Lookups => 32,
            Self::Publishing => 128,
            Self::ObConfig => 8,
        }
    }
}

pub(super) struct Open<T> {
    pub request: T,
    pub sent: Moment,
    deadline: Moment,
}

#[derive(Clone, Copy)]
pub(super) struct Fetch {
    pub purpose: FetchPurpose,
    pub address: OnionAddress,
    /// The key that tor will ask for, if its consensus is in the same period as ours.
    pub blinded: BlindedId,
    pub hsdir: RelayId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FetchPurpose {
    /// To find a backend's introduction points.
    Backend,
    /// To learn what was published before this daemon took the service on.
    Inherited,
    /// To see what an HSDir holds that has rejected our upload.
    AfterRejection,
    /// To see that an HSDir still serves what it confirmed.
    Audit,
    /// To show the operator what one HSDir holds.
    Survey,
    /// To put a descriptor with one backend's points into tor's cache.
    ObConfig,
}

impl FetchPurpose {
    fn queue(self) -> Queue {
        match self {
            Self::Backend | Self::Survey => Queue::Lookups,
            Self::Inherited | Self::AfterRejection | Self::Audit => Queue::Publishing,
            Self::ObConfig => Queue::ObConfig,
        }
    }

    fn timeout(self) -> Duration {
        match self {
            Self::Backend | Self::Inherited => Duration::from_secs(40),
            Self::Survey => Duration::from_secs(30),
            Self::AfterRejection | Self::Audit => Duration::from_secs(20),
            Self::ObConfig => OB_CONFIG_TIMEOUT,
        }
    }
}

/// One HSDir's part of an `HSPOST` command.
pub(super) struct UploadToHsDir {
    pub attempt: Arc<UploadAttempt>,
    pub purpose: UploadPurpose,
    pub hsdir: RelayId,
}

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(45);
/// Any other HSDir will do as well for the `ob_config` check, so it does not wait for a slow one.
const OB_CONFIG_TIMEOUT: Duration = Duration::from_secs(15);
/// The wait before an HSDir that did not confirm gets the upload again.
pub(super) const UPLOAD_RETRY: Backoff =
    Backoff { first: Duration::from_secs(2), longest: Duration::from_mins(5) };
/// The first wait after a lookup that found nothing. It doubles up to the refresh interval.
pub(super) const FIRST_LOOKUP_RETRY: Duration = Duration::from_secs(2);

/// Whose turn it is to send a request.
pub(super) struct Turn {
    pub queue: Queue,
    pub requester: OnionAddress,
}

impl Requests {
    /// Says from when `requester` wants a turn, or that it wants none. This replaces what it said before.
    pub fn schedule(&mut self, queue: Queue, requester: OnionAddress, from: Option<Moment>) {
        self.queues[queue as usize].set(requester, from);
    }

    /// Takes the requester that has waited longest, from the first queue that has budget left.
    pub fn next_turn(&mut self, now: Moment) -> Option<Turn> {
        for queue in Queue::BY_PRIORITY {
            if self.has_budget(queue)
                && let Some(requester) = self.queues[queue as usize].pop_due(now)
            {
                return Some(Turn { queue, requester });
            }
        }
        None
    }

    fn has_budget(&self, queue: Queue) -> bool {
        if queue == Queue::ObConfig {
            return self.ob_config_attempts.len() < queue.budget();
        }
        let fetches = self.fetches.iter().filter(|open| open.request.purpose.queue() == queue).count();
        let uploads = if queue == Queue::Publishing { self.uploads.len() } else { 0 };
        fetches + uploads < queue.budget()
    }

    pub fn begin_ob_config_attempt(&mut self, frontend: OnionAddress) {
        self.ob_config_attempts.insert(frontend);
    }

    pub fn end_ob_config_attempt(&mut self, frontend: OnionAddress) {
        self.ob_config_attempts.remove(&frontend);
    }

    /// An audit would put the real descriptor into tor's cache, in place of the one that a check is using.
    pub fn hold_audits(&mut self, frontend: OnionAddress) {
        self.held_audits.entry(frontend).or_default();
    }

    /// Keeps the fetch for [`Self::release_audits`] if it must wait, and returns whether it must.
    pub fn hold_back(&mut self, fetch: Fetch) -> bool {
        let held = self.held_audits.get_mut(&fetch.address).filter(|_| fetch.purpose == FetchPurpose::Audit);
        let Some(held) = held else { return false };
        held.push(fetch);
        true
    }

    pub fn release_audits(&mut self, frontend: OnionAddress) -> Vec<Fetch> {
        self.held_audits.remove(&frontend).unwrap_or_default()
    }

    pub fn open_fetch(&mut self, fetch: Fetch, now: Moment) {
        self.fetches.push(Open { request: fetch, sent: now, deadline: now + fetch.purpose.timeout() });
    }

    pub fn open_upload(
        &mut self,
        attempt: &Arc<UploadAttempt>,
        purpose: UploadPurpose,
        hsdirs: &[RelayId],
        now: Moment,
    ) {
        let timeout = match purpose {
            UploadPurpose::Publication => UPLOAD_TIMEOUT,
            UploadPurpose::ObConfig => OB_CONFIG_TIMEOUT,
        };
        for &hsdir in hsdirs {
            let request = UploadToHsDir { attempt: attempt.clone(), purpose, hsdir };
            self.uploads.push(Open { request, sent: now, deadline: now + timeout });
        }
    }

    /// Closes the fetches that an event of tor's answers. There are none if it was another controller's fetch, or
    /// tor's own. There may be several, since one service's frontend can be another's backend.
    pub fn close_fetches(
        &mut self,
        address: &[u8; 32],
        hsdir: RelayId,
        blinded: Option<BlindedId>,
    ) -> Vec<Open<Fetch>> {
        let is_answered = |open: &mut Open<Fetch>| {
            let fetch = &open.request;
            fetch.hsdir == hsdir
                && fetch.address.as_bytes() == address
                && blinded.is_none_or(|blinded| blinded == fetch.blinded)
        };
        self.fetches.extract_if(.., is_answered).collect()
    }

    /// Closes the upload with this tag to one HSDir, or with `None` to all of its HSDirs.
    pub fn close_uploads(&mut self, tag: &[u8; 32], hsdir: Option<RelayId>) -> Vec<Open<UploadToHsDir>> {
        let is_answered = |open: &mut Open<UploadToHsDir>| {
            let upload = &open.request;
            upload.attempt.tag.as_bytes() == tag && hsdir.is_none_or(|hsdir| hsdir == upload.hsdir)
        };
        self.uploads.extract_if(.., is_answered).collect()
    }

    pub fn close_overdue_fetch(&mut self, now: Moment) -> Option<Open<Fetch>> {
        close_overdue(&mut self.fetches, now)
    }

    pub fn close_overdue_upload(&mut self, now: Moment) -> Option<Open<UploadToHsDir>> {
        close_overdue(&mut self.uploads, now)
    }

    pub fn has_open_fetch(&self, purpose: FetchPurpose, address: OnionAddress) -> bool {
        self.fetches.iter().any(|open| open.request.purpose == purpose && open.request.address == address)
    }

    /// Their answers will match nothing.
    pub fn cancel_fetches(&mut self, purpose: FetchPurpose, address: OnionAddress) {
        self.fetches.retain(|open| open.request.purpose != purpose || open.request.address != address);
    }

    /// For when the connection to tor is lost, and with it every answer.
    pub fn cancel_open_requests(&mut self) {
        self.fetches.clear();
        self.uploads.clear();
    }

    /// When the next turn comes or the next open request is overdue. `None` if nothing waits and nothing is open.
    pub fn deadline(&self) -> Option<Moment> {
        let queues = Queue::BY_PRIORITY.into_iter().filter(|queue| self.has_budget(*queue));
        let turns = queues.filter_map(|queue| self.queues[queue as usize].earliest());
        let fetches = self.fetches.iter().map(|open| open.deadline);
        let uploads = self.uploads.iter().map(|open| open.deadline);
        turns.chain(fetches).chain(uploads).min()
    }
}

fn close_overdue<T>(open: &mut Vec<Open<T>>, now: Moment) -> Option<Open<T>> {
    let index = open.iter().position(|open| open.deadline <= now)?;
    Some(open.remove(index))
}
