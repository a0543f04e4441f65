//! Chooses which introduction points go into which descriptor.
//!
//! A client fetches the descriptor from one of several HSDirs (six on the public network), each as likely as the
//! next, and then picks one of its introduction points at random. A backend's share of new clients therefore
//! follows from how many of its points each HSDir's descriptor lists. A [`Plan`] gives every HSDir the same
//! descriptor if that lists every backend and makes the shares follow the weights. Otherwise it gives each HSDir a
//! descriptor of its own.
//!
//! The work is done in these files, in this order:
//!
//! 1. [`candidate`] finds the points of each backend that may be listed.
//! 2. [`coverage`] keeps what the previous plan listed, and gives every backend at least one point.
//! 3. [`resize`] adds and removes points, so that each backend has the number that [`quota`] allots to it.
//! 4. [`refine`] tries single changes if the shares are still too far from the weights.
//! 5. [`contested`] avoids points that one backend may have copied from another.
//!
//! [`search`] runs steps 2 to 4, which all work on a [`layout`] and are judged by its [`shares`]. [`length`] decides
//! how many points a descriptor may have in that search.

mod candidate;
mod carried;
mod content;
mod contested;
mod coverage;
mod layout;
mod length;
mod quota;
mod refine;
mod resize;
mod search;
mod shares;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::layout::{Entry, Layout};
use self::shares::Shares;
use crate::crypto::OnionAddress;
use crate::descriptor::{IntroPoint, Listing};

/// A backend that may be listed, with what its own descriptor lists.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub address: OnionAddress,
    /// Never zero.
    pub weight: u32,
    pub listing: &'a Listing,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// How many HSDirs clients fetch from: `hsdir_n_replicas` times `hsdir_spread_fetch`.
    pub hsdirs: usize,
    /// The most introduction points in one descriptor.
    pub max_points: usize,
    /// The SENDME increment of the consensus.
    pub increment: Option<u8>,
    /// If not every backend can be listed, they take turns, and this number says whose turn it is.
    pub turn: u64,
}

pub(super) use self::carried::Published;
pub(super) use self::content::DescriptorContent;
pub use self::shares::Remedy;

/// The introduction points that one service publishes, descriptor by descriptor.
#[derive(Debug)]
pub(super) struct Plan {
    /// There is at least one. Each lists at least one point, unless the plan is [empty](Self::empty).
    pub descriptors: Vec<Arc<DescriptorContent>>,
    /// The backends that have a point in some descriptor.
    pub listed: BTreeMap<OnionAddress, Allotment>,
    /// If some share is too far from its target: the backend to tell the operator about, and the cure.
    pub misfit: Option<(OnionAddress, Remedy)>,
}

impl Plan {
    /// Returns `None` if no point can be listed. As much of `previous` is kept as the weights allow, so that a
    /// change to an unlisted point causes no upload. `left_out` has the listings of the service's backends that are
    /// not on offer, such as drained ones.
    pub fn new(
        mut offers: Vec<Offer<'_>>,
        left_out: &[&Listing],
        limits: Limits,
        previous: Option<&Self>,
    ) -> Option<Self> {
        // The order of the config must not matter, or two daemons for one service would disagree.
        offers.sort_by_key(|offer| offer.address);
        let candidates = candidate::from_offers(&offers, left_out);
        let previous_entries = |place| previous.map_or(Vec::new(), |plan| plan.entries_at(place, &offers));
        let mut layout = length::shortest_layout(&candidates, previous_entries, limits);
        if layout.backend_count() == 0 {
            return None;
        }
        contested::prefer_uncontested(&mut layout);
        Some(Self::from_layout(&layout, &offers, limits.increment))
    }

    /// Keeps the published points that may be those of backends which have not answered. See [`carried`].
    pub fn carrying(mut offers: Vec<Offer<'_>>, published: &Published<'_>, limits: Limits) -> Option<Self> {
        offers.sort_by_key(|offer| offer.address);
        let descriptors = carried::descriptors(&offers, published, limits);
        let listed = carried::allotments(&descriptors, &offers);
        (!descriptors.is_empty()).then_some(Self { descriptors, listed, misfit: None })
    }

    /// For a service that is withdrawn.
    pub fn empty() -> Self {
        Self { descriptors: vec![Arc::default()], listed: BTreeMap::new(), misfit: None }
    }

    /// The descriptor for an HSDir. `place` is that HSDir's index among those that clients fetch from.
    pub fn descriptor_for(&self, place: usize) -> &Arc<DescriptorContent> {
        &self.descriptors[place % self.descriptors.len()]
    }

    /// Whether the HSDirs get different descriptors.
    pub fn is_distinct(&self) -> bool {
        self.descriptors.len() > 1
    }

    /// The points of every descriptor. One that is in several comes once for each.
    pub fn points(&self) -> impl Iterator<Item = &IntroPoint> {
        self.descriptors.iter().flat_map(|descriptor| &descriptor.listing.points)
    }

    pub fn points_of(&self, backend: OnionAddress) -> impl Iterator<Item = &IntroPoint> {
        let all = self.descriptors.iter().flat_map(|descriptor| descriptor.points_with_owners());
        all.filter(move |(owner, _)| **owner == backend).map(|(_, point)| point)
    }

    fn from_layout(layout: &Layout<'_>, offers: &[Offer<'_>], increment: Option<u8>) -> Self {
        let mut descriptors = Vec::new();
        for entries in layout.descriptors.iter().filter(|entries| !entries.is_empty()) {
            descriptors.push(Arc::new(DescriptorContent::new(entries.clone(), offers, increment)));
        }

        let mut auth_keys = BTreeMap::<usize, BTreeSet<_>>::new();
        for entry in layout.descriptors.iter().flatten() {
            auth_keys.entry(entry.backend).or_default().insert(&entry.point.auth_key);
        }
        let shares = Shares::of(layout);
        let mut listed = BTreeMap::new();
        for (backend, keys) in auth_keys {
            let share = shares.of_backend(backend);
            let allotment = Allotment { points: keys.len(), share: share.expected, target: share.target };
            listed.insert(offers[backend].address, allotment);
        }

        let misfit = shares.most_uneven(layout).map(|(backend, remedy)| (offers[backend].address, remedy));
        Self { descriptors, listed, misfit }
    }

    /// What the descriptor for `place` lists of the backends that are among `offers`, which are sorted by address.
    fn entries_at(&self, place: usize, offers: &[Offer<'_>]) -> Vec<Entry<'_>> {
        let mut entries = Vec::new();
        for (owner, point) in self.descriptor_for(place).points_with_owners() {
            if let Ok(backend) = offers.binary_search_by_key(owner, |offer| offer.address) {
                entries.push(Entry { backend, point });
            }
        }
        entries
    }
}

#[cfg(test)]
mod tests;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allotment {
    /// How many of its points are listed. A point that is in several descriptors counts once.
    pub points: usize,
    /// The expected share of new clients, from 0 to 1.
    pub share: f64,
    /// The share that its weight asks for.
    pub target: f64,
}
