//! Which circuits probes use, and that neither a bad circuit nor a slow tor is held against a backend.

use std::collections::BTreeSet;
use std::sync::Arc;

use onionbraid::balancer::{
    Health, HealthState, Login, NEW_VISITOR_DETECTION, Obstacle, ProbeFailure, ServiceCondition, Target,
};
use onionbraid::config::{AdminState, HealthCheck, Via};

use super::backlog::seeds;
use crate::support::circuits::Profile;
use crate::world::{Setup, World};

const PROFILES: [Profile; 3] = [Profile::Loopback, Profile::Mild, Profile::Harsh];

/// A daemon that has just started, with the default check through tor.
fn starting(setup: Setup) -> World {
    let mut world = World::with(setup);
    world.edit_all(|_, service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
    world
}

fn checked(profile: Profile, seed: u64) -> World {
    let mut world = starting(Setup { profile, seed, ..Setup::default() });
    world.run(200 + 7 * seed);
    world.forget();
    world
}

fn health(world: &World, backend: usize) -> Health {
    world.status().backends.remove(backend).health.unwrap()
}

fn logins(world: &World, backend: usize) -> BTreeSet<Login> {
    let mut logins = BTreeSet::new();
    for record in &world.probes {
        if let Target::Onion { address, login, .. } = record.probe.target
            && address == world.backends[backend].address()
        {
            logins.insert(login);
        }
    }
    logins
}

fn stall_all_circuits(world: &mut World) {
    let now = world.moment();
    for index in 0..world.backends.len() {
        world.hosts[0].tor.stall_circuits_to(index, now);
    }
}

#[test]
fn a_backend_that_takes_no_new_visitors_is_out_within_seven_minutes_and_stays_out() {
    for profile in PROFILES {
        let mut slowest = 0;
        for seed in 0..45 {
            let mut world = checked(profile, seed);
            world.backends[1].takes_new_visitors = false;
            let detected = world.run_until(NEW_VISITOR_DETECTION.as_secs(), |world| {
                world.status().backends[1].status.health != HealthState::Passing
            });
            let listed = world.run_until(420 - detected, |world| {
                let documents = world.fetchable(world.frontend(), world.view());
                documents.iter().any(|document| !world.backends_in(document).contains(&1))
            });
            slowest = slowest.max(detected + listed);
            world.run(600);
            assert_eq!(world.listed(), [2, 0, 2]);
            assert_eq!(world.noticed("Healthy"), 0);

            world.backends[1].takes_new_visitors = true;
            world.run_until(300, |world| world.listed() == [2, 2, 2]);
        }
        eprintln!("{profile:?}: the first HSDir was without it after {slowest} s at worst");
    }
}

#[test]
fn a_killed_backend_fails_within_interval_plus_fall_times_timeout() {
    for profile in PROFILES {
        let mut most_circuits = 0;
        for seed in 0..45 {
            let mut world = checked(profile, seed);
            world.stop_backend(1);
            world.run_until(50, |world| health(world, 1).is_failing);
            most_circuits = most_circuits.max(logins(&world, 1).len());
            world.forget();
            world.run(200);
            assert!(logins(&world, 1).len() <= 11, "one that is known to be dead costs one circuit a probe");
        }
        eprintln!("{profile:?}: the verdict took {most_circuits} circuits at most");
    }
}

/// `ONIONBRAID_STALL_HOURS` makes the run longer.
#[test]
fn no_healthy_backend_is_evicted_though_its_circuit_stalls_every_ten_minutes() {
    let hours = std::env::var("ONIONBRAID_STALL_HOURS").map_or(6, |hours| hours.parse().unwrap());
    for profile in PROFILES {
        let mut world = starting(Setup { profile, backends_each: 8, ..Setup::default() });
        world.start_network_timers();
        let mut evictions = 0;
        for _ in 0..6 * hours {
            world.run(600);
            evictions += world.noticed("Unhealthy");
            assert!(world.probes.len() > 8 * 40);
            world.forget();
            stall_all_circuits(&mut world);
        }
        eprintln!("{profile:?}: {evictions} evictions in {} backend-days", 8 * hours / 24);
        assert_eq!(evictions, 0);
    }
}

fn passing(world: &World) -> usize {
    let services = world.snapshot(0).services;
    let backends = services.iter().flat_map(|service| &service.backends);
    backends.filter(|backend| backend.status.health == HealthState::Passing).count()
}

#[test]
fn many_backends_start_and_then_all_stall_at_once_and_none_is_evicted() {
    let cases = [(Profile::Harsh, 100), (Profile::Mild, 100), (Profile::Harsh, 30)];
    for (seed, (profile, services)) in seeds().flat_map(|seed| cases.map(|case| (seed, case))) {
        let mut world = starting(Setup { profile, services, seed, ..Setup::default() });
        for stage in ["the start", "the stall"] {
            world.run(600);
            eprintln!("{profile:?}: {} of {} pass ten minutes after {stage}", passing(&world), 3 * services);
            // Just renewing these circuits takes a third of what tor can build.
            let is_near_the_limit = profile == Profile::Harsh && services == 100;
            world.run_until(if is_near_the_limit { 600 } else { 1 }, |world| passing(world) == 3 * services);
            assert_eq!(world.noticed("Unhealthy"), 0, "{profile:?}, {services} services, after {stage}");
            stall_all_circuits(&mut world);
        }
    }
}

#[test]
fn a_quiet_hour_costs_few_circuits() {
    for (profile, most) in [(Profile::Loopback, 14), (Profile::Mild, 20)] {
        let mut world = checked(profile, 0);
        world.run(3600);
        let circuits = (0..3).map(|backend| logins(&world, backend).len()).sum::<usize>() / 3;
        eprintln!("{profile:?}: {circuits} circuits an hour for each backend");
        assert!((10..=most).contains(&circuits));
    }
}

#[test]
fn a_bad_answer_needs_no_new_circuit() {
    for failure in [ProbeFailure::Refused, ProbeFailure::Status { expected: Default::default(), got: 503 }] {
        let mut world = checked(Profile::Loopback, 0);
        world.probe_failures.insert(0, failure);
        world.run_until(21, |world| health(world, 0).is_failing);
        world.run(30);
        assert_eq!(logins(&world, 0).len(), 1);
    }
}

#[test]
fn a_daemon_that_restarts_uses_none_of_the_earlier_circuits() {
    let mut world = checked(Profile::Loopback, 0);
    world.run(10);
    let earlier = logins(&world, 0);
    world.backends[0].takes_new_visitors = false;
    world.forget();
    world.restart();
    world.run_until(42, |world| health(world, 0).is_failing);
    assert!(logins(&world, 0).is_disjoint(&earlier));
    assert!(!health(&world, 0).has_passed);
}

#[test]
fn the_first_probe_starts_as_soon_as_the_descriptor_is_known() {
    let mut world = starting(Setup { backends_each: 8, ..Setup::default() });
    world.run(1);
    assert!((0..8).all(|backend| health(&world, backend).has_passed));
}

#[test]
fn a_backend_that_is_undrained_has_to_pass_on_a_new_circuit() {
    let mut world = checked(Profile::Loopback, 0);
    world.edit(|service| service.backends[0].admin = AdminState::Drained);
    world.run(20);
    let earlier = logins(&world, 0);
    world.forget();
    world.edit(|service| service.backends[0].admin = AdminState::Active);
    assert!(!health(&world, 0).has_passed);
    world.run(1);
    assert!(health(&world, 0).has_passed);
    assert!(logins(&world, 0).is_disjoint(&earlier));
}

#[test]
fn only_fall_probes_in_a_row_that_cannot_be_made_raise_the_condition() {
    let mut world = checked(Profile::Loopback, 0);
    let condition = ServiceCondition::ChecksImpossible(Obstacle::SocksHangsUp);
    world.probe_failures.insert(0, ProbeFailure::NotMade(Obstacle::SocksHangsUp));
    world.run_until(10, |world| health(world, 0).is_blind);
    assert!(!world.status().conditions.contains(&condition));
    world.run(120);
    assert!(world.status().conditions.contains(&condition));
    assert_eq!(world.noticed("ChecksImpossible"), 1);
    assert_eq!(world.listed(), [2, 2, 2]);
    world.probe_failures.clear();
    world.run_until(10, |world| world.status().conditions.is_empty());
}

#[test]
fn silence_counts_against_nobody_while_no_hsdir_answers_either() {
    let mut world = starting(Setup { backends_each: 8, ..Setup::default() });
    world.run(200);
    world.silence_all_hsdirs();
    for index in 0..8 {
        world.probe_failures.insert(index, ProbeFailure::Timeout);
    }
    world.run(120);
    assert_eq!(world.noticed("Unhealthy"), 0);
    assert!(world.status().conditions.contains(&ServiceCondition::ChecksImpossible(Obstacle::TorSlow)));
}

#[test]
fn a_dead_backend_leaves_once_another_that_failed_a_single_probe_has_passed() {
    let mut world = starting(Setup { backends_each: 2, ..Setup::default() });
    world.run(200);
    world.probe_failures.insert(0, ProbeFailure::Refused);
    world.run_until(15, |world| health(world, 0).last != Some(Ok(())));
    world.run(2);
    world.probe_failures.insert(1, ProbeFailure::Refused);
    world.run_until(15, |world| health(world, 0).is_failing && health(world, 1).last != Some(Ok(())));
    world.run(2);
    assert_eq!(world.listed(), [2, 2], "when all fail, all stay");
    world.probe_failures.remove(&1);
    world.run_until(30, |world| world.listed() == [0, 3]);
    assert_eq!(world.noticed("Unhealthy"), 1);
}

#[test]
fn with_fall_1_the_first_silent_probe_decides() {
    let mut world = checked(Profile::Loopback, 0);
    world.edit(|service| {
        service.health_check = Some(Arc::new(HealthCheck { fall: 1, ..HealthCheck::new(Via::Tor) }))
    });
    world.run(60);
    stall_all_circuits(&mut world);
    world.backends[1].takes_new_visitors = false;
    world.run_until(31, |world| health(world, 1).is_failing);
    assert_eq!(world.noticed("ChecksImpossible"), 0);
}

#[test]
fn one_probe_that_could_not_be_made_does_not_keep_a_silent_backend_listed() {
    let mut world = World::steady(2);
    let [interval, timeout] = [1, 3].map(std::time::Duration::from_secs);
    let rule = HealthCheck { interval, timeout, fall: 1, ..HealthCheck::new(Via::Tor) };
    world.stop_backend(0);
    world.edit(|service| service.health_check = Some(Arc::new(rule)));
    world.run(2);
    let silent = world.backends[0].address();
    let id = world.probes.iter().rfind(|record| record.probe.id.backend == silent).unwrap().probe.id;
    world.tell(onionbraid::balancer::Input::Probed {
        id,
        result: Err(ProbeFailure::NotMade(Obstacle::Paused)),
    });
    world.run_until(3, |world| health(world, 0).is_blind);
    world.run_until(15, |world| world.listed() == [0, 3]);
}
