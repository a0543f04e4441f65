//! A backend that puts the other backends' introduction points, or parts of them, into its own descriptor.

use std::collections::BTreeSet;
use std::sync::Arc;

use onionbraid::config::{AdminState, HealthCheck, Via};
use onionbraid::descriptor::IntroPoint;

use crate::support::circuits::Profile;
use crate::support::synthetic;
use crate::world::{Setup, World};

const BACKENDS: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Forgery {
    AddsAllPoints,
    AddsTwoPointsOfEach,
    AddsOneBackendsPoints,
    HasOnlyOneBackendsPoints,
    AddsWithOtherEncKeys,
    AddsWithOtherRelays,
    AddsWithOtherAddresses,
    MovesOntoAllRelays,
    MovesOntoOneBackendsRelays,
}

const FORGERIES: [Forgery; 9] = [
    Forgery::AddsAllPoints,
    Forgery::AddsTwoPointsOfEach,
    Forgery::AddsOneBackendsPoints,
    Forgery::HasOnlyOneBackendsPoints,
    Forgery::AddsWithOtherEncKeys,
    Forgery::AddsWithOtherRelays,
    Forgery::AddsWithOtherAddresses,
    Forgery::MovesOntoAllRelays,
    Forgery::MovesOntoOneBackendsRelays,
];

fn points_of(world: &World, backend: usize) -> &[IntroPoint] {
    &world.backends[backend].points[&world.current_period()]
}

/// Where it aims at one backend, that is the next after `copier`.
fn forge(world: &mut World, copier: usize, forgery: Forgery) {
    let others = (1..BACKENDS).map(|step| points_of(world, (copier + step) % BACKENDS));
    let originals: Vec<_> = others.flatten().cloned().collect();
    let mixed = |mix: fn(IntroPoint, IntroPoint) -> IntroPoint| -> Vec<_> {
        let spare_points = (900..).map(synthetic::point);
        originals.iter().cloned().zip(spare_points).map(|(original, spare)| mix(original, spare)).collect()
    };
    let on_their_relays = mixed(|original, spare| IntroPoint {
        relay: original.relay,
        link_specifiers: original.link_specifiers,
        ..spare
    });
    world.edit_points(copier, |points| match forgery {
        Forgery::AddsAllPoints => points.extend(originals.clone()),
        Forgery::AddsTwoPointsOfEach => points.extend(originals.chunks(3).flat_map(|own| own[..2].to_vec())),
        Forgery::AddsOneBackendsPoints => points.extend_from_slice(&originals[..3]),
        Forgery::HasOnlyOneBackendsPoints => *points = originals[..3].to_vec(),
        Forgery::AddsWithOtherEncKeys => points.extend(mixed(|original, spare| IntroPoint {
            auth_key: original.auth_key,
            relay: original.relay,
            link_specifiers: original.link_specifiers,
            ..spare
        })),
        Forgery::AddsWithOtherRelays => points.extend(mixed(|original, spare| IntroPoint {
            relay: spare.relay,
            link_specifiers: spare.link_specifiers,
            ..original
        })),
        Forgery::AddsWithOtherAddresses => points.extend(mixed(|mut original, _| {
            // The last byte of the IPv4 address.
            original.link_specifiers[6] = 2;
            original
        })),
        Forgery::MovesOntoAllRelays => *points = on_their_relays,
        Forgery::MovesOntoOneBackendsRelays => *points = on_their_relays[..3].to_vec(),
    });
}

/// The part of new visitors that arrives at each backend. A point leads to the backend that opened it, whoever has
/// listed it, and nowhere if any of it has been altered.
fn arrivals(world: &World) -> [f64; BACKENDS] {
    let listings: Vec<_> = world.read(None).map(|descriptor| descriptor.unwrap().listing).collect();
    let mut arrivals = [0.0; BACKENDS];
    for listing in &listings {
        let auth_keys: BTreeSet<_> = listing.points.iter().map(|point| point.auth_key).collect();
        let relays: BTreeSet<_> = listing.points.iter().map(|point| point.relay).collect();
        assert_eq!([auth_keys.len(), relays.len()], [listing.points.len(); 2]);
        for point in &listing.points {
            let owner = world.point_history[&point.auth_key].backend;
            if points_of(world, owner).contains(point) {
                arrivals[owner] += 1.0 / (listing.points.len() * listings.len()) as f64;
            }
        }
    }
    arrivals
}

#[track_caller]
fn assert_all_have_their_share(world: &World, copier: usize, forgery: Forgery) {
    let mut expected = [0.2; BACKENDS];
    if let Forgery::HasOnlyOneBackendsPoints = forgery {
        // It has given its share away.
        expected[copier] = 0.0;
        expected[(copier + 1) % BACKENDS] = 0.4;
    }
    let arrivals = arrivals(world);
    let is_as_expected =
        arrivals.iter().zip(expected).all(|(share, expected)| (share - expected).abs() < 1e-9);
    assert!(is_as_expected, "backend {copier} {forgery:?}: {arrivals:?}");
}

/// Every backend is the copier in turn, so that its address comes first, last and in between.
fn each_case() -> impl Iterator<Item = (usize, Forgery)> {
    (0..BACKENDS).flat_map(|copier| FORGERIES.map(|forgery| (copier, forgery)))
}

fn world_without_a_daemon(setup: Setup) -> World {
    let mut world = World::with(Setup { backends_each: BACKENDS, ..setup });
    world.stop_daemon(0);
    world
}

#[test]
fn after_a_cold_start_a_copier_gets_no_more_than_its_weight() {
    for (seed, (copier, forgery)) in (0..).zip(each_case()) {
        // On the slow network, the backends are found in any order.
        for profile in [Profile::Loopback, Profile::Harsh] {
            let mut world = world_without_a_daemon(Setup { profile, seed, ..Setup::default() });
            forge(&mut world, copier, forgery);
            world.restart();
            world.run(600);
            assert_all_have_their_share(&world, copier, forgery);
        }
    }
}

#[test]
fn copying_gains_nothing_while_the_daemon_runs() {
    for (copier, forgery) in each_case() {
        let mut world = World::steady(BACKENDS);
        forge(&mut world, copier, forgery);
        world.run(120);
        assert_all_have_their_share(&world, copier, forgery);
    }
}

#[test]
fn a_copier_that_was_listed_alone_keeps_no_claim_on_what_it_copied() {
    for (copier, forgery) in each_case() {
        let mut world = world_without_a_daemon(Setup::default());
        forge(&mut world, copier, forgery);
        let all = world.settings.services[0].backends.clone();
        world.edit(|service| service.backends = vec![all[copier].clone()]);
        world.restart();
        world.run(120);
        world.edit(|service| service.backends = all);
        world.run(120);
        assert_all_have_their_share(&world, copier, forgery);
    }
}

#[track_caller]
fn assert_only_the_others_are_visited(world: &World, left_out: usize) {
    let arrivals = arrivals(world);
    for (backend, share) in arrivals.into_iter().enumerate() {
        let expected = if backend == left_out { 0.0 } else { 0.25 };
        assert!((share - expected).abs() < 1e-9, "without backend {left_out}: {arrivals:?}");
    }
}

#[test]
fn copies_neither_bring_back_a_drained_backend_nor_let_one_take_out_the_others() {
    for copier in 0..BACKENDS {
        for drained in 0..BACKENDS {
            let mut world = world_without_a_daemon(Setup::default());
            forge(&mut world, copier, Forgery::AddsAllPoints);
            world.edit(|service| service.backends[drained].admin = AdminState::Drained);
            world.restart();
            world.run(120);
            assert_only_the_others_are_visited(&world, drained);
        }
    }
}

#[test]
fn copies_neither_bring_back_a_failing_backend_nor_let_one_take_out_the_others() {
    for copier in 0..BACKENDS {
        for failing in 0..BACKENDS {
            let mut world = world_without_a_daemon(Setup::default());
            forge(&mut world, copier, Forgery::AddsAllPoints);
            world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
            world.stop_backend(failing);
            world.restart();
            world.run(200);
            assert_only_the_others_are_visited(&world, failing);
        }
    }
}

#[test]
fn replicas_do_not_overwrite_each_other_because_of_a_copier() {
    for copier in 0..BACKENDS {
        let mut world = World::steady(BACKENDS);
        forge(&mut world, copier, Forgery::AddsAllPoints);
        world.run(120);
        world.add_replica(&world.settings.clone());
        world.run(3000);
        assert_eq!(world.noticed("Overwritten"), 0);
        assert_all_have_their_share(&world, copier, Forgery::AddsAllPoints);
    }
}
