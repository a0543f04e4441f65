//! Which introduction points go into which descriptor.
//!
//! A visitor asks one of the HSDirs of the fetch walk, each as likely as the next, and picks one point from its
//! descriptor. A plan gives them all the same page, or each its own.

mod fairness;
mod layout;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::fairness::Shares;
use self::layout::{Candidate, Layout};
use crate::crypto::OnionAddress;
use crate::descriptor::{IntroPoint, Listing};

#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    pub address: OnionAddress,
    /// Never zero.
    pub weight: u32,
    pub listing: &'a Listing,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The size of the fetch walk.
    pub hsdirs: usize,
    /// The most points on a page.
    pub max_points: usize,
    /// The SENDME increment of the consensus.
    pub increment: Option<u8>,
    /// Says who is listed if not everyone can be.
    pub turn: u64,
}

#[derive(Debug)]
pub(super) struct Plan {
    /// Never empty, and none is empty.
    pub descriptors: Vec<Arc<DescriptorContent>>,
    pub listed: BTreeMap<OnionAddress, Allotment>,
    /// Whose share is furthest from its target, if by more than a tenth.
    pub misfit: Option<(OnionAddress, Remedy)>,
}

/// What one descriptor lists, and on whose behalf.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct DescriptorContent {
    /// Its points are in the order of their auth keys.
    pub listing: Listing,
    owners: Vec<OnionAddress>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allotment {
    /// Different ones, over all pages.
    pub points: usize,
    /// The expected share of new visitors, from 0 to 1.
    pub share: f64,
    /// What its weight asks for.
    pub target: f64,
}

/// What would bring a backend's share closer to its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    MorePoints,
    CloserWeights,
}

impl Plan {
    /// `None` if nothing can be listed. As much of `previous` is kept as fairness allows, so that a change to an
    /// unlisted point causes no upload.
    pub fn new(mut offers: Vec<Offer<'_>>, limits: Limits, previous: Option<&Self>) -> Option<Self> {
        // The order of the settings must not matter, or replicas would disagree.
        offers.sort_by_key(|offer| offer.address);
        let candidates = uncontested(&offers, previous);
        let arrange = |pages| {
            let earlier =
                (0..pages).map(|index| previous.map_or(Vec::new(), |plan| plan.seats(index, &offers)));
            fairness::arrange(&candidates, &earlier.collect::<Vec<_>>(), limits)
        };
        let hsdirs = limits.hsdirs.clamp(1, MAX_PAGES);
        let single = (offers.len() <= limits.max_points || hsdirs == 1).then(|| arrange(1));
        let layout = match single {
            Some(single)
                if hsdirs == 1 || (single.backends() == offers.len() && Shares::of(&single).are_fair()) =>
            {
                single
            }
            Some(single) => fairness::better(single, arrange(hsdirs)),
            None => arrange(hsdirs),
        };
        (layout.backends() > 0).then(|| Self::from_layout(&layout, &offers, limits.increment))
    }

    fn from_layout(layout: &Layout<'_>, offers: &[Offer<'_>], increment: Option<u8>) -> Self {
        let mut points = BTreeMap::<_, BTreeSet<_>>::new();
        let pages = layout.pages.iter().filter(|seats| !seats.is_empty()).map(|seats| {
            let mut seats = seats.clone();
            seats.sort_by_key(|seat| seat.point.auth_key);
            seats
                .iter()
                .for_each(|seat| _ = points.entry(seat.backend).or_default().insert(seat.point.auth_key));
            let listed = || seats.iter().map(|seat| offers[seat.backend]);
            let listing = Listing {
                points: seats.iter().map(|seat| seat.point.clone()).collect(),
                // Nothing is negotiated: a client uses the descriptor's increment, and a backend that disagrees
                // or has congestion control off stalls or drops it.
                flow_control: increment
                    .filter(|_| listed().all(|offer| offer.listing.flow_control == increment)),
                single_onion: listed().all(|offer| offer.listing.single_onion),
            };
            Arc::new(DescriptorContent { listing, owners: listed().map(|offer| offer.address).collect() })
        });
        let (pages, shares) = (pages.collect(), Shares::of(layout));
        let allot = |(backend, points): (usize, BTreeSet<_>)| {
            let (share, target) = shares.0[backend];
            (offers[backend].address, Allotment { points: points.len(), share, target })
        };
        Self {
            descriptors: pages,
            listed: points.into_iter().map(allot).collect(),
            misfit: shares.misfit(layout).map(|(backend, remedy)| (offers[backend].address, remedy)),
        }
    }

    /// The page for the HSDir at `place` in the walk.
    pub fn descriptor_for(&self, place: usize) -> &Arc<DescriptorContent> {
        &self.descriptors[place % self.descriptors.len()]
    }

    pub fn is_distinct(&self) -> bool {
        self.descriptors.len() > 1
    }

    pub fn points(&self) -> impl Iterator<Item = &IntroPoint> {
        self.descriptors.iter().flat_map(|page| &page.listing.points)
    }

    /// Each point on a page whose backend is still on offer, with that backend's index.
    fn seats(&self, place: usize, offers: &[Offer<'_>]) -> Vec<(usize, &IntroPoint)> {
        let index = |owner| offers.binary_search_by_key(owner, |offer| offer.address).ok();
        self.descriptor_for(place)
            .entries()
            .filter_map(|(owner, point)| Some((index(owner)?, point)))
            .collect()
    }
}

impl DescriptorContent {
    /// Whether `other` says the same, in whatever order.
    pub fn matches(&self, other: &Listing) -> bool {
        let mut other = other.clone();
        other.points.sort_by_key(|point| point.auth_key);
        self.listing == other
    }

    fn entries(&self) -> impl Iterator<Item = (&OnionAddress, &IntroPoint)> {
        self.owners.iter().zip(&self.listing.points)
    }
}

/// Each backend's points, less those whose auth key is offered twice. Clients look a point up by that key, so
/// one backend could spoil another's point by copying it. The key stays only with whoever had it listed.
fn uncontested<'a>(offers: &[Offer<'a>], previous: Option<&Plan>) -> Vec<Candidate<'a>> {
    let mut claims = BTreeMap::<_, usize>::new();
    for point in offers.iter().flat_map(|offer| &offer.listing.points) {
        *claims.entry(&point.auth_key).or_default() += 1;
    }
    let was_listed = |entry| {
        previous
            .iter()
            .flat_map(|plan| &plan.descriptors)
            .any(|page| page.entries().any(|listed| listed == entry))
    };
    let candidates = offers.iter().map(|offer| {
        let is_own =
            |point: &&'a IntroPoint| claims[&point.auth_key] == 1 || was_listed((&offer.address, *point));
        let mut points: Vec<_> = offer.listing.points.iter().filter(is_own).collect();
        points.sort_by_key(|point| (point.relay, point.auth_key));
        points.dedup_by_key(|point| point.relay);
        // Relays' identities are public and can be chosen, while auth keys are random.
        points.sort_by_key(|point| point.auth_key);
        Candidate { weight: offer.weight.into(), points }
    });
    candidates.collect()
}

/// Twice the public network's fetch walk. It bounds the work that a consensus can cause.
const MAX_PAGES: usize = 12;

#[cfg(test)]
mod tests;
