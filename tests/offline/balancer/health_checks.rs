//! When backends are probed, and what the results do to the descriptors.

use std::sync::Arc;

use onionbraid::balancer::{BackendState, Obstacle, ProbeFailure};
use onionbraid::config::{CheckAddress, HealthCheck, Via};

use crate::world::World;

fn checked(backends: usize, via: Via) -> World {
    let mut world = World::steady(backends);
    world.edit(|service| {
        service.health_check = Some(Arc::new(HealthCheck::new(via)));
        let address = Arc::new(CheckAddress { host: "127.0.0.1".to_owned(), port: None });
        for backend in &mut service.backends {
            backend.check_address = Some(address.clone());
        }
    });
    world.run(60);
    world
}

/// Runs until the next probe of the first backend has been answered, with this result.
fn one_probe(world: &mut World, result: Result<(), ProbeFailure>) {
    world.probe_failures.clear();
    if let Err(failure) = result {
        world.probe_failures.insert(0, failure);
    }
    world.probes.clear();
    let address = world.backends[0].address();
    world.run_until(11, |world| world.probes.iter().any(|record| record.probe.id.backend == address));
    world.run(2);
}

/// The first backend fails every second probe for a while.
fn flap(world: &mut World) {
    world.forget();
    for _ in 0..5 {
        one_probe(world, Err(ProbeFailure::Refused));
        one_probe(world, Ok(()));
    }
}

#[test]
fn nothing_is_probed_unless_a_check_is_configured() {
    let mut world = World::new(2);
    world.run(600);
    assert!(world.probes.is_empty());
}

#[test]
fn with_the_defaults_a_silent_backend_is_out_in_time_whenever_it_dies_and_comes_back() {
    for (via, limit) in [(Via::Tor, 60), (Via::Direct, 10)] {
        for phase in 0..10 {
            let mut world = checked(3, via);
            world.run(phase);
            world.probe_failures.insert(1, ProbeFailure::Timeout);
            world.run_until(limit, |world| world.listed() == [2, 0, 2]);
            assert_eq!(world.status().backends[1].status.state(), BackendState::Unhealthy);
            assert_eq!(world.confirmed().len(), 2);

            world.probe_failures.clear();
            world.run_until(limit, |world| world.listed() == [2, 2, 2]);
            assert_eq!(world.noticed("Unhealthy"), 1);
            assert_eq!(world.noticed("Healthy"), 1);
        }
    }
}

#[test]
fn a_backend_that_flaps_changes_nothing() {
    let mut world = checked(2, Via::Tor);
    flap(&mut world);
    assert!(world.uploads.is_empty());
    assert_eq!(world.listed(), [2, 2]);

    one_probe(&mut world, Err(ProbeFailure::Status { expected: Default::default(), got: 500 }));
    one_probe(&mut world, Err(ProbeFailure::Status { expected: Default::default(), got: 500 }));
    flap(&mut world);
    assert!(world.uploads.is_empty());
    assert_eq!(world.listed(), [0, 3]);
}

#[test]
fn the_first_failure_refetches_at_once_and_finds_a_restarted_backend() {
    let mut world = checked(2, Via::Tor);
    world.run_to_fetch_of(0);
    world.restart_backend(0);
    one_probe(&mut world, Err(ProbeFailure::Unreachable));
    assert_eq!(world.listed(), [2, 2]);
    assert_eq!(world.noticed("Unhealthy"), 0);
}

#[test]
fn when_every_backend_fails_all_stay_listed_and_the_alarm_is_raised() {
    let mut world = checked(3, Via::Direct);
    world.probe_failures = (0..3).map(|index| (index, ProbeFailure::Refused)).collect();
    world.run(300);
    assert_eq!(world.listed(), [2, 2, 2]);
    assert_eq!(world.noticed("AllUnhealthy"), 1);

    world.probe_failures.remove(&2);
    world.run_until(10, |world| world.listed() == [0, 0, 3]);
}

#[test]
fn a_probe_that_cannot_be_made_counts_against_nobody() {
    let mut world = checked(2, Via::Tor);
    world.probe_failures.insert(0, ProbeFailure::NotMade(Obstacle::SocksHangsUp));
    world.run(300);
    assert_eq!(world.listed(), [2, 2]);
    assert!(world.status().backends[0].health.as_ref().unwrap().is_blind);
}

#[test]
fn no_more_probes_are_open_than_there_are_file_descriptors_and_every_backend_gets_its_turn() {
    let mut world = checked(200, Via::Tor);
    world.hosts[0].daemon.as_mut().unwrap().balancer.limit_open_probes(128);
    world.probe_failures = (0..200).map(|index| (index, ProbeFailure::Timeout)).collect();
    world.forget();
    world.run(120);
    let open_at =
        |time: f64| world.probes.iter().filter(|probe| probe.at <= time && time < probe.at + 19.999).count();
    let most_open = world.probes.iter().map(|probe| open_at(probe.at)).max();
    assert_eq!(most_open, Some(128));
    assert!(world.status().backends.iter().all(|backend| backend.status.state() == BackendState::Unhealthy));
}
