//! Gives turns while there is room, and keeps each request until it has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::priority::{Demand, Priority};
use super::queues::{Head, Queue, QueueSnapshot, Queues, Turn};
use super::request::{Fetch, FetchPurpose, Open, UploadAttempt, UploadToHsDir};
use super::times::Times;
use super::window::{CircuitUse, Window};
use crate::balancer::failure::{FetchFailure, UploadFailure};
use crate::balancer::protocol::{Login, UploadPurpose};
use crate::crypto::{BlindedId, OnionAddress, RelayId};
use crate::time::Moment;

/// Requests that stay silent may leave the window before their deadline. This bounds them.
const MOST_OPEN: usize = 256;
const MOST_OB_CONFIG_ATTEMPTS: usize = 8;
/// A wait that is shorter than this is no reason to spend more commands on the same uploads.
const NOTICEABLE_TIME: Duration = Duration::from_secs(1);
/// Failovers may overfill the window, which shuts all else out. They have it to themselves for this long.
const FAILOVERS_ALONE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Requests {
    queues: Queues,
    window: Window,
    times: Times,
    /// When the window last had room for a request that was no failover, and gave it a turn.
    others_last_had_room: Moment,
    last_serial: u64,
    fetches: Vec<Open<Fetch>>,
    uploads: Vec<Open<UploadToHsDir>>,
    /// The frontends with an attempt of the `ob_config` check under way.
    ob_config_attempts: BTreeSet<OnionAddress>,
    /// The frontends whose audits must wait, each with those that are waiting.
    held_audits: BTreeMap<OnionAddress, Vec<Fetch>>,
}

/// Turns.
impl Requests {
    /// This replaces what `requester` has said before.
    pub fn schedule(&mut self, queue: Queue, requester: OnionAddress, demand: Demand) {
        self.queues.schedule(queue, requester, demand);
    }

    /// The requester must be scheduled again after its turn.
    pub fn next_turn(&mut self, now: Moment) -> Option<Turn> {
        self.window.advance(now);
        if let Some(turn) = self.turn_in_place_of_a_failover(now) {
            return Some(turn);
        }
        let room = self.room();
        let turn = self.queues.next_turn(now, |head| room.admits(head))?;
        if turn.priority != Priority::Failover {
            self.others_last_had_room = now;
        }
        Some(turn)
    }

    /// Once failovers have shut other work out for long enough, that gets the turns by age, and the room of a failover.
    fn turn_in_place_of_a_failover(&mut self, now: Moment) -> Option<Turn> {
        if !self.queues.is_next_turn_by_age() || !self.are_others_shut_out(now) {
            return None;
        }
        let room = self.room();
        let room = Room { for_failover: false, for_others: room.for_failover, ..room };
        self.queues.next_turn(now, |head| room.admits(head))
    }

    fn are_others_shut_out(&self, now: Moment) -> bool {
        let mut waits_of_others = self.waits(now).filter(|(priority, _)| *priority != Priority::Failover);
        now.since(self.others_last_had_room) > FAILOVERS_ALONE
            && waits_of_others.any(|(_, wait)| wait > FAILOVERS_ALONE)
    }

    fn room(&self) -> Room {
        let is_within_bounds = self.fetches.len() + self.uploads.len() < MOST_OPEN;
        Room {
            for_failover: is_within_bounds && self.window.has_room_for_failover(),
            for_others: is_within_bounds && self.window.has_room(),
            for_ob_config: self.ob_config_attempts.len() < MOST_OB_CONFIG_ATTEMPTS,
        }
    }

    /// Whether requests of this priority would keep more urgent ones waiting, if they were sent now.
    pub fn would_delay_others(&self, priority: Priority, now: Moment) -> bool {
        let is_anyone_ahead = self.queues.heads().any(|head| head.priority < priority && head.due <= now);
        is_anyone_ahead
            && self.window.in_use() >= self.window.size / 2
            && self.times.are_known_to_exceed(NOTICEABLE_TIME)
    }

    /// When the next turn comes or the next open request is overdue. `None` if nothing waits and nothing is open.
    pub fn deadline(&self) -> Option<Moment> {
        let room = self.room();
        let turns = self.queues.heads().filter(|head| room.admits(head)).map(|head| head.due);
        let fetches = self.fetches.iter().map(|open| open.deadline);
        let uploads = self.uploads.iter().map(|open| open.deadline);
        turns.chain(fetches).chain(uploads).chain(self.window.deadline()).min()
    }

    /// tor is ready, for the first time or again.
    pub fn resume(&mut self, now: Moment) {
        self.queues.tor_ready_since = Some(now);
    }

    pub fn waits(&self, now: Moment) -> impl Iterator<Item = (Priority, Duration)> {
        self.queues.waits(now)
    }

    pub fn queues(&self, now: Moment) -> [QueueSnapshot; Priority::ALL.len()] {
        self.queues.snapshot(now)
    }

    pub fn open_count(&self) -> usize {
        self.fetches.len() + self.uploads.len()
    }

    pub fn window_size(&self) -> usize {
        self.window.size
    }
}

#[derive(Clone, Copy)]
struct Room {
    for_failover: bool,
    for_others: bool,
    for_ob_config: bool,
}

impl Room {
    fn admits(self, head: &Head) -> bool {
        let has_circuit =
            if head.priority == Priority::Failover { self.for_failover } else { self.for_others };
        has_circuit && (head.queue != Queue::ObConfig || self.for_ob_config)
    }
}

/// The circuits of probes and visits, which come out of the same budget of tor's.
impl Requests {
    pub fn has_room_for_probe(&self, purpose: CircuitUse) -> bool {
        self.window.has_room_for_probe(purpose)
    }

    pub fn begin_circuit(&mut self, login: Login, now: Moment) {
        self.window.probes.set(login, Some(now + self.times.to_build_a_circuit()));
        self.window.note_use();
    }

    /// Probes may be nearly all that tor is building, and the only sign that it has become slow.
    pub fn note_time_of_circuit(&mut self, time: Duration) {
        self.times.add(time);
    }

    pub fn end_circuit(&mut self, login: Login) {
        self.window.probes.set(login, None);
    }
}

/// The `ob_config` check.
impl Requests {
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
}

/// Open requests.
impl Requests {
    pub fn open_fetch(&mut self, fetch: Fetch, now: Moment) {
        let open = self.open(fetch, fetch.least_timeout(), now);
        self.fetches.push(open);
    }

    pub fn open_upload(
        &mut self,
        attempt: &Arc<UploadAttempt>,
        purpose: UploadPurpose,
        hsdirs: &[RelayId],
        now: Moment,
    ) {
        for &hsdir in hsdirs {
            let upload = UploadToHsDir { attempt: attempt.clone(), purpose, hsdir };
            let least_timeout = upload.least_timeout();
            let open = self.open(upload, least_timeout, now);
            self.uploads.push(open);
        }
    }

    fn open<T>(&mut self, request: T, least_timeout: Duration, now: Moment) -> Open<T> {
        self.last_serial += 1;
        self.window.requests.set(self.last_serial, Some(now + self.times.to_hold_a_request()));
        self.window.note_use();
        Open {
            request,
            sent: now,
            deadline: now + self.times.deadline(least_timeout),
            serial: self.last_serial,
        }
    }

    /// Closes the fetches that an event of tor's answers. There are none if it was another controller's fetch, or
    /// tor's own. There may be several, since one service's frontend can be another's backend.
    pub fn close_fetches(
        &mut self,
        address: &[u8; 32],
        hsdir: RelayId,
        blinded: Option<BlindedId>,
        failure: Option<&FetchFailure>,
        now: Moment,
    ) -> Vec<Open<Fetch>> {
        let is_answered = |open: &mut Open<Fetch>| {
            let fetch = &open.request;
            fetch.hsdir == hsdir
                && fetch.address.as_bytes() == address
                && blinded.is_none_or(|blinded| blinded == fetch.blinded)
        };
        let closed: Vec<_> = self.fetches.extract_if(.., is_answered).collect();
        let end =
            if failure.is_some_and(FetchFailure::is_silence) { End::FailedInTor } else { End::Answered };
        for open in &closed {
            self.learn_from(open, end, now);
        }
        closed
    }

    /// Closes the upload with this tag to one HSDir, or with `None` to all of its HSDirs.
    pub fn close_uploads(
        &mut self,
        tag: &[u8; 32],
        hsdir: Option<RelayId>,
        result: Result<(), UploadFailure>,
        now: Moment,
    ) -> Vec<Open<UploadToHsDir>> {
        let is_answered = |open: &mut Open<UploadToHsDir>| {
            let upload = &open.request;
            upload.attempt.tag.as_bytes() == tag && hsdir.is_none_or(|hsdir| hsdir == upload.hsdir)
        };
        let closed: Vec<_> = self.uploads.extract_if(.., is_answered).collect();
        let has_reached_hsdir = matches!(result, Ok(()) | Err(UploadFailure::Rejected));
        let end = if has_reached_hsdir { End::Answered } else { End::FailedInTor };
        for open in &closed {
            self.learn_from(open, end, now);
        }
        closed
    }

    pub fn close_overdue_fetch(&mut self, now: Moment) -> Option<Open<Fetch>> {
        let open = close_overdue(&mut self.fetches, now)?;
        self.learn_from(&open, End::Overdue, now);
        Some(open)
    }

    pub fn close_overdue_upload(&mut self, now: Moment) -> Option<Open<UploadToHsDir>> {
        let open = close_overdue(&mut self.uploads, now)?;
        self.learn_from(&open, End::Overdue, now);
        Some(open)
    }

    fn learn_from<T>(&mut self, open: &Open<T>, end: End, now: Moment) {
        self.window.requests.set(open.serial, None);
        if self.open_count() == 0 {
            self.fetches.shrink_to_fit();
            self.uploads.shrink_to_fit();
        }
        if end == End::Answered {
            self.times.add(now.since(open.sent));
        }
        if end != End::FailedInTor {
            self.window.add_sample(open.sent, now);
        }
    }

    pub fn has_open_fetch(&self, purpose: FetchPurpose, address: OnionAddress) -> bool {
        self.fetches.iter().any(|open| open.request.purpose == purpose && open.request.address == address)
    }

    pub fn cancel_fetches(&mut self, purpose: FetchPurpose, address: OnionAddress) {
        let is_meant =
            |open: &mut Open<Fetch>| open.request.purpose == purpose && open.request.address == address;
        let cancelled: Vec<_> = self.fetches.extract_if(.., is_meant).collect();
        self.abandon(cancelled);
    }

    /// tor is no longer ready, and no open request will get its answer. [`Self::resume`] ends this.
    pub fn suspend(&mut self) {
        self.queues.tor_ready_since = None;
        let fetches = std::mem::take(&mut self.fetches);
        let uploads = std::mem::take(&mut self.uploads);
        self.abandon(fetches);
        self.abandon(uploads);
    }

    /// tor goes on with them, but their answers will match nothing. So they keep their places for the usual time.
    fn abandon<T>(&mut self, requests: Vec<Open<T>>) {
        for open in requests {
            self.window.requests.set(open.serial, Some(open.sent + self.times.to_build_a_circuit()));
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Answered,
    /// It may not even have had a circuit, so its time says nothing.
    FailedInTor,
    Overdue,
}

fn close_overdue<T>(open: &mut Vec<Open<T>>, now: Moment) -> Option<Open<T>> {
    let index = open.iter().position(|open| open.deadline <= now)?;
    Some(open.remove(index))
}
