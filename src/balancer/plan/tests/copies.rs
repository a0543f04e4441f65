//! One backend fills its descriptor with what it has read in the others'.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Backend, LIMITS, apart, backend, plan, share};
use crate::descriptor::IntroPoint;

/// The numbers of the honest points that a forged one takes its parts from. What it does not take is its own.
#[derive(Clone, Copy, Debug)]
struct Forgery {
    auth_key_of: Option<usize>,
    relay_of: Option<usize>,
    has_own_enc_key: bool,
}

fn forge(forgeries: &[Forgery], honest: &[Backend]) -> Vec<IntroPoint> {
    let originals: Vec<_> = honest.iter().flat_map(|backend| &backend.listing.points).collect();
    let mut points = backend(255, 1, 900..900 + forgeries.len()).listing.points;
    for (point, forgery) in points.iter_mut().zip(forgeries) {
        if let Some(number) = forgery.auth_key_of {
            point.auth_key = originals[number % originals.len()].auth_key;
        }
        if let Some(number) = forgery.relay_of {
            point.relay = originals[number % originals.len()].relay;
        }
        if forgery.has_own_enc_key {
            point.enc_key = [1; 32];
        }
    }
    points
}

/// Aimed at one backend, or at all.
fn any_forgeries() -> impl Strategy<Value = Vec<Forgery>> {
    prop_oneof![Just(3_usize), Just(1000)].prop_flat_map(|originals| {
        let part = prop::option::weighted(0.8, 0..originals);
        let mixed =
            (part.clone(), part, any::<bool>()).prop_map(|(auth_key_of, relay_of, has_own_enc_key)| {
                Forgery { auth_key_of, relay_of, has_own_enc_key }
            });
        let copied = (0..originals, any::<bool>()).prop_map(|(number, has_own_enc_key)| Forgery {
            auth_key_of: Some(number),
            relay_of: Some(number),
            has_own_enc_key,
        });
        prop_oneof![
            prop::collection::vec(mixed.clone(), 1..=4),
            prop::collection::vec(prop_oneof![mixed, copied], 1..=20)
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, max_shrink_iters: 200, ..ProptestConfig::default() })]

    #[test]
    fn whatever_one_backend_forges_the_others_keep_their_shares(
        weights in prop_oneof![(2..=12_usize).prop_map(|count| vec![1; count]), prop::collection::vec(1..=2_u32, 2..=6), prop::collection::vec(1..=10_u32, 2..=6)],
        place in 0..12_usize,
        forgeries in any_forgeries(),
    ) {
        let all_honest = apart(&weights, 3);
        let mut honest = all_honest.clone();
        let mut forger = honest.remove(place % weights.len());
        forger.listing.points = forge(&forgeries, &honest);
        let backends = [&honest[..], &[forger.clone()]].concat();
        let total_weight = f64::from(weights.iter().sum::<u32>());
        // Few backends, or weights far apart, leave so few places that a forger's relays make the steps coarser.
        let has_places_to_spare = weights.len() >= 4 && weights.iter().all(|&weight| weight <= 2);
        let tolerance = if has_places_to_spare { 0.101 } else { 0.25 };

        let histories = [
            None,
            Some(plan(std::slice::from_ref(&forger), LIMITS, None)),
            Some(plan(&honest, LIMITS, None)),
            Some(plan(&all_honest, LIMITS, None)),
        ];
        for previous in histories {
            let made = plan(&backends, LIMITS, previous.as_ref());
            for descriptor in &made.descriptors {
                for (index, point) in descriptor.listing.points.iter().enumerate() {
                    let clashes = |other: &IntroPoint| other.relay == point.relay || other.auth_key == point.auth_key;
                    prop_assert!(!descriptor.listing.points[..index].iter().any(clashes));
                }
            }
            let mut left_to_forger = 1.0;
            for backend in &honest {
                let share = share(&made, backend);
                left_to_forger -= share;
                prop_assert!(share > (1.0 - tolerance) * f64::from(backend.weight) / total_weight, "{:?}", made.listed.values());
            }
            prop_assert!(left_to_forger < (1.0 + tolerance) * f64::from(forger.weight) / total_weight, "{:?}", made.listed.values());
        }
    }
}
