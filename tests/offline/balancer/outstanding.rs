//! What a deploy still has to wait for.

use onionbraid::balancer::{Hindrance, Outstanding};
use onionbraid::config::AdminState;

use crate::support::circuits::Profile;
use crate::world::{Fault, Setup, World};

fn is_over(world: &World) -> bool {
    let Outstanding { hindrance, backends, hsdirs, down_hsdirs: _ } = world.status().outstanding;
    hindrance.is_none() && backends.is_empty() && hsdirs.is_empty()
}

fn set_admin(world: &mut World, admin: AdminState) {
    world.edit(|service| service.backends[0].admin = admin);
}

#[test]
fn on_a_slow_network_it_is_over_only_when_every_hsdir_serves_the_change() {
    for seed in 0..20 {
        let mut world = World::with(Setup { profile: Profile::Harsh, seed, ..Setup::default() });
        world.run(600);
        // The second change is taken back while it is on its way.
        for (admin, is_awaited) in
            [(AdminState::Drained, true), (AdminState::Active, false), (AdminState::Drained, true)]
        {
            set_admin(&mut world, admin);
            assert!(!is_over(&world));
            if !is_awaited {
                world.run(8);
                continue;
            }
            world.run_until(600, is_over);
            let excused = world.status().outstanding.down_hsdirs.len();
            let descriptors = world.fetchable(world.frontend(), world.view());
            let with_it = descriptors.iter().filter(|it| world.backends_in(it).contains(&0)).count();
            assert!(with_it <= excused, "seed {seed}");
        }
    }
}

#[test]
fn an_hsdir_that_is_down_is_named_and_then_no_longer_waited_for() {
    let mut world = World::steady(2);
    let down = world.fetch_set(world.frontend())[0];
    world.hsdir_faults.insert(down, Fault::Silent);
    set_admin(&mut world, AdminState::Drained);
    world.run(60);
    assert_eq!(world.status().outstanding.hsdirs, [down]);
    world.run_until(120, is_over);
    assert_eq!(world.status().outstanding.down_hsdirs, [down]);

    // It may have come back, so each change is tried there once.
    set_admin(&mut world, AdminState::Active);
    world.run(10);
    assert_eq!(world.status().outstanding.hsdirs, [down]);
    world.run_until(50, is_over);
}

#[test]
fn one_that_rejects_uploads_is_not_down() {
    let mut world = World::steady(2);
    let stubborn = world.fetch_set(world.frontend())[0];
    world.hsdir_faults.insert(stubborn, Fault::Refuses);
    set_admin(&mut world, AdminState::Drained);
    world.run(1200);
    assert_eq!(world.status().outstanding.hsdirs, [stubborn]);
}

#[test]
fn when_half_are_silent_none_is_taken_to_be_down() {
    let mut world = World::steady(2);
    let silent = world.fetch_set(world.frontend())[..3].to_vec();
    world.hsdir_faults.extend(silent.iter().map(|hsdir| (*hsdir, Fault::Silent)));
    set_admin(&mut world, AdminState::Drained);
    world.run(1200);
    let outstanding = world.status().outstanding;
    assert!(silent.iter().all(|hsdir| outstanding.hsdirs.contains(hsdir)));
}

#[test]
fn after_an_outage_on_our_side_the_last_to_answer_are_not_taken_to_be_down() {
    let mut world = World::steady(2);
    let asked = world.fetch_set(world.frontend());
    world.hsdir_faults.extend(asked.iter().map(|hsdir| (*hsdir, Fault::Silent)));
    set_admin(&mut world, AdminState::Drained);
    world.run(240);
    let (first, last) = asked.split_at(4);
    world.hsdir_faults.retain(|hsdir, _| last.contains(hsdir));
    world
        .run_until(120, |world| first.iter().all(|hsdir| !world.status().outstanding.hsdirs.contains(hsdir)));
    assert!(!is_over(&world));

    world.run_until(400, is_over);
    assert_eq!(world.status().outstanding.down_hsdirs.len(), last.len());
}

#[test]
fn with_every_backend_drained_a_restart_does_not_end_the_wait() {
    let mut world = World::steady(1);
    set_admin(&mut world, AdminState::Drained);
    world.restart();
    world.run(600);
    assert_ne!(world.listed()[0], 0);
    assert_eq!(world.status().outstanding.hindrance, Some(Hindrance::NothingToList));
    world.run_hours(4, &[]);
    assert!(is_over(&world));
}

#[test]
fn an_added_backend_is_waited_for_until_it_is_up_and_one_that_was_dead_all_along_is_not() {
    let mut world = World::new(3);
    let added = world.settings.services[0].backends[2].clone();
    world.backend_faults.extend([1, 2].map(|index| (index, Fault::Refuses)));
    world.edit(|service| service.backends.truncate(2));
    world.run(300);
    assert!(is_over(&world));

    world.edit(|service| service.backends.push(added.clone()));
    world.run(300);
    assert_eq!(world.status().outstanding.backends, [added.address]);
    world.backend_faults.remove(&2);
    world.run_until(90, is_over);
    assert_eq!(world.listed(), [2, 0, 2]);
}

#[test]
fn a_restart_that_carries_a_drained_backends_points_is_not_over() {
    let mut world = World::steady(3);
    world.stop_daemon(0);
    set_admin(&mut world, AdminState::Drained);
    world.backend_faults.extend([0, 1].map(|index| (index, Fault::Silent)));
    world.restart();
    world.run(300);
    assert_ne!(world.listed()[0], 0);
    assert_eq!(world.status().outstanding.hindrance, Some(Hindrance::InheritedPoints));
}
