//! A backend's descriptor, health, administrative state and tier, and who is listed because of them.

use std::sync::Arc;

use onionbraid::balancer::{BackendState, HealthState, ProbeFailure, REMOVED_BACKEND_RETENTION};
use onionbraid::config::{AdminState, HealthCheck, Tier, Via, WantedBackend};

use crate::world::{Fault, World};

/// The service lists the first two of three backends, and checks them.
fn two_of_three_checked() -> World {
    let mut world = World::new(3);
    world.edit(|service| {
        service.backends.truncate(2);
        service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor)));
    });
    world.run(300);
    world.forget();
    world
}

fn set_backends(world: &mut World, indices: &[usize]) {
    let backends: Vec<WantedBackend> =
        indices.iter().map(|index| world.backends[*index].address().into()).collect();
    world.edit(|service| service.backends = backends);
}

#[test]
fn a_drained_backend_keeps_its_weight_and_its_other_facts() {
    let mut world = two_of_three_checked();
    world.probe_failures.insert(0, ProbeFailure::Refused);
    world.edit(|service| {
        service.backends[0].weight = 2;
        service.backends[0].admin = AdminState::Drained;
    });
    world.run(60);
    let drained = world.status().backends.remove(0);
    assert_eq!(drained.status.state(), BackendState::Draining);
    assert_eq!(drained.status.health, HealthState::Failing);
    assert_eq!(drained.weight, 2);

    world.probe_failures.clear();
    world.run(60);
    assert_eq!(world.listed(), [0, 3, 0]);
    world.edit(|service| service.backends[0].admin = AdminState::Active);
    world.run(60);
    assert!((0.6..0.73).contains(&world.shares()[0]), "{:?}", world.shares());
}

#[test]
fn a_backup_is_listed_only_while_no_primary_can_serve() {
    let mut world = two_of_three_checked();
    world.edit(|service| service.backends[1].tier = Tier::Backup);
    world.run_until(5, |world| world.listed() == [3, 0, 0]);
    world.probe_failures.insert(0, ProbeFailure::Refused);
    world.run_until(30, |world| world.listed() == [0, 3, 0]);
    world.probe_failures.insert(1, ProbeFailure::Refused);
    world.run_until(30, |world| world.listed() == [3, 0, 0]);
}

#[test]
fn a_failing_backend_that_is_soon_added_again_has_to_pass_first() {
    let mut world = two_of_three_checked();
    world.probe_failures.insert(0, ProbeFailure::Timeout);
    world.run_until(60, |world| world.listed() == [0, 3, 0]);
    set_backends(&mut world, &[1]);
    world.run(600);
    world.forget();
    set_backends(&mut world, &[0, 1]);
    world.run(120);
    assert!(world.uploads.is_empty());
    world.probe_failures.clear();
    world.run_until(60, |world| world.listed() == [2, 2, 0]);
}

#[test]
fn a_backend_that_is_added_again_long_after_starts_afresh() {
    let mut world = two_of_three_checked();
    world.probe_failures.insert(0, ProbeFailure::Timeout);
    world.run_until(60, |world| world.listed() == [0, 3, 0]);
    set_backends(&mut world, &[1]);
    world.run(REMOVED_BACKEND_RETENTION.as_secs() + 1);
    set_backends(&mut world, &[0, 1]);
    world.run(5);
    assert_eq!(world.status().backends[0].status.state(), BackendState::Pending);

    // One pass lets a new backend in, where one that is known to be failing needs two.
    world.probe_failures.clear();
    world.forget();
    world.run_until(30, |world| world.listed() == [2, 2, 0]);
    assert_eq!(world.noticed("Healthy"), 0);
}

#[test]
fn a_backend_that_is_soon_added_again_cannot_go_back_to_an_older_descriptor() {
    let mut world = World::steady(2);
    let older = world.fetchable(world.backends[0].address(), world.view())[0].text().to_vec();
    world.restart_backend(0);
    world.run(70);
    set_backends(&mut world, &[1]);
    world.run(60);
    world.backend_faults.insert(0, Fault::Serves(older));
    set_backends(&mut world, &[0, 1]);
    world.run(60);
    assert_eq!(world.listed(), [2, 2]);
}

#[test]
fn a_dead_backend_gets_no_more_time_by_being_removed_and_added() {
    let mut world = World::steady(2);
    world.stop_backend(0);
    world.run(140 * 60);
    world.renew_backend(1);
    set_backends(&mut world, &[1]);
    world.run(60);
    set_backends(&mut world, &[0, 1]);
    world.run(10 * 60);
    assert_eq!(world.status().backends[0].status.state(), BackendState::Stale);
}

#[test]
fn a_backend_that_is_added_again_is_fetched_before_it_is_listed() {
    let mut world = World::steady(2);
    set_backends(&mut world, &[1]);
    world.run(60);
    world.restart_backend(0);
    world.backend_faults.insert(0, Fault::Silent);
    world.forget();
    set_backends(&mut world, &[0, 1]);
    world.run(20);
    assert!(world.uploads.is_empty());
    world.backend_faults.clear();
    world.run_until(10, |world| world.listed() == [2, 2]);
}

/// Adds the third backend, which the HSDirs are slow to find, and sees that the service stays as it is meanwhile.
fn assert_ready_while_a_new_backend_is_looked_up(mut world: World, backends: &[usize]) {
    let listed = world.listed();
    world.backend_faults.insert(2, Fault::Silent);
    set_backends(&mut world, backends);
    for _ in 0..30 {
        world.run(1);
        assert!(world.status().ready);
        assert_eq!(world.confirmed(), [8, 8]);
        assert_eq!(world.listed(), listed);
    }
    world.backend_faults.clear();
    world.run_until(10, |world| world.listed() == [0, 0, 3]);
}

#[test]
fn adding_a_backend_while_all_others_fail_leaves_the_service_ready() {
    let mut world = two_of_three_checked();
    world.probe_failures.extend([0, 1].map(|index| (index, ProbeFailure::Refused)));
    world.run(300);
    assert_ready_while_a_new_backend_is_looked_up(world, &[0, 1, 2]);
}

#[test]
fn adding_a_backend_while_all_others_look_dead_leaves_the_service_ready() {
    let mut world = World::new(3);
    set_backends(&mut world, &[0, 1]);
    world.run(155 * 60);
    world.renew_backend(2);
    assert_eq!(world.noticed("AllStale"), 1);
    assert_ready_while_a_new_backend_is_looked_up(world, &[0, 1, 2]);
}

#[test]
fn replacing_every_backend_at_once_leaves_the_service_ready() {
    assert_ready_while_a_new_backend_is_looked_up(two_of_three_checked(), &[2]);
}
