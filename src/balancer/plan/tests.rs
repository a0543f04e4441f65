use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::crypto::{IdentityKey, RelayId};

const LIMITS: Limits = Limits { hsdirs: 6, max_points: 20, increment: Some(31), turn: 0 };

#[derive(Clone, Debug)]
struct Backend {
    address: OnionAddress,
    weight: u32,
    listing: Listing,
}

fn backend(number: usize, weight: u32, relays: impl IntoIterator<Item = usize>) -> Backend {
    static ADDRESSES: LazyLock<Vec<OnionAddress>> =
        LazyLock::new(|| (0..=255).map(|seed| IdentityKey::from_seed(&[seed; 32]).address()).collect());
    let point = |relay: usize| IntroPoint {
        auth_key: crate::crypto::sha3(&[&number.to_be_bytes(), &relay.to_be_bytes()]),
        relay: RelayId([(relay as u16).to_be_bytes(); 10].as_flattened().try_into().unwrap()),
        link_specifiers: Box::new([]),
        onion_key: [0; 32],
        enc_key: [0; 32],
        enc_key_edwards: [0; 32],
    };
    let listing = Listing {
        points: relays.into_iter().map(point).collect(),
        flow_control: Some(31),
        single_onion: true,
    };
    Backend { address: ADDRESSES[number], weight, listing }
}

/// Backends that share no relay.
fn apart(weights: &[u32], points: usize) -> Vec<Backend> {
    weights.iter().enumerate().map(|(n, weight)| backend(n, *weight, n * points..(n + 1) * points)).collect()
}

fn plan(backends: &[Backend], limits: Limits, previous: Option<&Plan>) -> Plan {
    let offers = backends.iter().map(|Backend { address, weight, listing }| Offer {
        address: *address,
        weight: *weight,
        listing,
    });
    Plan::new(offers.collect(), limits, previous).unwrap()
}

/// Worked out from the pages alone, as a client meets them.
fn share(plan: &Plan, backend: &Backend) -> f64 {
    let on = |listing: &Listing| {
        listing.points.iter().filter(|point| backend.listing.points.contains(point)).count() as f64
            / listing.points.len() as f64
    };
    (0..6).map(|place| on(&plan.descriptor_for(place).listing) / 6.0).sum()
}

fn is_fair(plan: &Plan, backends: &[Backend]) -> bool {
    let total: u32 = backends.iter().map(|backend| backend.weight).sum();
    backends.iter().all(|b| (share(plan, b) * f64::from(total) / f64::from(b.weight) - 1.0).abs() < 0.100_01)
}

fn shape(backends: &[Backend], limits: Limits) -> (usize, Vec<usize>) {
    let plan = plan(backends, limits, None);
    (plan.descriptors.len(), backends.iter().map(|backend| plan.listed[&backend.address].points).collect())
}

/// The seats that are in one plan and not in the other, leaving aside those of `except`.
fn disturbed(before: &Plan, after: &Plan, except: &Backend) -> usize {
    let seats = |plan: &Plan| -> BTreeSet<_> {
        let entries =
            (0..6).flat_map(|place| plan.descriptor_for(place).entries().map(move |entry| (place, entry)));
        entries
            .filter(|(_, (owner, _))| **owner != except.address)
            .map(|(place, (_, point))| (place, point.auth_key))
            .collect()
    };
    seats(before).difference(&seats(after)).count()
}

#[test]
fn one_page_has_two_each_at_least_three_and_at_most_twenty() {
    for (count, each) in [(1, 3), (2, 2), (10, 2), (11, 1), (20, 1)] {
        assert_eq!(shape(&apart(&vec![1; count], 3), LIMITS), (1, vec![each; count]));
    }
    assert_eq!(shape(&apart(&[1], 3), Limits { max_points: 2, ..LIMITS }), (1, vec![2]));
    assert_eq!(shape(&apart(&[2, 1], 3), LIMITS), (1, vec![2, 1]));
    assert_eq!(shape(&[backend(0, 1, [1]), backend(1, 1, [2, 3, 4])], LIMITS), (1, vec![1, 2]));
    assert_eq!(
        shape(&[backend(0, 1, [1, 2]), backend(1, 1, [2, 3]), backend(2, 1, [1])], LIMITS),
        (1, vec![1, 1, 1])
    );
}

#[test]
fn any_number_of_equal_backends_up_to_120_is_listed_fairly() {
    for count in 1..=120 {
        let backends = apart(&vec![1; count], 3);
        let plan = plan(&backends, LIMITS, None);
        assert!(is_fair(&plan, &backends) && plan.misfit.is_none(), "{count}");
        assert_eq!(plan.is_distinct(), count > 20);
    }
}

#[test]
fn several_pages_give_shares_that_one_cannot() {
    let same_relays = vec![backend(0, 1, [1, 2, 3]), backend(1, 1, [1, 2, 3])];
    for backends in [apart(&[10, 1], 3), apart(&[5, 3, 2, 1], 3), same_relays] {
        let plan = plan(&backends, LIMITS, None);
        assert!(plan.is_distinct() && is_fair(&plan, &backends), "{:?}", plan.listed);
    }
}

#[test]
fn a_share_out_of_reach_names_its_remedy() {
    let few_points = [backend(0, 4, [1]), backend(1, 1, [2, 3, 4])];
    assert_eq!(plan(&few_points, LIMITS, None).misfit, Some((few_points[0].address, Remedy::MorePoints)));
    assert_eq!(plan(&[backend(0, 4, 5..9), few_points[1].clone()], LIMITS, None).misfit, None);
    let far_apart = apart(&[1000, 1], 20);
    assert_eq!(plan(&far_apart, LIMITS, None).misfit, Some((far_apart[1].address, Remedy::CloserWeights)));
}

#[test]
fn beyond_120_everyone_gets_a_like_number_of_turns() {
    let (backends, mut turns, mut last) = (apart(&[1; 200], 3), BTreeMap::<_, usize>::new(), None);
    for turn in 3_000_000..3_000_030 {
        let plan = plan(&backends, Limits { turn, ..LIMITS }, last.as_ref());
        assert_eq!(plan.listed.len(), 120);
        plan.listed.keys().for_each(|address| *turns.entry(*address).or_default() += 1);
        last = Some(plan);
    }
    assert!(turns.len() == 200 && turns.values().all(|turns| (16..=20).contains(turns)), "{turns:?}");
}

#[test]
fn one_backends_change_hardly_disturbs_the_others() {
    for count in [3, 9, 15, 25, 40, 55, 70, 119] {
        let (all, last) = (apart(&vec![1; count + 1], 3), count - 1);
        let before = plan(&all[..count], LIMITS, None);
        let mut restarted = all[..count].to_vec();
        restarted[last] = backend(last, 1, 900..903);
        assert_eq!(disturbed(&before, &plan(&restarted, LIMITS, Some(&before)), &all[last]), 0, "{count}");
        assert_eq!(disturbed(&before, &plan(&all, LIMITS, Some(&before)), &all[count]), 0, "{count}");
        assert!(disturbed(&before, &plan(&all[1..count], LIMITS, Some(&before)), &all[0]) <= 2, "{count}");
    }
}

#[test]
fn options_are_forwarded_only_if_every_backend_on_the_page_agrees() {
    let with = |flow_control, single_onion, limits| {
        let mut backends = apart(&[1, 1], 1);
        backends[1].listing = Listing { flow_control, single_onion, ..backends[1].listing.clone() };
        let pages = plan(&backends, limits, None).descriptors;
        BTreeSet::from_iter(pages.iter().map(|page| (page.listing.flow_control, page.listing.single_onion)))
    };
    assert_eq!(with(Some(31), true, LIMITS), [(Some(31), true)].into());
    assert_eq!(with(Some(32), true, LIMITS), [(None, true)].into());
    assert_eq!(with(None, false, LIMITS), [(None, false)].into());
    assert_eq!(
        with(None, false, Limits { max_points: 1, ..LIMITS }),
        [(None, false), (Some(31), true)].into()
    );
    for increment in [None, Some(32)] {
        assert_eq!(with(Some(31), true, Limits { increment, ..LIMITS }), [(None, true)].into());
    }
}

#[test]
fn a_backend_cannot_take_over_anothers_auth_key() {
    let mut backends = apart(&[1, 1], 2);
    let (before, honest) = (plan(&backends, LIMITS, None), backends[1].listing.points[0].clone());
    backends[0].listing.points[0].auth_key = honest.auth_key;
    let copies = |plan: Plan| {
        BTreeSet::from_iter(plan.points().filter(|p| p.auth_key == honest.auth_key).map(|p| p.relay))
    };
    assert_eq!(copies(plan(&backends, LIMITS, Some(&before))), [honest.relay].into());
    assert_eq!(copies(plan(&backends, LIMITS, None)), [].into());
}

#[test]
fn a_change_to_an_unlisted_point_changes_nothing() {
    let backends = apart(&[1, 1], 3);
    let before = plan(&backends, LIMITS, None);
    for index in 0..3 {
        let mut changed = backends.clone();
        let old = std::mem::replace(
            &mut changed[0].listing.points[index],
            backend(0, 1, [99]).listing.points.remove(0),
        );
        assert_eq!(
            plan(&changed, LIMITS, Some(&before)).descriptors == before.descriptors,
            before.points().all(|point| *point != old)
        );
    }
}

/// How many backends can have a seat at all: a plain maximum flow from backends through relays to pages.
fn most_that_fit(backends: &[Backend], max_points: usize) -> usize {
    type Node = (u8, usize, Option<RelayId>);
    let (source, sink) = ((0, 0, None), (4, 0, None));
    let mut spare = BTreeMap::<Node, BTreeMap<Node, usize>>::new();
    let mut join = |from, to, capacity| _ = spare.entry(from).or_default().insert(to, capacity);
    for (index, backend) in backends.iter().enumerate() {
        join(source, (1, index, None), 1);
        for (page, point) in
            (0..6).flat_map(|page| backend.listing.points.iter().map(move |point| (page, point)))
        {
            join((1, index, None), (2, page, Some(point.relay)), 1);
            join((2, page, Some(point.relay)), (3, page, None), 1);
            join((3, page, None), sink, max_points);
        }
    }
    fn push(at: Node, spare: &mut BTreeMap<Node, BTreeMap<Node, usize>>, seen: &mut BTreeSet<Node>) -> bool {
        let onward: Vec<_> = spare
            .entry(at)
            .or_default()
            .iter()
            .rev()
            .filter(|(_, left)| **left > 0)
            .map(|(to, _)| *to)
            .collect();
        onward.into_iter().any(|to| {
            let through = to.0 == 4 || (seen.insert(to) && push(to, spare, seen));
            if through {
                *spare.get_mut(&at).unwrap().get_mut(&to).unwrap() -= 1;
                *spare.entry(to).or_default().entry(at).or_default() += 1;
            }
            through
        })
    }
    std::iter::from_fn(|| push(source, &mut spare, &mut [source].into()).then_some(())).count()
}

/// Whether some number of seats, on one page or on six of one length, can be shared out within a tenth.
fn slots_allow(weights: &[u32], points: usize) -> bool {
    let sum: u32 = weights.iter().sum();
    [1, 6].into_iter().any(|pages| {
        (3..=20).map(|length| f64::from(length * pages)).any(|total| {
            let range = |weight: &u32| {
                let due = total * f64::from(*weight) / f64::from(sum);
                ((due * 0.9).ceil(), (due * 1.1).floor().min(points as f64 * f64::from(pages)))
            };
            let (low, high) =
                weights.iter().map(range).fold((0.0, 0.0), |sum, range| (sum.0 + range.0, sum.1 + range.1));
            weights.iter().map(range).all(|(low, high)| low <= high) && (low..=high).contains(&total)
        })
    })
}

fn fleet() -> impl Strategy<Value = Vec<Backend>> {
    (prop_oneof![1..12_usize, 1..=200_usize], prop_oneof![4..30_usize, 30..3000_usize]).prop_flat_map(
        |(count, relays)| {
            prop::collection::vec((1..=5_u32, prop::collection::vec(0..relays, 1..6)), count).prop_map(
                |drawn| {
                    let numbered = drawn.into_iter().enumerate();
                    numbered
                        .map(|(n, (weight, relays))| backend(n, weight, BTreeSet::from_iter(relays)))
                        .collect()
                },
            )
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), max_shrink_iters: 200, ..ProptestConfig::default() })]

    #[test]
    fn the_rules_hold_and_everyone_who_can_be_is_listed(
        backends in fleet(), max_points in prop_oneof![Just(20), 1..20_usize], turn: u64, earlier in 0..200_usize,
    ) {
        let previous = backends.get(..earlier).filter(|some| !some.is_empty()).map(|some| plan(some, LIMITS, None));
        let plan = plan(&backends, Limits { max_points, turn, ..LIMITS }, previous.as_ref());
        let listed: Vec<_> = backends.iter().filter(|backend| share(&plan, backend) > 0.0).cloned().collect();
        prop_assert_eq!(listed.len(), most_that_fit(&backends, max_points));
        let relays = BTreeSet::from_iter(listed.iter().flat_map(|backend| &backend.listing.points).map(|point| point.relay));
        for points in plan.descriptors.iter().map(|page| &page.listing.points) {
            prop_assert_eq!(BTreeSet::from_iter(points.iter().map(|point| point.relay)).len(), points.len());
            prop_assert!((relays.len().min(max_points).min(3)..=max_points).contains(&points.len()));
        }
        prop_assert!(listed.iter().all(|backend| (plan.listed[&backend.address].share - share(&plan, backend)).abs() < 1e-9));
        prop_assert_eq!(plan.misfit.is_none(), is_fair(&plan, &listed));
    }

    #[test]
    fn shares_follow_weights_wherever_the_slots_allow(
        weights in prop_oneof![prop::collection::vec(1..=10_u32, 1..12), prop::collection::vec(1..=3_u32, 1..70)],
        points in 3..=8_usize,
    ) {
        let (backends, equal) = (apart(&weights, points), apart(&vec![1; weights.len()], points));
        for previous in [None, Some(plan(&equal, LIMITS, None))] {
            let made = plan(&backends, LIMITS, previous.as_ref());
            if slots_allow(&weights, points) {
                prop_assert!(is_fair(&made, &backends), "{:?}", made.listed);
                prop_assert_eq!(&plan(&backends, LIMITS, Some(&made)).descriptors, &made.descriptors);
            }
        }
    }
}
