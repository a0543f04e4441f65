//! One backend: the best descriptor seen from it, and the search for a newer one.

use std::sync::Arc;
use std::time::Duration;

use rand::seq::SliceRandom;

use super::pace::Cause;
use super::{Action, BackendNotice, BackendState, Context, FetchFailure, Notice};
use crate::config::Named;
use crate::crypto::{BlindedId, ClientKey, OnionAddress, RelayId, TimePeriod};
use crate::descriptor::{Descriptor, DescriptorReader};
use crate::directory::Ring;
use crate::time::{Backoff, Jitter, Moment, Now, UnixTime};

pub(super) struct Backend {
    pub named: Named,
    /// The services that list it.
    pub services: Vec<OnionAddress>,
    pub held: Option<Held>,
    /// Why the last round found nothing, if it did not.
    pub failure: Option<FetchFailure>,
    /// A round has ended since tor last became available.
    pub settled: bool,
    client_key: Option<Arc<ClientKey>>,
    reader: Option<(TimePeriod, DescriptorReader)>,
    search: Search,
    failed_rounds: u32,
    /// The next wait is the first since every backend was fetched at once.
    in_burst: bool,
    warned_of_pow: bool,
    last_bad_descriptor: Option<FetchFailure>,
}

pub(super) struct Held {
    pub descriptor: Descriptor,
    period: TimePeriod,
    /// The latest time at which the backend can have signed it.
    pub renewed: Moment,
    pub received: UnixTime,
    pub points_changed: UnixTime,
    stale: bool,
}

enum Search {
    IdleUntil(Moment),
    Round(Round),
}

/// Asks one HSDir after another until one has the descriptor.
struct Round {
    untried: Vec<RelayId>,
    asked: Vec<(RelayId, Moment)>,
    /// When to ask the next one even if these stay silent. `None` while waiting for a turn.
    next_ask: Option<Moment>,
    failure: FetchFailure,
}

/// What the balancer has to do after a step of a backend's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Nothing,
    /// Call [`Backend::ask`] when there is room for another request.
    WantsToAsk,
    /// A round has ended, with or without a change that its services must look at.
    Ended(Option<Cause>),
}

impl Backend {
    pub fn new(named: Named, now: Moment) -> Self {
        Self {
            named,
            services: Vec::new(),
            held: None,
            failure: None,
            settled: false,
            client_key: None,
            reader: None,
            search: Search::IdleUntil(now),
            failed_rounds: 0,
            in_burst: true,
            warned_of_pow: false,
            last_bad_descriptor: None,
        }
    }

    pub fn state(&self) -> BackendState {
        match &self.held {
            Some(held) if held.stale => BackendState::Stale,
            Some(held) if !held.descriptor.listing.points.is_empty() => BackendState::Up,
            None if self.failure.is_none() => BackendState::Pending,
            _ => BackendState::Missing,
        }
    }

    pub fn requests_in_flight(&self) -> usize {
        match &self.search {
            Search::IdleUntil(_) => 0,
            Search::Round(round) => round.asked.len(),
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        match &self.search {
            Search::IdleUntil(at) => Some(*at),
            Search::Round(round) => {
                let timeout = round.asked.first().map(|(_, sent)| *sent + FETCH_TIMEOUT);
                timeout.into_iter().chain(round.next_ask.filter(|_| !round.untried.is_empty())).min()
            }
        }
    }

    /// Gives up on open requests and starts over at once.
    pub fn refetch(&mut self, now: Moment) {
        (self.search, self.failed_rounds, self.in_burst) = (Search::IdleUntil(now), 0, true);
    }

    /// Brings the next round forward, unless one is under way.
    pub fn hurry(&mut self, now: Moment) {
        if let Search::IdleUntil(at) = &mut self.search {
            *at = now;
        }
    }

    pub fn set_client_key(&mut self, key: Option<Arc<ClientKey>>, now: Moment) {
        if key != self.client_key {
            (self.client_key, self.reader) = (key, None);
            self.refetch(now);
        }
    }

    pub fn wake(&mut self, ring: &Ring, cx: &mut Context) -> Step {
        let Search::Round(round) = &mut self.search else {
            return self.start_round(ring, cx);
        };
        match round.asked.first() {
            Some(&(hsdir, sent)) if sent + FETCH_TIMEOUT <= cx.now.moment => {
                self.answer(hsdir, None, Err(FetchFailure::Unanswered), cx)
            }
            _ => {
                round.next_ask = None;
                Step::WantsToAsk
            }
        }
    }

    fn start_round(&mut self, ring: &Ring, cx: &mut Context) -> Step {
        let period = ring.slot.period;
        self.reader.take_if(|(known, _)| *known != period);
        let (_, reader) = self.reader.get_or_insert_with(|| {
            (
                period,
                DescriptorReader::new(&self.named.address, period).with_client_key(self.client_key.clone()),
            )
        });
        let mut untried = ring.fetch_set(reader.blinded());
        untried.shuffle(&mut cx.rng);
        // A backend that stays away should not cost much more than one that is there.
        if self.failed_rounds > 0 {
            untried.truncate(2);
        }
        if untried.is_empty() {
            self.search = Search::IdleUntil(cx.now.moment + cx.refresh.interval().min(FIRST_RETRY));
            return Step::Nothing;
        }
        self.search = Search::Round(Round {
            untried,
            asked: Vec::new(),
            next_ask: None,
            failure: FetchFailure::Unanswered,
        });
        Step::WantsToAsk
    }

    pub fn ask(&mut self, cx: &mut Context) {
        if let Search::Round(round @ Round { next_ask: None, .. }) = &mut self.search
            && let Some(hsdir) = round.untried.pop()
        {
            round.asked.push((hsdir, cx.now.moment));
            round.next_ask = Some(cx.now.moment + PATIENCE);
            cx.actions.push_back(Action::Fetch { address: self.named.address, hsdir });
        }
    }

    pub fn answer(
        &mut self,
        hsdir: RelayId,
        blinded: Option<BlindedId>,
        result: Result<Vec<u8>, FetchFailure>,
        cx: &mut Context,
    ) -> Step {
        // Whatever we did not ask for is another controller's, or tor's own.
        let (Search::Round(round), &Some((period, ref reader))) = (&mut self.search, &self.reader) else {
            return Step::Nothing;
        };
        let ours = blinded.is_none_or(|blinded| blinded == *reader.blinded());
        let Some(index) = round.asked.iter().position(|(asked, _)| ours && *asked == hsdir) else {
            return Step::Nothing;
        };
        let took = cx.now.moment.since(round.asked.remove(index).1);

        let held = self.held.as_ref().filter(|held| held.period == period).map(|held| &held.descriptor);
        let result = result.and_then(|text| newer_than(held, reader, &text, cx.now.wall));
        let outcome = result.as_ref().map(|_| ()).map_err(Clone::clone);
        cx.report(Notice::Backend(self.named.clone(), BackendNotice::Fetch { hsdir, result: outcome, took }));
        let failure = match result {
            Ok(newer) => {
                return self.end_round(Ok(newer.map(|descriptor| (period, descriptor))), cx);
            }
            Err(failure) => failure,
        };
        let is_bad = matches!(failure, FetchFailure::Invalid(_) | FetchFailure::Garbled);
        // A restricted backend is no fault of the HSDir's, and is reported when the round ends.
        if is_bad
            && !matches!(&failure, FetchFailure::Invalid(error) if error.is_about_access())
            && self.last_bad_descriptor.replace(failure.clone()).as_ref() != Some(&failure)
        {
            let notice = BackendNotice::BadDescriptor { hsdir, failure: failure.clone() };
            cx.report(Notice::Backend(self.named.clone(), notice));
        }
        // Keep the most telling reason.
        if is_bad || round.failure.is_silence() {
            round.failure = failure;
        }
        if !round.untried.is_empty() {
            round.next_ask = None;
            Step::WantsToAsk
        } else if round.asked.is_empty() {
            let failure = round.failure.clone();
            self.end_round(Err(failure), cx)
        } else {
            Step::Nothing
        }
    }

    fn end_round(
        &mut self,
        result: Result<Option<(TimePeriod, Descriptor)>, FetchFailure>,
        cx: &mut Context,
    ) -> Step {
        let (before, first) = (self.state(), self.held.is_none());
        let earlier_failure = std::mem::replace(&mut self.failure, result.as_ref().err().cloned());
        self.failed_rounds = if result.is_ok() { 0 } else { self.failed_rounds + 1 };
        let wait = match (&result, std::mem::take(&mut self.in_burst)) {
            (Ok(_), true) => cx.refresh.after_burst(&mut cx.rng),
            (Ok(_), false) => cx.refresh.next(&mut cx.rng),
            (Err(_), _) => Backoff { first: FIRST_RETRY, longest: cx.refresh.interval() }
                .after(self.failed_rounds, Jitter::draw(&mut cx.rng)),
        };
        let mut next_round = cx.now.moment + wait;

        let mut changed = false;
        match (result, &mut self.held) {
            (Ok(Some((period, descriptor))), _) => changed = self.hold(period, descriptor, cx.now),
            (Ok(None), Some(held)) => held.received = cx.now.wall,
            _ => {}
        }
        // Judged only when an HSDir has just been heard from, so that an outage on our side drops nobody.
        let heard = !self.failure.as_ref().is_some_and(FetchFailure::is_silence);
        if let Some(held) = self.held.as_mut().filter(|_| heard) {
            held.stale = cx.now.moment >= held.renewed + STALE_AFTER || cx.now.wall > held.descriptor.expires;
            if !held.stale {
                next_round = next_round.min(held.renewed + STALE_AFTER);
            }
        }
        (self.search, self.settled) = (Search::IdleUntil(next_round), true);
        self.announce(before, earlier_failure, changed, cx);
        let cause = if first { Cause::Operator } else { Cause::Backend };
        Step::Ended((changed || self.state() != before).then_some(cause))
    }

    /// Returns whether what it lists has changed.
    fn hold(&mut self, period: TimePeriod, descriptor: Descriptor, now: Now) -> bool {
        let (mut renewed, mut points_changed, mut changed) = (now.moment, now.wall, true);
        if let Some(old) = &self.held {
            // A dead backend's descriptor for the next period is new to us but no sign of life. tor dates the
            // signing key's certificate from the upload, to the hour, which bounds how much younger it is.
            if old.period != period {
                let doubt = if old.stale { Duration::ZERO } else { Duration::from_hours(1) };
                let younger =
                    (descriptor.signing_key_expires + doubt).since(old.descriptor.signing_key_expires);
                renewed = renewed.min(old.renewed + younger);
            }
            let (was, is) = (&old.descriptor.listing.points, &descriptor.listing.points);
            if was.len() == is.len() && was.iter().all(|a| is.iter().any(|b| a.auth_key == b.auth_key)) {
                points_changed = old.points_changed;
            }
            changed = old.descriptor.listing != descriptor.listing
                || old.descriptor.restricted != descriptor.restricted;
        }
        self.held =
            Some(Held { descriptor, period, renewed, received: now.wall, points_changed, stale: false });
        changed
    }

    fn announce(
        &mut self,
        before: BackendState,
        earlier_failure: Option<FetchFailure>,
        changed: bool,
        cx: &mut Context,
    ) {
        let (state, now) = (self.state(), cx.now.moment);
        let mut report = |notice| cx.report(Notice::Backend(self.named.clone(), notice));
        let was_failing = earlier_failure.is_some();
        // Other reasons come and go with the HSDir that is asked.
        let is_news = |failure: &FetchFailure| match failure {
            FetchFailure::Invalid(error) if error.is_about_access() => {
                earlier_failure.as_ref() != Some(failure)
            }
            _ => !was_failing,
        };
        if let Some(failure) = self.failure.clone().filter(is_news) {
            report(BackendNotice::Missing { failure, keeps_earlier: state == BackendState::Up });
        }
        let Some(held) = &self.held else { return };
        match state {
            BackendState::Up if before != state || (was_failing && self.failure.is_none()) => {
                report(BackendNotice::Found { points: held.descriptor.listing.points.len() });
            }
            BackendState::Stale if before != state => {
                report(BackendNotice::Stale { unrenewed: now.since(held.renewed) })
            }
            BackendState::Missing if changed => report(BackendNotice::NoPoints),
            _ => {}
        }
        if held.descriptor.wants_pow && !std::mem::replace(&mut self.warned_of_pow, true) {
            report(BackendNotice::WantsPow);
        }
    }
}

/// `None` if `text` is the revision already held.
fn newer_than(
    held: Option<&Descriptor>,
    reader: &DescriptorReader,
    text: &[u8],
    now: UnixTime,
) -> Result<Option<Descriptor>, FetchFailure> {
    if held.is_some_and(|held| held.is_repeated_by(text)) {
        return Ok(None);
    }
    let descriptor = reader.verify(text, now).map_err(FetchFailure::Invalid)?;
    match held {
        Some(held) if descriptor.revision < held.revision => Err(FetchFailure::Outdated),
        Some(held) if descriptor.revision == held.revision => Ok(None),
        _ => Ok(Some(descriptor)),
    }
}

/// A live tor uploads at least every 120 minutes, while HSDirs serve a dead one's descriptor for up to 210.
const STALE_AFTER: Duration = Duration::from_mins(150);
/// Short enough that one silent HSDir does not keep a backend out of the first descriptor.
const PATIENCE: Duration = Duration::from_secs(8);
const FETCH_TIMEOUT: Duration = Duration::from_secs(40);
const FIRST_RETRY: Duration = Duration::from_secs(2);
