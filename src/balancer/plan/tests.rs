use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::crypto::{IdentityKey, RelayId};
use crate::descriptor::Listing;

mod copies;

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
    Plan::new(offers.collect(), &[], limits, previous).unwrap()
}

/// Worked out from the descriptors alone, as a client meets them.
fn share(plan: &Plan, backend: &Backend) -> f64 {
    let on = |listing: &Listing| {
        listing.points.iter().filter(|point| backend.listing.points.contains(point)).count() as f64
            / listing.points.len() as f64
    };
    (0..6).map(|place| on(&plan.descriptor_for(place).listing) / 6.0).sum()
}

/// How far the worst share is from its target, as a part of that target.
fn worst_error(plan: &Plan, backends: &[Backend]) -> f64 {
    let total: u32 = backends.iter().map(|backend| backend.weight).sum();
    let error = |backend: &Backend| share(plan, backend) * f64::from(total) / f64::from(backend.weight) - 1.0;
    backends.iter().map(|backend| error(backend).abs()).fold(0.0, f64::max)
}

fn is_fair(plan: &Plan, backends: &[Backend]) -> bool {
    worst_error(plan, backends) < 0.100_01
}

fn is_close_enough(plan: &Plan, backends: &[Backend]) -> bool {
    let has_equal_weights = backends.iter().all(|backend| backend.weight == backends[0].weight);
    is_fair(plan, backends) || (has_equal_weights && worst_error(plan, backends) <= 0.25)
}

fn longest(plan: &Plan) -> usize {
    plan.descriptors.iter().map(|descriptor| descriptor.listing.points.len()).max().unwrap()
}

/// How many descriptors there are, and how many points each backend has listed.
fn shape(backends: &[Backend], limits: Limits) -> (usize, Vec<usize>) {
    let plan = plan(backends, limits, None);
    (plan.descriptors.len(), backends.iter().map(|backend| plan.listed[&backend.address].points).collect())
}

/// How many points some HSDir had before and has no longer, leaving aside those of `except`.
fn disturbed(before: &Plan, after: &Plan, except: &Backend) -> usize {
    let mut count = 0;
    for place in 0..6 {
        let kept = &after.descriptor_for(place).listing.points;
        for (owner, point) in before.descriptor_for(place).points_with_owners() {
            if *owner != except.address && !kept.contains(point) {
                count += 1;
            }
        }
    }
    count
}

#[test]
fn one_descriptor_has_two_points_of_each_backend_at_least_three_and_at_most_eight() {
    for (count, each) in [(1, 3), (2, 2), (4, 2), (5, 1), (8, 1)] {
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
fn equal_backends_get_eight_points_up_to_48_and_then_the_fewest_that_list_them_all() {
    let mut beyond_a_tenth = Vec::new();
    let mut grown = None;
    for count in 1..=120 {
        let backends = apart(&vec![1; count], 3);
        let fresh = plan(&backends, LIMITS, None);
        let next = plan(&backends, LIMITS, grown.as_ref());
        for plan in [&fresh, &next] {
            assert!(longest(plan) <= count.div_ceil(6).max(8), "{count}");
            assert!(worst_error(plan, &backends) < 0.21 && plan.misfit.is_none(), "{count}");
            assert_eq!(plan.is_distinct(), count > 8);
        }
        if !is_fair(&fresh, &backends) {
            beyond_a_tenth.push(count);
        }
        grown = Some(next);
    }
    // These have one entry each, in descriptors whose lengths differ by one.
    assert_eq!(beyond_a_tenth, [25, 26, 27, 28, 29, 31, 32, 34, 35, 37, 40, 41, 43, 47, 53]);
}

#[test]
fn descriptors_shrink_again_with_the_fleet() {
    let backends = apart(&[1; 120], 3);
    let mut last = plan(&backends, LIMITS, None);
    for count in (1..120).rev() {
        last = plan(&backends[..count], LIMITS, Some(&last));
        assert!(longest(&last) <= count.div_ceil(6).max(8), "{count}");
        assert!(worst_error(&last, &backends[..count]) < 0.21, "{count}");
    }
}

#[test]
fn weights_make_descriptors_longer_only_as_far_as_they_need_and_the_limit_allows() {
    for weights in [&[2, 1][..], &[1, 2, 3, 4], &[10, 1], &[3, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1]] {
        let backends = apart(weights, 3);
        let plan = plan(&backends, LIMITS, None);
        assert!(longest(&plan) <= 8 && is_fair(&plan, &backends), "{weights:?}");
    }
    // The weights add up to 60, which six descriptors of ten points can express.
    let backends = apart(&[1, 2].repeat(20), 3);
    let unlimited = plan(&backends, LIMITS, None);
    assert!(longest(&unlimited) == 10 && is_fair(&unlimited, &backends));
    let limited = plan(&backends, Limits { max_points: 8, ..LIMITS }, None);
    assert!(longest(&limited) == 8 && limited.listed.len() == 40 && limited.misfit.is_some());
}

#[test]
fn distinct_descriptors_give_shares_that_one_cannot() {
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
    let backends = apart(&[1; 200], 3);
    let mut turns = BTreeMap::<_, usize>::new();
    let mut last = None;
    for turn in 3_000_000..3_000_030 {
        let plan = plan(&backends, Limits { turn, ..LIMITS }, last.as_ref());
        assert_eq!(plan.listed.len(), 120);
        for address in plan.listed.keys() {
            *turns.entry(*address).or_default() += 1;
        }
        last = Some(plan);
    }
    assert!(turns.len() == 200 && turns.values().all(|turns| (16..=20).contains(turns)), "{turns:?}");
}

#[test]
fn one_backends_change_hardly_disturbs_the_others() {
    for count in [3, 7, 10, 15, 25, 40, 55, 70, 119] {
        let all = apart(&vec![1; count + 1], 3);
        let last = count - 1;
        let before = plan(&all[..count], LIMITS, None);
        let mut restarted = all[..count].to_vec();
        restarted[last] = backend(last, 1, 900..903);
        assert_eq!(disturbed(&before, &plan(&restarted, LIMITS, Some(&before)), &all[last]), 0, "{count}");
        assert_eq!(disturbed(&before, &plan(&all, LIMITS, Some(&before)), &all[count]), 0, "{count}");
        assert!(disturbed(&before, &plan(&all[1..count], LIMITS, Some(&before)), &all[0]) <= 2, "{count}");
    }
}

#[test]
fn options_are_forwarded_only_if_every_backend_in_the_descriptor_agrees() {
    let with = |flow_control, single_onion, limits| {
        let mut backends = apart(&[1, 1], 1);
        backends[1].listing = Listing { flow_control, single_onion, ..backends[1].listing.clone() };
        let descriptors = plan(&backends, limits, None).descriptors;
        BTreeSet::from_iter(
            descriptors
                .iter()
                .map(|descriptor| (descriptor.listing.flow_control, descriptor.listing.single_onion)),
        )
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

/// A node of the graph through which [`most_that_fit`] finds a flow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Source,
    Backend(usize),
    Relay { descriptor: usize, relay: RelayId },
    Descriptor(usize),
    Sink,
}

/// The capacity that is left on each edge.
type Graph = BTreeMap<Node, BTreeMap<Node, usize>>;

/// How many backends can be listed at all: a plain maximum flow from backends through relays to descriptors.
fn most_that_fit(backends: &[Backend], max_points: usize) -> usize {
    let mut graph = Graph::new();
    let mut join = |from, to, capacity| _ = graph.entry(from).or_default().insert(to, capacity);
    for (index, backend) in backends.iter().enumerate() {
        join(Node::Source, Node::Backend(index), 1);
        for descriptor in 0..6 {
            for point in &backend.listing.points {
                let relay = Node::Relay { descriptor, relay: point.relay };
                join(Node::Backend(index), relay, 1);
                join(relay, Node::Descriptor(descriptor), 1);
                join(Node::Descriptor(descriptor), Node::Sink, max_points);
            }
        }
    }
    let mut flow = 0;
    while augment(Node::Source, &mut graph, &mut [Node::Source].into()) {
        flow += 1;
    }
    flow
}

/// Sends one more unit from `from` to the sink, if some path has the capacity.
fn augment(from: Node, graph: &mut Graph, seen: &mut BTreeSet<Node>) -> bool {
    let edges = graph.entry(from).or_default().iter().rev();
    let onward: Vec<_> = edges.filter(|(_, left)| **left > 0).map(|(to, _)| *to).collect();
    for to in onward {
        if to == Node::Sink || (seen.insert(to) && augment(to, graph, seen)) {
            *graph.get_mut(&from).unwrap().get_mut(&to).unwrap() -= 1;
            *graph.entry(to).or_default().entry(from).or_default() += 1;
            return true;
        }
    }
    false
}

/// Whether some number of entries, in one descriptor or in six of one length, can be divided within a tenth.
fn fair_shares_exist(weights: &[u32], points: usize) -> bool {
    let weight_sum: u32 = weights.iter().sum();
    let can_divide = |descriptors: u32, length: u32| {
        let total = f64::from(length * descriptors);
        let mut fewest_in_all = 0.0;
        let mut most_in_all = 0.0;
        for &weight in weights {
            let due = total * f64::from(weight) / f64::from(weight_sum);
            let fewest = (due * 0.9).ceil();
            let most = (due * 1.1).floor().min(points as f64 * f64::from(descriptors));
            if fewest > most {
                return false;
            }
            fewest_in_all += fewest;
            most_in_all += most;
        }
        (fewest_in_all..=most_in_all).contains(&total)
    };
    (3..=20).any(|length| can_divide(1, length) || can_divide(6, length))
}

/// Few or many backends, on a network so small that they share relays or so large that they hardly do.
fn any_backends() -> impl Strategy<Value = Vec<Backend>> {
    let backend_count = prop_oneof![1..12_usize, 1..=200_usize];
    let relay_count = prop_oneof![4..30_usize, 30..3000_usize];
    let drawn = (backend_count, relay_count).prop_flat_map(|(backend_count, relay_count)| {
        let weight_and_relays = (1..=5_u32, prop::collection::vec(0..relay_count, 1..6));
        prop::collection::vec(weight_and_relays, backend_count)
    });
    drawn.prop_map(|drawn| {
        let numbered = drawn.into_iter().enumerate();
        numbered.map(|(n, (weight, relays))| backend(n, weight, BTreeSet::from_iter(relays))).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), max_shrink_iters: 200, ..ProptestConfig::default() })]

    #[test]
    fn the_rules_hold_and_everyone_who_can_be_is_listed(
        backends in any_backends(), max_points in prop_oneof![Just(20), 1..20_usize], turn: u64, earlier in 0..200_usize,
    ) {
        let previous = backends.get(..earlier).filter(|some| !some.is_empty()).map(|some| plan(some, LIMITS, None));
        let plan = plan(&backends, Limits { max_points, turn, ..LIMITS }, previous.as_ref());
        let listed: Vec<_> = backends.iter().filter(|backend| share(&plan, backend) > 0.0).cloned().collect();
        prop_assert_eq!(listed.len(), most_that_fit(&backends, max_points));
        let relays = BTreeSet::from_iter(listed.iter().flat_map(|backend| &backend.listing.points).map(|point| point.relay));
        for points in plan.descriptors.iter().map(|descriptor| &descriptor.listing.points) {
            prop_assert_eq!(BTreeSet::from_iter(points.iter().map(|point| point.relay)).len(), points.len());
            prop_assert!((relays.len().min(max_points).min(3)..=max_points).contains(&points.len()));
        }
        prop_assert!(listed.iter().all(|backend| (plan.listed[&backend.address].share - share(&plan, backend)).abs() < 1e-9));
        prop_assert_eq!(plan.misfit.is_none(), is_close_enough(&plan, &listed));
    }

    #[test]
    fn shares_follow_weights_wherever_that_is_possible(
        weights in prop_oneof![prop::collection::vec(1..=10_u32, 1..12), prop::collection::vec(1..=3_u32, 1..70)],
        points in 3..=8_usize,
    ) {
        let backends = apart(&weights, points);
        let equal = apart(&vec![1; weights.len()], points);
        for previous in [None, Some(plan(&equal, LIMITS, None))] {
            let made = plan(&backends, LIMITS, previous.as_ref());
            if fair_shares_exist(&weights, points) {
                prop_assert!(is_close_enough(&made, &backends), "{:?}", made.listed);
                prop_assert_eq!(&plan(&backends, LIMITS, Some(&made)).descriptors, &made.descriptors);
            }
        }
    }
}
