//! One backend: the newest descriptor seen from it, and when to look for a newer one.

use std::sync::Arc;
use std::time::Duration;

use super::announced::Announced;
use super::context::Context;
use super::event::{BackendEvent, Event};
use super::failure::FetchFailure;
use super::known_descriptor::KnownDescriptor;
use super::lookup::{Fetched, Lookup, PeriodReader};
use super::pace::{FIRST_LOOKUP_RETRY, Urgency};
use super::requests::{Demand, Fetch, FetchPurpose, Open, Priority};
use super::status::DescriptorState;
use crate::config::{ConfirmedUpload, JoinState, Joined, Named};
use crate::crypto::{ClientKey, RelayId, TimePeriod};
use crate::descriptor::Listing;
use crate::directory::Ring;
use crate::time::{Backoff, Jitter, Moment};

pub(super) struct Backend {
    pub named: Named,
    pub known: Option<KnownDescriptor>,
    /// What was known of it when it was last removed. It may have restarted since, so this counts only once the
    /// first lookup has ended.
    remembered: Option<Box<KnownDescriptor>>,
    /// Why the last lookup failed, if it did.
    pub failure: Option<FetchFailure>,
    /// A lookup has ended since the start, and since [`Self::look_up_anew`].
    pub is_looked_up: bool,
    /// Some lookup has ended in more than silence: with a descriptor, or with word that there is none.
    pub has_answer: bool,
    /// Some service's check of it through tor is passing.
    is_passing_through_tor: bool,
    /// `None` unless it has joined.
    announced: Option<Box<Announced>>,
    /// The place of the first service that lists it.
    pub position: usize,
    client_key: Option<Arc<ClientKey>>,
    reader: Option<PeriodReader>,
    activity: Activity,
    /// That of the lookup that is under way, or else of the next.
    priority: Priority,
    /// Until when the next lookup can wait while the backend is passing through tor, or announces its uploads.
    can_wait_until: Option<Moment>,
    failed_lookups: u32,
    /// This lookup is the first since every backend was fetched at once.
    in_burst: bool,
    warned_of_pow: bool,
    last_bad_descriptor: Option<FetchFailure>,
}

enum Activity {
    IdleUntil(Moment),
    LookingUp(Lookup),
}

/// What the services that list a backend need to hear when a lookup has ended.
#[derive(Clone, Copy)]
pub(super) enum LookupOutcome {
    Unchanged,
    Changed(Urgency),
}

impl Backend {
    pub fn new(named: Named, remembered: Option<Box<KnownDescriptor>>, now: Moment) -> Self {
        Self {
            named,
            known: None,
            remembered,
            failure: None,
            is_looked_up: false,
            has_answer: false,
            is_passing_through_tor: false,
            announced: None,
            position: 0,
            client_key: None,
            reader: None,
            activity: Activity::IdleUntil(now),
            priority: Priority::Unpublished,
            can_wait_until: None,
            failed_lookups: 0,
            in_burst: true,
            warned_of_pow: false,
            last_bad_descriptor: None,
        }
    }

    /// What is worth keeping of a backend that is removed. Its client key is not.
    pub fn into_descriptor(self) -> Option<Box<KnownDescriptor>> {
        self.known.map(Box::new).or(self.remembered)
    }

    pub fn listing(&self) -> Option<&Listing> {
        self.known.as_ref().map(|known| &known.descriptor.listing)
    }

    pub fn descriptor_state(&self) -> DescriptorState {
        match &self.known {
            None if self.failure.is_none() => DescriptorState::Pending,
            None => DescriptorState::Missing,
            Some(known) if known.is_stale || known.is_gone => DescriptorState::Stale,
            Some(known) if known.descriptor.listing.points.is_empty() => DescriptorState::Missing,
            Some(_) => DescriptorState::Fresh,
        }
    }

    /// It counts as stale only because the HSDirs have no descriptor of it.
    pub fn is_only_gone_from_hsdirs(&self) -> bool {
        let has_points = self.listing().is_some_and(|listing| !listing.points.is_empty());
        has_points && self.known.as_ref().is_some_and(|known| known.is_gone && !known.is_stale)
    }

    /// No HSDir answered the last lookup.
    pub fn was_met_with_silence(&self) -> bool {
        self.failure.as_ref().is_some_and(FetchFailure::is_silence)
    }

    pub fn set_client_key(&mut self, key: Option<Arc<ClientKey>>, cx: &mut Context) {
        if key != self.client_key {
            self.client_key = key;
            self.reader = None;
            self.start_over(cx);
        }
    }

    /// Gives up on a lookup that is under way, and makes a new one due at once.
    pub fn start_over(&mut self, cx: &mut Context) {
        self.idle_until(cx.now.moment, cx);
        self.priority = self.priority.min(Priority::Change);
        self.can_wait_until = None;
        self.failed_lookups = 0;
        self.in_burst = true;
    }

    /// The answers to its open fetches will never come.
    pub fn repeat_open_lookup(&mut self, cx: &mut Context) {
        if let Activity::LookingUp(_) = self.activity {
            self.idle_until(cx.now.moment, cx);
        }
    }

    /// Starts over, and counts as not looked up until the new lookup has ended.
    pub fn look_up_anew(&mut self, cx: &mut Context) {
        self.start_over(cx);
        self.priority = self.priority.min(Priority::Unpublished);
        self.is_looked_up = false;
    }

    /// Brings the next lookup forward, unless one is under way.
    pub fn look_up_soon(&mut self, priority: Priority, now: Moment) {
        self.priority = self.priority.min(priority);
        self.stop_putting_off(now);
        self.can_wait_until = None;
        if let Activity::IdleUntil(due) = &mut self.activity {
            *due = now.min(*due);
        }
    }

    pub fn set_passing(&mut self, is_passing_through_tor: bool, now: Moment) {
        if !is_passing_through_tor {
            self.stop_putting_off(now);
        }
        self.is_passing_through_tor = is_passing_through_tor;
    }

    pub fn set_joined(&mut self, joined: Option<&Joined>, now: Moment) {
        let unfetched_before = self.unfetched_upload().map(|upload| upload.id);
        let announced = joined.map(|joined| Box::new(Announced::new(joined, self.announced.as_deref(), now)));
        if self.announces() && !announced.as_ref().is_some_and(|announced| announced.is_kept_up()) {
            self.stop_putting_off(now);
        }
        self.announced = announced;
        if self.unfetched_upload().is_some_and(|upload| Some(upload.id) != unfetched_before) {
            self.look_up_soon(Priority::Change, now);
        }
    }

    fn announces(&self) -> bool {
        self.announced.as_ref().is_some_and(|announced| announced.is_kept_up())
    }

    fn unfetched_upload(&self) -> Option<&ConfirmedUpload> {
        self.announced.as_ref()?.unfetched(self.reader.as_ref()?.blinded())
    }

    /// A lookup that we have put off has not been waiting for its turn.
    fn stop_putting_off(&mut self, now: Moment) {
        if let (Some(until), Activity::IdleUntil(due)) = (self.put_off_until(), &mut self.activity) {
            *due = now.min(until).max(*due);
        }
    }

    fn put_off_until(&self) -> Option<Moment> {
        self.can_wait_until.filter(|_| self.is_passing_through_tor || self.announces())
    }

    fn idle_until(&mut self, due: Moment, cx: &mut Context) {
        cx.requests.cancel_fetches(FetchPurpose::Backend, self.named.address);
        self.activity = Activity::IdleUntil(due);
    }

    pub fn demand(&self) -> Demand {
        if self.announced.as_ref().is_some_and(|announced| announced.state == JoinState::Starting) {
            return Demand::NONE;
        }
        let put_off_until = self.put_off_until();
        let priority = if put_off_until.is_some() { Priority::Routine } else { self.priority };
        let from = match &self.activity {
            Activity::IdleUntil(due) if self.in_burst => Some(*due + self.place_in_burst()),
            Activity::IdleUntil(due) => Some(put_off_until.unwrap_or(*due)),
            Activity::LookingUp(lookup) => lookup.next_request_at(priority),
        };
        Demand::of(priority, from)
    }

    /// Just enough to queue the backends of one service together, so that it has them all at about the same time.
    fn place_in_burst(&self) -> Duration {
        Duration::from_nanos(self.position as u64)
    }

    /// Its turn has come: it asks one HSDir, and starts a lookup for that if none is under way.
    pub fn send_request(&mut self, ring: &Ring, cx: &mut Context) {
        let address = self.named.address;
        let period = ring.slot.period;
        self.reader.take_if(|reader| reader.period != period);
        let reader =
            self.reader.get_or_insert_with(|| PeriodReader::new(address, period, self.client_key.clone()));
        if let Activity::IdleUntil(_) = self.activity {
            self.activity = match Lookup::start(address, reader, ring, self.failed_lookups, cx) {
                Some(lookup) => Activity::LookingUp(lookup),
                None => Activity::IdleUntil(cx.now.moment + cx.refresh.interval().min(FIRST_LOOKUP_RETRY)),
            };
        }
        if let Activity::LookingUp(lookup) = &mut self.activity {
            if let Some(upload) = self.announced.as_ref().and_then(|it| it.unfetched(reader.blinded())) {
                lookup.prefer(&upload.hsdirs, &ring.store_set(reader.blinded()));
            }
            lookup.ask_next_hsdir(reader, cx);
        }
    }

    /// Returns `None` while the lookup goes on.
    pub fn fetch_ended(
        &mut self,
        fetch: &Open<Fetch>,
        answer: Result<&[u8], &FetchFailure>,
        cx: &mut Context,
    ) -> Option<LookupOutcome> {
        let reader = self.reader.as_ref()?;
        let period = reader.period;
        let newest = self.known.as_ref().or(self.remembered.as_deref());
        let newest = newest.filter(|known| known.period == period).map(|known| &known.descriptor);
        let result = answer.map_err(Clone::clone).and_then(|text| reader.read(text, newest, cx.now.wall));

        let hsdir = fetch.request.hsdir;
        let outcome = result.as_ref().map(|_| ()).map_err(Clone::clone);
        self.report(
            BackendEvent::Fetch { hsdir, result: outcome, took: cx.now.moment.since(fetch.sent) },
            cx,
        );
        let result = match result {
            Ok(fetched) => Ok(fetched),
            Err(failure) => {
                self.report_if_bad_descriptor(hsdir, &failure, cx);
                let Activity::LookingUp(lookup) = &mut self.activity else { return None };
                Err(lookup.fetch_failed(failure, cx)?)
            }
        };
        if let Some(announced) = &mut self.announced {
            announced.note_lookup(&fetch.request.blinded, result.is_ok().then_some(hsdir), fetch.sent);
        }
        Some(self.end_lookup(period, result, cx))
    }

    /// Takes a descriptor that we did not ask for, or no longer waited for. tor fetches one by itself when the
    /// points that it has for a probe have all failed. Returns `None` unless it is valid and new.
    pub fn overhear(&mut self, text: &[u8], cx: &mut Context) -> Option<LookupOutcome> {
        let reader = self.reader.as_ref()?;
        let period = reader.period;
        let known = self.known.as_ref().filter(|known| known.period == period)?;
        let newer @ Fetched::Newer(_) = reader.read(text, Some(&known.descriptor), cx.now.wall).ok()? else {
            return None;
        };
        Some(self.end_lookup(period, Ok(newer), cx))
    }

    fn report_if_bad_descriptor(&mut self, hsdir: RelayId, failure: &FetchFailure, cx: &mut Context) {
        // A restricted backend is no fault of the HSDir's, and is reported when the lookup ends.
        let is_hsdirs_fault = failure.is_bad_descriptor() && !failure.is_about_access();
        if is_hsdirs_fault && self.last_bad_descriptor.as_ref() != Some(failure) {
            self.last_bad_descriptor = Some(failure.clone());
            self.report(BackendEvent::BadDescriptor { hsdir, failure: failure.clone() }, cx);
        }
    }

    fn end_lookup(
        &mut self,
        period: TimePeriod,
        result: Result<Fetched, FetchFailure>,
        cx: &mut Context,
    ) -> LookupOutcome {
        let before = BeforeLookup { state: self.descriptor_state(), failure: self.failure.take() };
        // A backend's first descriptor completes the operator's change.
        let urgency = if self.known.is_none() { Urgency::Urgent } else { Urgency::Normal };
        if let Some(remembered) = self.remembered.take() {
            self.known = Some(*remembered);
        }

        let mut has_new_content = false;
        match result {
            Ok(Fetched::Newer(descriptor)) => {
                has_new_content = self.known.as_ref().is_none_or(|known| known.differs_from(&descriptor));
                self.known = Some(KnownDescriptor::new(descriptor, period, self.known.as_ref(), cx.now));
            }
            Ok(Fetched::Same) => {
                if let Some(known) = &mut self.known {
                    known.received = cx.now.wall;
                }
            }
            Err(failure) => self.failure = Some(failure),
        }
        self.failed_lookups = if self.failure.is_some() { self.failed_lookups + 1 } else { 0 };

        let mut next_lookup = cx.now.moment + self.wait_before_next_lookup(cx);
        let wait_while_passing = cx.refresh.while_passing(&mut cx.rng).filter(|_| self.failure.is_none());
        self.can_wait_until = wait_while_passing.map(|wait| next_lookup.max(cx.now.moment + wait));
        // Judged only when an HSDir has just been heard from, so that an outage on our side drops nobody.
        let was_answered = !self.was_met_with_silence();
        if was_answered
            && let Some(known) = &mut self.known
            && let Some(next_verdict) = known.judge(self.failure.as_ref(), cx.now)
        {
            next_lookup = next_lookup.min(next_verdict);
            self.can_wait_until = self.can_wait_until.map(|until| until.min(next_verdict));
        }
        let is_first_answer = was_answered && !self.has_answer;
        self.has_answer |= was_answered;
        self.idle_until(next_lookup, cx);
        self.priority = if self.has_answer { Priority::Change } else { Priority::Unpublished };
        self.in_burst = false;
        self.is_looked_up = true;
        if self.failure.is_none() && self.unfetched_upload().is_some() {
            self.look_up_soon(Priority::Change, cx.now.moment);
        }

        self.report_failure(&before, cx);
        self.report_descriptor(&before, has_new_content, cx);
        if has_new_content || is_first_answer || self.descriptor_state() != before.state {
            LookupOutcome::Changed(urgency)
        } else {
            LookupOutcome::Unchanged
        }
    }

    fn wait_before_next_lookup(&self, cx: &mut Context) -> Duration {
        if self.failed_lookups > 0 {
            let backoff = Backoff { first: FIRST_LOOKUP_RETRY, longest: cx.refresh.interval() };
            backoff.after(self.failed_lookups, Jitter::draw(&mut cx.rng))
        } else if self.in_burst {
            cx.refresh.after_burst(&mut cx.rng)
        } else {
            cx.refresh.next(&mut cx.rng)
        }
    }

    fn report_failure(&self, before: &BeforeLookup, cx: &mut Context) {
        let Some(failure) = &self.failure else { return };
        // Other reasons come and go with the HSDir that is asked, so a change among them is not worth a word.
        let has_new_cause = failure.is_about_access() && before.failure.as_ref() != Some(failure);
        if before.failure.is_none() || has_new_cause {
            let keeps_earlier = self.descriptor_state() == DescriptorState::Fresh;
            self.report(BackendEvent::Missing { failure: failure.clone(), keeps_earlier }, cx);
        }
    }

    fn report_descriptor(&mut self, before: &BeforeLookup, has_new_content: bool, cx: &mut Context) {
        let Some(known) = &self.known else { return };
        let state = self.descriptor_state();
        let is_new_state = state != before.state;
        let has_recovered = before.failure.is_some() && self.failure.is_none();
        match state {
            DescriptorState::Fresh if is_new_state || has_recovered => {
                self.report(BackendEvent::Found { points: known.descriptor.listing.points.len() }, cx);
            }
            DescriptorState::Stale if is_new_state && self.is_only_gone_from_hsdirs() => {
                self.report(BackendEvent::GoneFromHsDirs, cx);
            }
            DescriptorState::Stale if is_new_state => {
                self.report(BackendEvent::Stale { unrenewed: cx.now.moment.since(known.renewed) }, cx);
            }
            DescriptorState::Missing if has_new_content => self.report(BackendEvent::NoPoints, cx),
            _ => {}
        }
        if known.descriptor.wants_pow && !self.warned_of_pow {
            self.warned_of_pow = true;
            self.report(BackendEvent::WantsPow, cx);
        }
    }

    fn report(&self, event: BackendEvent, cx: &mut Context) {
        cx.report(Event::Backend(self.named.clone(), event));
    }
}

struct BeforeLookup {
    state: DescriptorState,
    failure: Option<FetchFailure>,
}
