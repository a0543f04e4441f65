//! The search for the descriptors of a service that were published before this daemon took it on.

use std::collections::VecDeque;
use std::time::Duration;

use rand::seq::SliceRandom;

use super::context::Context;
use super::requests::{Fetch, FetchPurpose};
use crate::config::WantedService;
use crate::crypto::{BlindedId, OnionAddress, RelayId};
use crate::descriptor::{Listing, ServedDescriptor};
use crate::time::Moment;

/// Two HSDirs that agree speak for the rest. One alone may have missed the last upload.
const ANSWERS_THAT_AGREE: usize = 2;
/// An HSDir that has restarted or is new has nothing, and a private service must not pass for a new one by that.
const ANSWERS_OF_NOTHING: usize = 4;
const WAIT_BEFORE_NEXT_HSDIR: Duration = Duration::from_secs(8);
/// What a revision counter gains in a minute. The distinct descriptors of one round are no further apart.
const ONE_ROUND: u64 = 60 * 32_768;

pub(super) struct InheritedLookup {
    pub blinded: BlindedId,
    /// Those that clients ask, in their order.
    pub hsdirs: Vec<RelayId>,
    last_fetch: Moment,
    unasked: VecDeque<RelayId>,
    open: usize,
    /// Those that have left a fetch unanswered.
    silent: Vec<RelayId>,
    /// `None` for an HSDir that holds nothing.
    answers: Vec<Option<ServedDescriptor>>,
    /// With unequal weights a light backend may be in only one of several descriptors that are otherwise alike.
    has_unequal_weights: bool,
}

impl InheritedLookup {
    pub fn start(
        service: &WantedService,
        blinded: BlindedId,
        hsdirs: Vec<RelayId>,
        cx: &mut Context,
    ) -> Self {
        let mut unasked = hsdirs.clone();
        unasked.shuffle(&mut cx.rng);
        Self {
            blinded,
            last_fetch: cx.now.moment,
            hsdirs,
            unasked: unasked.into(),
            open: 0,
            silent: Vec::new(),
            answers: Vec::new(),
            has_unequal_weights: service.backends.windows(2).any(|pair| pair[0].weight != pair[1].weight),
        }
    }

    fn answers_needed(&self) -> usize {
        let listing_of = |index: usize| self.answers[index].as_ref().map(|served| &served.listing);
        let do_answers_differ = (1..self.answers.len()).any(|index| listing_of(index) != listing_of(0));
        let is_anything_published = self.newest().is_some();
        if do_answers_differ || (self.has_unequal_weights && is_anything_published) {
            usize::MAX
        } else if self.has_found_nothing() {
            ANSWERS_OF_NOTHING
        } else {
            ANSWERS_THAT_AGREE
        }
    }

    fn has_found_nothing(&self) -> bool {
        !self.answers.is_empty() && self.newest().is_none()
    }

    /// Silence does not show that a service is public, so it takes a descriptor or an answer from half of them.
    fn knows_too_little(&self) -> bool {
        self.newest().is_none() && 2 * self.answers.len() < self.hsdirs.len()
    }

    pub fn is_over(&self) -> bool {
        self.answers.len() >= self.answers_needed() || (self.unasked.is_empty() && self.open == 0)
    }

    pub fn next_request_at(&self) -> Option<Moment> {
        if self.is_over() || self.unasked.is_empty() {
            return None;
        }
        // Visitors may be finding nothing either, so one slow HSDir must not hold the start up.
        let spare = usize::from(self.has_found_nothing());
        let are_enough_open = self.answers.len() + self.open >= self.answers_needed().saturating_add(spare);
        // tor may refuse every fetch at once.
        let is_second_try = self.unasked.front().is_some_and(|hsdir| self.silent.contains(hsdir));
        Some(if are_enough_open || (is_second_try && self.knows_too_little()) {
            self.last_fetch + WAIT_BEFORE_NEXT_HSDIR
        } else {
            self.last_fetch
        })
    }

    pub fn ask_next_hsdir(&mut self, address: OnionAddress, cx: &mut Context) {
        let Some(hsdir) = self.unasked.pop_front() else { return };
        self.open += 1;
        self.last_fetch = cx.now.moment;
        cx.fetch(Fetch { purpose: FetchPurpose::Inherited, address, blinded: self.blinded, hsdir });
    }

    pub fn hsdir_answered(&mut self, served: Option<ServedDescriptor>) {
        self.open = self.open.saturating_sub(1);
        self.answers.push(served);
    }

    pub fn hsdir_was_silent(&mut self, hsdir: RelayId) {
        self.open = self.open.saturating_sub(1);
        let is_first_try = !self.silent.contains(&hsdir);
        if is_first_try {
            self.silent.push(hsdir);
        }
        if is_first_try || self.knows_too_little() {
            self.unasked.push_back(hsdir);
        }
    }

    pub fn newest(&self) -> Option<&ServedDescriptor> {
        self.answers.iter().flatten().max_by_key(|served| served.revision)
    }

    /// What the newest round of uploads listed: one listing for each distinct descriptor.
    pub fn newest_listings(&self) -> Vec<Listing> {
        let newest = self.newest().map(|served| served.revision).unwrap_or_default();
        let of_newest_round =
            self.answers.iter().flatten().filter(|served| newest - served.revision <= ONE_ROUND);
        let mut listings = Vec::new();
        for listing in of_newest_round.filter_map(|served| served.listing.as_ref()) {
            if !listings.contains(listing) {
                listings.push(listing.clone());
            }
        }
        listings
    }
}
