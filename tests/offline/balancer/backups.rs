//! When a backup is listed.

use std::sync::Arc;

use onionbraid::balancer::{ProbeFailure, ServiceCondition};
use onionbraid::config::{AdminState, HealthCheck, Tier, Via};

use crate::support::circuits::Profile;
use crate::world::{Fault, Setup, World};

const BACKUP: usize = 2;

fn with_a_backup(setup: Setup) -> World {
    let mut world = World::with(setup);
    world.edit(|service| {
        service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor)));
        service.backends[BACKUP].tier = Tier::Backup;
    });
    world.restart();
    world.run(600);
    assert_eq!(world.listed(), [2, 2, 0]);
    world.forget();
    world
}

fn was_ever_listed(world: &World, backend: usize) -> bool {
    world.uploads.iter().any(|upload| world.backends_in(&upload.document).contains(&backend))
}

#[test]
fn it_steps_in_when_the_last_other_fails_and_out_when_one_is_back() {
    let mut world = with_a_backup(Setup::default());
    world.probe_failures.insert(0, ProbeFailure::Refused);
    world.run(120);
    assert_eq!(world.listed(), [0, 3, 0]);

    world.probe_failures.insert(1, ProbeFailure::Refused);
    world.run_until(25, |world| world.listed() == [0, 0, 3]);
    assert!(world.status().conditions.contains(&ServiceCondition::OnBackups));

    world.probe_failures.remove(&0);
    world.run_until(25, |world| world.listed() == [3, 0, 0]);
    assert!(!world.status().conditions.contains(&ServiceCondition::OnBackups));
}

#[test]
fn its_points_are_kept_current_while_it_stands_by() {
    let mut world = with_a_backup(Setup::default());
    world.restart_backend(BACKUP);
    world.run(120);
    assert!(!was_ever_listed(&world, BACKUP));
    world.edit(|service| service.backends[..BACKUP].iter_mut().for_each(|it| it.admin = AdminState::Drained));
    world.run_until(3, |world| world.listed() == [0, 0, 3]);
}

#[test]
fn one_that_fails_too_does_not_take_the_place_of_the_others() {
    let mut world = with_a_backup(Setup::default());
    world.probe_failures.insert(BACKUP, ProbeFailure::Refused);
    world.run(60);
    world.probe_failures.extend([0, 1].map(|index| (index, ProbeFailure::Refused)));
    world.run(120);
    assert_eq!(world.listed(), [2, 2, 0]);
}

#[test]
fn it_stays_until_an_undrained_backend_has_passed_its_check() {
    let mut world = with_a_backup(Setup::default());
    world.edit(|service| service.backends.drain(..BACKUP).for_each(drop));
    world.run(7200);
    world.forget();
    world.stop_backend(0);
    let dead = world.backends[0].address();
    world.edit(|service| service.backends.push(dead.into()));
    world.run(300);
    assert!(!was_ever_listed(&world, 0));
    assert_eq!(world.listed(), [0, 0, 3]);
}

#[test]
fn a_restart_sends_nobody_to_it_because_the_others_are_slow_to_answer() {
    let mut world = with_a_backup(Setup::default());
    world.backend_faults.extend([0, 1].map(|index| (index, Fault::Silent)));
    world.restart();
    world.run(90);
    world.backend_faults.clear();
    world.run(300);
    assert!(!was_ever_listed(&world, BACKUP));
}

#[test]
fn nor_does_a_restart_on_a_slow_network() {
    for seed in 0..10 {
        let mut world = with_a_backup(Setup { profile: Profile::Harsh, seed, ..Setup::default() });
        world.restart();
        world.run(600);
        assert!(!was_ever_listed(&world, BACKUP), "seed {seed}");
    }
}
