//! Which introduction points go into the descriptor.

use std::collections::{BTreeMap, BTreeSet};

use crate::crypto::{OnionAddress, RelayId};
use crate::descriptor::{IntroPoint, Listing};

/// What the frontend lists, and on whose behalf.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Selection {
    pub listing: Listing,
    /// The backend of each point, in the same order.
    owners: Vec<OnionAddress>,
}

impl Selection {
    /// Chooses from what each backend offers, the same number from each where their relays allow.
    ///
    /// `increment` is the SENDME increment of the consensus. The points of `previous` are kept if they are all
    /// still on offer and as fairly spread, so that a change to an unlisted point causes no upload.
    pub fn new(
        offers: &[(OnionAddress, &Listing)],
        max_points: usize,
        increment: Option<u8>,
        previous: Option<&Self>,
    ) -> Self {
        let (mut selection, candidates) = (Self::default(), uncontested(offers, previous));
        for (backend, point) in Matching::fill(&candidates, max_points) {
            selection.owners.push(offers[backend].0);
            selection.listing.points.push(point.clone());
        }
        let listed = || {
            offers.iter().filter(|(address, _)| selection.owners.contains(address)).map(|(_, offer)| offer)
        };
        // Nothing is negotiated: a client uses the descriptor's increment, and a backend that disagrees or has
        // congestion control off stalls or drops it.
        let flow_control = increment.filter(|_| listed().all(|offer| offer.flow_control == increment));
        let single_onion = listed().all(|offer| offer.single_onion);
        if let Some(previous) = previous.filter(|previous| previous.is_as_good_as(&selection, offers)) {
            selection.owners.clone_from(&previous.owners);
            selection.listing.points.clone_from(&previous.listing.points);
        }
        (selection.listing.flow_control, selection.listing.single_onion) = (flow_control, single_onion);
        selection
    }

    pub fn points_of(&self, backend: &OnionAddress) -> usize {
        self.owners.iter().filter(|owner| *owner == backend).count()
    }

    pub fn backends(&self) -> usize {
        BTreeSet::from_iter(&self.owners).len()
    }

    fn is_as_good_as(&self, other: &Self, offers: &[(OnionAddress, &Listing)]) -> bool {
        let on_offer = |(owner, point): (&OnionAddress, &IntroPoint)| {
            offers.iter().any(|(address, offer)| address == owner && offer.points.contains(point))
        };
        self.owners.len() == other.owners.len()
            && self.owners.iter().all(|owner| self.points_of(owner) == other.points_of(owner))
            && self.owners.iter().zip(&self.listing.points).all(on_offer)
    }
}

/// Each backend's points, less those whose auth key is offered twice. Clients look a point up by that key, so
/// one backend could spoil another's point by copying it. The key stays only with whoever had it listed.
fn uncontested<'a>(
    offers: &[(OnionAddress, &'a Listing)],
    previous: Option<&Selection>,
) -> Vec<Vec<&'a IntroPoint>> {
    let mut claims = BTreeMap::<_, usize>::new();
    offers
        .iter()
        .flat_map(|(_, offer)| &offer.points)
        .for_each(|point| *claims.entry(&point.auth_key).or_default() += 1);
    let was_listed = |backend, point| {
        previous.is_some_and(|previous| {
            previous.owners.iter().zip(&previous.listing.points).any(|pair| pair == (backend, point))
        })
    };
    let of_backend = offers.iter().map(|(backend, offer)| {
        offer
            .points
            .iter()
            .filter(|point| claims[&point.auth_key] == 1 || was_listed(backend, *point))
            .collect()
    });
    of_backend.collect()
}

/// Gives relays to backends. A client finds a point by its relay and always gets the first entry, so a second
/// point on one relay would get no visitors and could keep clients from ever fetching a newer descriptor.
struct Matching<'a> {
    offers: &'a [Vec<&'a IntroPoint>],
    taken: BTreeMap<RelayId, (usize, &'a IntroPoint)>,
}

impl<'a> Matching<'a> {
    /// Returns every backend's first point, then every backend's second, so that any prefix is fair.
    fn fill(offers: &'a [Vec<&'a IntroPoint>], max_points: usize) -> Vec<(usize, &'a IntroPoint)> {
        let mut matching = Self { offers, taken: BTreeMap::new() };
        // A second point for only some backends would double their share.
        let each = if offers.len() * POINTS_EACH <= max_points { POINTS_EACH } else { 1 };
        for level in 0..FEWEST_POINTS {
            let limit = if level < each { max_points } else { FEWEST_POINTS.min(max_points) };
            for backend in 0..offers.len() {
                if matching.taken.len() < limit {
                    matching.add_point(backend, &mut BTreeSet::new());
                }
            }
        }
        let mut levels = vec![0; offers.len()];
        let mut chosen: Vec<_> = matching.taken.into_values().collect();
        chosen.sort_by_cached_key(|&(backend, _)| {
            levels[backend] += 1;
            (levels[backend], backend)
        });
        chosen
    }

    /// Finds the backend one more relay, moving other backends to their spare points if that frees one.
    fn add_point(&mut self, backend: usize, tried: &mut BTreeSet<RelayId>) -> bool {
        let points = &self.offers[backend];
        let free = points.iter().find(|point| !self.taken.contains_key(&point.relay));
        let found = free.or_else(|| {
            points.iter().find(|point| match self.taken.get(&point.relay) {
                Some(&(holder, _)) => {
                    holder != backend && tried.insert(point.relay) && self.add_point(holder, tried)
                }
                None => false,
            })
        });
        found.inspect(|point| _ = self.taken.insert(point.relay, (backend, point))).is_some()
    }
}

const POINTS_EACH: usize = 2;
/// As many as a lone tor publishes.
const FEWEST_POINTS: usize = 3;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::crypto::IdentityKey;

    fn offer(backend: u8, relays: &[u8]) -> (OnionAddress, Listing) {
        let point = |&relay| IntroPoint {
            auth_key: [[backend, relay]; 16].as_flattened().try_into().unwrap(),
            relay: RelayId([relay; 20]),
            link_specifiers: Box::new([]),
            onion_key: [0; 32],
            enc_key: [0; 32],
            enc_key_edwards: [0; 32],
        };
        let listing = Listing {
            points: relays.iter().map(point).collect(),
            flow_control: Some(31),
            single_onion: true,
        };
        (IdentityKey::from_seed(&[backend; 32]).address(), listing)
    }

    fn select(
        offers: &[(OnionAddress, Listing)],
        max_points: usize,
        previous: Option<&Selection>,
    ) -> Selection {
        let offers: Vec<_> = offers.iter().map(|(address, listing)| (*address, listing)).collect();
        Selection::new(&offers, max_points, Some(31), previous)
    }

    fn counts(relays: &[Vec<u8>], max_points: usize) -> Vec<usize> {
        let offers: Vec<_> = (0..).zip(relays).map(|(backend, relays)| offer(backend, relays)).collect();
        let selection = select(&offers, max_points, None);
        offers.iter().map(|(address, _)| selection.points_of(address)).collect()
    }

    #[test]
    fn two_each_at_least_three_and_at_most_twenty() {
        let apart =
            |backends: u8| (0..backends).map(|n| vec![3 * n, 3 * n + 1, 3 * n + 2]).collect::<Vec<_>>();
        assert_eq!(counts(&apart(1), 20), [3]);
        assert_eq!(counts(&apart(2), 20), [2, 2]);
        assert_eq!(counts(&apart(10), 20), [2; 10]);
        assert_eq!(counts(&apart(11), 20), [1; 11]);
        assert_eq!(counts(&apart(25), 20).iter().sum::<usize>(), 20);
        assert_eq!(counts(&apart(1), 2), [2]);
        assert_eq!(counts(&[vec![1], vec![2, 3, 4]], 20), [1, 2]);
    }

    #[test]
    fn a_backend_makes_way_for_one_that_has_no_other_relay() {
        assert_eq!(counts(&[vec![1, 2], vec![2, 3], vec![1]], 20), [1, 1, 1]);
        assert_eq!(counts(&[vec![1, 2, 3], vec![1, 2, 3]], 20), [2, 1]);
    }

    #[test]
    fn options_are_forwarded_only_if_every_listed_backend_agrees() {
        let with = |flow_control, single_onion, max_points| {
            let (address, listing) = offer(2, &[2]);
            let second = (address, Listing { flow_control, single_onion, ..listing });
            let listing = select(&[offer(1, &[1]), second], max_points, None).listing;
            (listing.flow_control, listing.single_onion)
        };
        assert_eq!(with(Some(31), true, 20), (Some(31), true));
        assert_eq!(with(Some(32), true, 20), (None, true));
        assert_eq!(with(None, false, 20), (None, false));
        assert_eq!(with(None, false, 1), (Some(31), true), "the second backend is not listed");
        let (address, listing) = offer(1, &[1]);
        for consensus in [None, Some(32)] {
            assert_eq!(
                Selection::new(&[(address, &listing)], 20, consensus, None).listing.flow_control,
                None
            );
        }
    }

    #[test]
    fn a_backend_cannot_take_over_anothers_auth_key() {
        let (honest, mut thief) = (offer(2, &[4, 5, 6]), offer(1, &[1, 2, 3]));
        let before = select(&[thief.clone(), honest.clone()], 20, None);
        thief.1.points[0].auth_key = honest.1.points[0].auth_key;
        let copies = |selection: Selection| -> Vec<_> {
            let points = selection.listing.points.iter();
            points
                .filter(|point| point.auth_key == honest.1.points[0].auth_key)
                .map(|point| point.relay.0[0])
                .collect()
        };
        assert_eq!(copies(select(&[thief.clone(), honest.clone()], 20, Some(&before))), [4]);
        assert_eq!(copies(select(&[thief, honest.clone()], 20, None)), [0; 0]);
    }

    #[test]
    fn a_change_to_an_unlisted_point_changes_nothing() {
        let before = select(&[offer(1, &[1, 2, 3]), offer(2, &[4, 5, 6])], 20, None);
        assert_eq!(select(&[offer(1, &[9, 1, 2]), offer(2, &[4, 5, 6])], 20, Some(&before)), before);
        assert_ne!(select(&[offer(1, &[9, 1, 3]), offer(2, &[4, 5, 6])], 20, Some(&before)), before);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_rules_hold_however_relays_collide(
            relays in prop::collection::vec(prop::collection::btree_set(0..24_u8, 1..5).prop_map(Vec::from_iter), 1..30),
            max_points in 1..=20_usize,
        ) {
            let offers: Vec<_> = (0..).zip(&relays).map(|(backend, relays)| offer(backend, relays)).collect();
            let selection = select(&offers, max_points, None);
            let points = &selection.listing.points;
            let (used, offered) = (BTreeSet::from_iter(points.iter().map(|p| p.relay.0[0])), BTreeSet::from_iter(relays.concat()));
            prop_assert_eq!(used.len(), points.len());
            prop_assert!(points.len() <= max_points && points.len() >= offered.len().min(max_points).min(3));
            for ((address, _), relays) in offers.iter().zip(&relays) {
                let left_out = selection.points_of(address) == 0 && points.len() < max_points;
                prop_assert!(!left_out || relays.iter().all(|relay| used.contains(relay)));
            }
            prop_assert_eq!(&select(&offers, max_points, Some(&selection)), &selection);
        }
    }
}
