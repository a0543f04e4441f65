//! Finds the introduction points of each backend that may be listed.
//!
//! Clients look a point up by its auth key, so one backend could spoil another's point by copying that key. An auth
//! key that is offered twice therefore stays only with the backend that had it listed already. Of a backend's
//! points on one relay, only one is kept.

use std::collections::BTreeMap;

use super::offer::Offer;
use crate::crypto::OnionAddress;
use crate::descriptor::IntroPoint;

/// A backend as the search sees it.
pub struct Candidate<'a> {
    pub weight: f64,
    /// Each is on a different relay. They are in the order of their auth keys.
    pub points: Vec<&'a IntroPoint>,
}

/// Returns one candidate for each offer, in the same order. `was_listed` says whether the previous plan listed a
/// point for a backend.
pub fn from_offers<'a>(
    offers: &[Offer<'a>],
    was_listed: impl Fn(&OnionAddress, &IntroPoint) -> bool,
) -> Vec<Candidate<'a>> {
    let mut times_offered = BTreeMap::<_, usize>::new();
    for point in offers.iter().flat_map(|offer| &offer.listing.points) {
        *times_offered.entry(&point.auth_key).or_default() += 1;
    }

    let mut candidates = Vec::with_capacity(offers.len());
    for offer in offers {
        let mut points = Vec::from_iter(&offer.listing.points);
        points.retain(|point| times_offered[&point.auth_key] == 1 || was_listed(&offer.address, point));
        points.sort_by(|one, other| one.relay.cmp(&other.relay).then(one.auth_key.cmp(&other.auth_key)));
        points.dedup_by_key(|point| point.relay);
        // Earlier points are listed first. A relay can choose its identity, while auth keys are random.
        points.sort_by_key(|point| point.auth_key);
        candidates.push(Candidate { weight: offer.weight.into(), points });
    }
    candidates
}
