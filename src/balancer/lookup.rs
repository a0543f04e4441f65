//! One search for a backend's descriptor: as a client does, it asks one HSDir after another until one has it.

use std::sync::Arc;
use std::time::Duration;

use rand::seq::SliceRandom;

use super::context::Context;
use super::failure::FetchFailure;
use super::requests::{Fetch, FetchPurpose, Priority};
use crate::crypto::{BlindedId, ClientKey, OnionAddress, RelayId, TimePeriod};
use crate::descriptor::{Descriptor, DescriptorReader};
use crate::directory::Ring;
use crate::time::{Moment, UnixTime};

/// Short enough that one silent HSDir does not keep a backend out of the first descriptor.
const WAIT_BEFORE_NEXT_HSDIR: Duration = Duration::from_secs(8);
/// A backend that stays away should not cost much more than one that is there.
const HSDIRS_ON_RETRY: usize = 2;

/// Reads one backend's descriptors of one period. It is kept between lookups, since blinding a key is costly.
pub(super) struct PeriodReader {
    pub period: TimePeriod,
    reader: DescriptorReader,
}

pub(super) enum Fetched {
    /// The revision that was known already.
    Same,
    Newer(Descriptor),
}

impl PeriodReader {
    pub fn new(address: OnionAddress, period: TimePeriod, client_key: Option<Arc<ClientKey>>) -> Self {
        Self { period, reader: DescriptorReader::new(&address, period).with_client_key(client_key) }
    }

    pub fn blinded(&self) -> &BlindedId {
        self.reader.blinded()
    }

    /// Verifies `text`, and never goes back behind `known`, which must be of the same period.
    pub fn read(
        &self,
        text: &[u8],
        known: Option<&Descriptor>,
        now: UnixTime,
    ) -> Result<Fetched, FetchFailure> {
        if known.is_some_and(|known| known.is_repeated_by(text)) {
            return Ok(Fetched::Same);
        }
        let descriptor = self.reader.verify(text, now).map_err(FetchFailure::Invalid)?;
        match known {
            Some(known) if descriptor.revision < known.revision => Err(FetchFailure::Outdated),
            Some(known) if descriptor.revision == known.revision => Ok(Fetched::Same),
            _ => Ok(Fetched::Newer(descriptor)),
        }
    }
}

pub(super) struct Lookup {
    address: OnionAddress,
    /// The last is next.
    untried: Vec<RelayId>,
    asked: Vec<RelayId>,
    /// When to ask the next HSDir, even if those that were asked stay silent.
    next_fetch: Moment,
    is_last_fetch_open: bool,
    /// The most telling one so far.
    failure: FetchFailure,
}

impl Lookup {
    /// `None` if the ring has no HSDirs.
    pub fn start(
        address: OnionAddress,
        reader: &PeriodReader,
        ring: &Ring,
        failed_lookups: u32,
        cx: &mut Context,
    ) -> Option<Self> {
        let mut untried = ring.fetch_set(reader.reader.blinded());
        if untried.is_empty() {
            return None;
        }
        untried.shuffle(&mut cx.rng);
        if failed_lookups > 0 {
            untried.truncate(HSDIRS_ON_RETRY);
        }
        Some(Self {
            address,
            untried,
            asked: Vec::new(),
            next_fetch: cx.now.moment,
            is_last_fetch_open: false,
            failure: FetchFailure::Unanswered,
        })
    }

    /// Goes next to an HSDir that the backend says has its latest descriptor. It must be a responsible one, since a
    /// backend may not choose whom we talk to.
    pub fn prefer(&mut self, confirmed: &[RelayId], responsible: &[RelayId]) {
        let is_fit = |hsdir: &&RelayId| responsible.contains(hsdir) && !self.asked.contains(hsdir);
        if let Some(&preferred) = confirmed.iter().find(is_fit) {
            self.untried.retain(|hsdir| *hsdir != preferred);
            self.untried.push(preferred);
        }
    }

    /// A routine lookup is in no hurry, and gives each HSDir its full time.
    pub fn next_request_at(&self, priority: Priority) -> Option<Moment> {
        let awaits_answer = priority == Priority::Routine && self.is_last_fetch_open;
        (!self.untried.is_empty() && !awaits_answer).then_some(self.next_fetch)
    }

    pub fn ask_next_hsdir(&mut self, reader: &PeriodReader, cx: &mut Context) {
        let Some(hsdir) = self.untried.pop() else { return };
        self.asked.push(hsdir);
        self.next_fetch = cx.now.moment + WAIT_BEFORE_NEXT_HSDIR;
        self.is_last_fetch_open = true;
        let blinded = *reader.reader.blinded();
        cx.fetch(Fetch { purpose: FetchPurpose::Backend, address: self.address, blinded, hsdir });
    }

    /// One HSDir has given nothing usable. Returns why the whole lookup has failed, if that was the last.
    pub fn fetch_failed(&mut self, failure: FetchFailure, cx: &Context) -> Option<FetchFailure> {
        if failure.is_bad_descriptor() || self.failure.is_silence() {
            self.failure = failure;
        }
        self.next_fetch = self.next_fetch.min(cx.now.moment);
        self.is_last_fetch_open = false;
        let is_over =
            self.untried.is_empty() && !cx.requests.has_open_fetch(FetchPurpose::Backend, self.address);
        is_over.then(|| self.failure.clone())
    }
}
