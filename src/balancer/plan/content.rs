//! One descriptor of a finished plan, before it is signed.
//!
//! A descriptor has one `flow-control` line and one `single-onion-service` line for all of its introduction points,
//! so it carries each only if every backend that it lists does.

use super::Offer;
use super::layout::Entry;
use crate::crypto::OnionAddress;
use crate::descriptor::{IntroPoint, Listing};

/// What one descriptor lists, and on whose behalf.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct DescriptorContent {
    /// Its points are in the order of their auth keys.
    pub listing: Listing,
    /// The backend of each point, in the same order.
    owners: Vec<OnionAddress>,
}

impl DescriptorContent {
    /// `increment` is the SENDME increment of the consensus.
    pub(super) fn new(mut entries: Vec<Entry<'_>>, offers: &[Offer<'_>], increment: Option<u8>) -> Self {
        entries.sort_by_key(|entry| entry.point.auth_key);
        let backends = || entries.iter().map(|entry| &offers[entry.backend]);
        // Nothing is negotiated: a client uses the descriptor's increment, and a backend that disagrees or has
        // congestion control off stalls or drops it.
        let all_use_increment = backends().all(|offer| offer.listing.flow_control == increment);
        let listing = Listing {
            points: entries.iter().map(|entry| entry.point.clone()).collect(),
            flow_control: if all_use_increment { increment } else { None },
            single_onion: backends().all(|offer| offer.listing.single_onion),
        };
        Self { listing, owners: backends().map(|offer| offer.address).collect() }
    }

    /// For the `ob_config` check. Without options, a descriptor suits every backend.
    pub fn of_one_backend(backend: OnionAddress, points: &[IntroPoint]) -> Self {
        let mut points = points.to_vec();
        points.sort_by_key(|point| point.auth_key);
        Self { owners: vec![backend; points.len()], listing: Listing { points, ..Listing::default() } }
    }

    /// Whether `other` says the same, with its points in whatever order.
    pub fn matches(&self, other: &Listing) -> bool {
        let mut other = other.clone();
        other.points.sort_by_key(|point| point.auth_key);
        self.listing == other
    }

    pub(super) fn points_with_owners(&self) -> impl Iterator<Item = (&OnionAddress, &IntroPoint)> {
        self.owners.iter().zip(&self.listing.points)
    }
}
