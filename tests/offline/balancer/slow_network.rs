//! The balancer on a network where requests take seconds, some are lost, and tor has 32 slots for circuits.

use std::sync::Arc;

use onionbraid::config::{HealthCheck, Via};

use crate::support::circuits::Profile;
use crate::world::{Setup, World};

const SLOW_PROFILES: [Profile; 2] = [Profile::Mild, Profile::Harsh];

/// Whether every responsible HSDir of both periods holds a descriptor with all of the service's backends.
fn is_published(world: &World, service: usize) -> bool {
    let wanted = &world.settings.services[service];
    for ring in &world.view().rings {
        let blinded = world.hsdirs.blind(wanted.key.address(), ring.slot.period);
        for hsdir in ring.store_set(&blinded) {
            let held = world.hsdirs.get(hsdir, &blinded, world.true_time());
            if held.is_none_or(|document| world.backends_in(document).len() < wanted.backends.len()) {
                return false;
            }
        }
    }
    true
}

fn are_all_published(world: &World) -> bool {
    (0..world.settings.services.len()).all(|service| is_published(world, service))
}

#[test]
fn a_service_reaches_all_its_hsdirs_in_spite_of_losses_and_then_goes_quiet() {
    for profile in SLOW_PROFILES {
        let mut failed = 0;
        let mut silent = 0;
        for seed in 0..10 {
            let mut world = World::with(Setup { profile, seed, ..Setup::default() });
            world.run(3);
            assert_eq!(world.listing(), None, "a fetch and an upload take two seconds each, at least");
            world.run_until(600, |world| are_all_published(world) && world.confirmed() == [8, 8]);
            assert_eq!(world.listed(), [2, 2, 2]);
            failed += world.hosts[0].tor.circuits.counts.failed;
            silent += world.hosts[0].tor.circuits.counts.silent;

            world.forget();
            world.run(1800);
            assert!(world.uploads.is_empty(), "{profile:?}, seed {seed}");
        }
        assert!(failed > 0);
        assert!(silent > 0);
    }
}

#[test]
fn many_services_queue_for_circuits_and_all_get_published() {
    let [mild, harsh] = SLOW_PROFILES.map(|profile| {
        let mut world = World::with(Setup { services: 30, profile, ..Setup::default() });
        world.run_until(1800, are_all_published);
        for service in 0..30 {
            assert_eq!(world.listed_of(service), [2, 2, 2]);
        }
        world.hosts[0].tor.circuits.counts
    });
    assert!(!mild.longest_wait.is_zero());
    assert!(harsh.longest_wait > mild.longest_wait, "{harsh:?} against {mild:?}");
}

#[test]
fn a_checked_backend_that_dies_is_unlisted_and_is_listed_again_after_its_restart() {
    for profile in SLOW_PROFILES {
        let mut world = World::with(Setup { services: 5, profile, ..Setup::default() });
        world.edit_all(|_, service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
        world.run(900);
        assert!(are_all_published(&world));

        // The second backend of the third service.
        world.stop_backend(7);
        let taken = world.run_until(600, |world| world.listed_of(2) == [2, 0, 2]);
        assert!(taken >= 40, "two probes have to time out first");
        world.restart_backend(7);
        world.run_until(600, |world| world.listed_of(2) == [2, 2, 2]);
    }
}

#[test]
fn probes_through_tor_reuse_a_young_circuit_until_the_backend_restarts() {
    let mut world = World::with(Setup { backends_each: 1, profile: Profile::Mild, ..Setup::default() });
    world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
    let circuits_for_probes = |world: &World| {
        let uploads: usize = world.uploads.iter().map(|upload| upload.hsdirs.len()).sum();
        world.hosts[0].tor.circuits.counts.requests
            - uploads
            - world.fetches.len()
            - world.frontend_fetches.len()
    };
    world.run(100);
    let at_first = circuits_for_probes(&world);
    assert!(at_first > 0);

    // Less than the age at which a circuit is renewed.
    world.run(180);
    assert!(world.probes.len() > 24);
    assert_eq!(circuits_for_probes(&world), at_first);

    world.restart_backend(0);
    world.run(60);
    assert!(circuits_for_probes(&world) > at_first);
}
