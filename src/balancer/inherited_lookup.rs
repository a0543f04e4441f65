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
const WAIT_BEFORE_NEXT_HSDIR: Duration = Duration::from_secs(8);
/// While none of them answers, they are all asked again: for this long, once tor has reached some other HSDir.
const LONGEST_SILENCE: Duration = Duration::from_mins(10);
/// What a revision counter gains in a minute. The distinct descriptors of one round are no further apart.
const ONE_ROUND: u64 = 60 * 32_768;

pub(super) struct InheritedLookup {
    pub blinded: BlindedId,
    /// The last time at which nothing showed that tor can reach the network.
    last_in_doubt: Moment,
    last_fetch: Moment,
    unasked: VecDeque<RelayId>,
    open: usize,
    /// Those that have left a fetch unanswered.
    silent: Vec<RelayId>,
    /// `None` for an HSDir that holds nothing which we can read.
    answers: Vec<Option<(u64, Listing)>>,
    /// With unequal weights a light backend may be in only one of several descriptors that are otherwise alike.
    has_unequal_weights: bool,
}

impl InheritedLookup {
    pub fn start(
        service: &WantedService,
        blinded: BlindedId,
        mut hsdirs: Vec<RelayId>,
        cx: &mut Context,
    ) -> Self {
        hsdirs.shuffle(&mut cx.rng);
        Self {
            blinded,
            last_in_doubt: cx.now.moment,
            last_fetch: cx.now.moment,
            unasked: hsdirs.into(),
            open: 0,
            silent: Vec::new(),
            answers: Vec::new(),
            has_unequal_weights: service.backends.windows(2).any(|pair| pair[0].weight != pair[1].weight),
        }
    }

    fn answers_needed(&self) -> usize {
        let listing_of = |index: usize| self.answers[index].as_ref().map(|(_, listing)| listing);
        let do_answers_differ = (1..self.answers.len()).any(|index| listing_of(index) != listing_of(0));
        let is_anything_published = self.answers.iter().any(Option::is_some);
        if do_answers_differ || (self.has_unequal_weights && is_anything_published) {
            usize::MAX
        } else {
            ANSWERS_THAT_AGREE
        }
    }

    pub fn is_over(&self) -> bool {
        self.answers.len() >= self.answers_needed() || (self.unasked.is_empty() && self.open == 0)
    }

    pub fn next_request_at(&self) -> Option<Moment> {
        if self.is_over() || self.unasked.is_empty() {
            return None;
        }
        let are_enough_open = self.answers.len() + self.open >= self.answers_needed();
        // tor may refuse every fetch at once.
        let is_second_try = self.unasked.front().is_some_and(|hsdir| self.silent.contains(hsdir));
        Some(if are_enough_open || is_second_try {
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
        self.answers.push(served.and_then(|served| Some((served.revision, served.listing?))));
    }

    pub fn doubt_the_network(&mut self, now: Moment) {
        self.last_in_doubt = now;
    }

    pub fn hsdir_was_silent(&mut self, hsdir: RelayId, now: Moment) {
        self.open = self.open.saturating_sub(1);
        let is_first_try = !self.silent.contains(&hsdir);
        let is_all_silence = self.answers.is_empty() && now < self.last_in_doubt + LONGEST_SILENCE;
        if is_first_try {
            self.silent.push(hsdir);
        }
        if is_first_try || is_all_silence {
            self.unasked.push_back(hsdir);
        }
    }

    /// What the newest round of uploads listed: one listing for each distinct descriptor.
    pub fn newest_listings(&self) -> Vec<Listing> {
        let found = || self.answers.iter().flatten();
        let newest = found().map(|(revision, _)| *revision).max().unwrap_or_default();
        let mut listings = Vec::new();
        for (revision, listing) in found() {
            if newest - revision <= ONE_ROUND && !listings.contains(listing) {
                listings.push(listing.clone());
            }
        }
        listings
    }
}
