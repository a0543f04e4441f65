//! When a wanted state counts as confirmed on the network.

use onionbraid::config::AdminState;

use crate::world::{Fault, Setup, World};

/// How many generations are in force and not confirmed.
fn unconfirmed(world: &World) -> u64 {
    let snapshot = world.snapshot(0);
    snapshot.generation.0 - snapshot.confirmed_generation.0
}

#[test]
fn a_change_is_confirmed_only_when_every_hsdir_that_clients_ask_has_it() {
    let mut world = World::new(3);
    assert_eq!(unconfirmed(&world), 1);
    world.run(300);
    assert_eq!(unconfirmed(&world), 0);

    let asked_by_clients = world.fetch_set(world.frontend())[0];
    world.hsdir_faults.insert(asked_by_clients, Fault::Silent);
    world.edit(|service| service.backends[0].admin = AdminState::Drained);
    assert_eq!(unconfirmed(&world), 1);
    world.run(60);
    world.edit(|service| service.backends[1].admin = AdminState::Drained);
    world.run(60);
    assert_eq!(unconfirmed(&world), 2);
    world.hsdir_faults.clear();
    world.run_until(120, |world| unconfirmed(world) == 0);
    for descriptor in world.fetchable(world.frontend(), world.view()) {
        assert_eq!(world.backends_in(descriptor), [2].into());
    }
}

#[test]
fn a_spare_hsdir_holds_nothing_back() {
    let mut world = World::steady(2);
    let asked_by_clients = world.fetch_set(world.frontend());
    let of_other_period = world.responsible(1 - world.view().current).hsdirs;
    let mut responsible = world.responsible_now().hsdirs.into_iter();
    let spare = responsible.find(|id| !asked_by_clients.contains(id) && !of_other_period.contains(id));
    world.hsdir_faults.insert(spare.unwrap(), Fault::Silent);
    world.edit(|service| service.backends.truncate(1));
    world.run_until(5, |world| unconfirmed(world) == 0);
}

#[test]
fn a_new_backend_has_to_be_looked_up_first() {
    let mut world = World::new(2);
    let second = world.settings.services[0].backends[1].clone();
    world.edit(|service| service.backends.truncate(1));
    world.run(300);
    world.backend_faults.insert(1, Fault::Silent);
    world.edit(|service| service.backends.push(second));
    world.run(20);
    assert_eq!(unconfirmed(&world), 1);
    world.backend_faults.clear();
    world.run_until(10, |world| unconfirmed(world) == 0);
    assert_eq!(world.listed(), [2, 2]);
}

#[test]
fn a_change_that_alters_no_descriptor_needs_no_upload() {
    let mut world = World::steady(2);
    world.edit(|service| service.backends[0].name = Some("renamed".into()));
    world.run_until(2, |world| unconfirmed(world) == 0);
    assert!(world.uploads.is_empty());
}

#[test]
fn draining_everyone_is_confirmed_when_the_last_descriptor_has_run_out() {
    let mut world = World::steady(1);
    world.edit(|service| service.backends[0].admin = AdminState::Drained);
    world.run(170 * 60);
    assert_eq!(unconfirmed(&world), 1);
    world.run(10 * 60);
    assert_eq!(unconfirmed(&world), 0);
}

#[test]
fn one_service_that_lags_holds_back_the_generation() {
    let mut world = World::with(Setup { services: 2, backends_each: 1, ..Setup::default() });
    world.backend_faults.insert(1, Fault::Refuses);
    world.run(60);
    assert!(world.status().ready);
    assert_eq!(unconfirmed(&world), 1);
    world.settings.services.pop();
    world.reload();
    assert_eq!(unconfirmed(&world), 0);
}
