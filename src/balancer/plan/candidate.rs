//! Finds the introduction points of each backend that may be listed.
//!
//! Of a backend's points on one relay, or with one auth key, only one is kept. A point that another backend has in
//! its descriptor too is kept for both, since nothing shows which of them has copied it.

use std::collections::{BTreeMap, BTreeSet};

use super::Offer;
use crate::descriptor::{IntroPoint, Listing};

/// A backend as the search sees it.
pub struct Candidate<'a> {
    pub weight: f64,
    /// Each is on a different relay. They are in the order of their auth keys, and no two have the same.
    pub points: Vec<&'a IntroPoint>,
    /// Those of `points` whose auth key no other backend has in its descriptor.
    pub uncontested: Vec<&'a IntroPoint>,
}

/// Returns one candidate for each offer, in the same order. `left_out` has the listings of the other backends.
pub fn from_offers<'a>(offers: &[Offer<'a>], left_out: &[&Listing]) -> Vec<Candidate<'a>> {
    let mut claimants = BTreeMap::<_, usize>::new();
    for listing in offers.iter().map(|offer| offer.listing).chain(left_out.iter().copied()) {
        let auth_keys: BTreeSet<_> = listing.points.iter().map(|point| point.auth_key).collect();
        for auth_key in auth_keys {
            *claimants.entry(auth_key).or_default() += 1;
        }
    }
    let is_contested = |point: &IntroPoint| claimants[&point.auth_key] > 1;

    let mut candidates = Vec::with_capacity(offers.len());
    for offer in offers {
        let mut points = Vec::from_iter(&offer.listing.points);
        points.sort_by(|one, other| {
            let by_contest = is_contested(one).cmp(&is_contested(other));
            one.relay.cmp(&other.relay).then(by_contest).then(one.auth_key.cmp(&other.auth_key))
        });
        points.dedup_by_key(|point| point.relay);
        // Earlier points are listed first. A relay can choose its identity, while auth keys are random.
        points.sort_by_key(|point| point.auth_key);
        points.dedup_by_key(|point| point.auth_key);
        let uncontested = points.iter().copied().filter(|point| !is_contested(point)).collect();
        candidates.push(Candidate { weight: offer.weight.into(), points, uncontested });
    }
    candidates
}
