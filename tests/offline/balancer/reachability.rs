//! The answer to "can a new visitor get a page?".

use std::sync::Arc;

use onionbraid::balancer::{
    DETECTION_OF_LOST_DESCRIPTORS, Doubt, Obstacle, Outage, ProbeFailure, Reachability,
};
use onionbraid::config::{AdminState, HealthCheck, Via};
use onionbraid::descriptor::Audience;

use crate::support::circuits::Profile;
use crate::world::{Fault, Setup, World};

fn answer(world: &World) -> Reachability {
    world.status().reachability
}

fn reachable(setup: Setup) -> World {
    let mut world = World::with(setup);
    world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
    world.restart();
    assert!(matches!(answer(&world), Reachability::Unknown(_)));
    world.run_until(600, |world| answer(world) == Reachability::Yes);
    world.run(1200);
    world.forget();
    world
}

#[test]
fn without_a_check_through_tor_it_is_unknown() {
    let mut world = World::steady(2);
    assert_eq!(answer(&world), Reachability::Unknown(Doubt::Unchecked));
    world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Direct))));
    world.run(60);
    assert_eq!(answer(&world), Reachability::Unknown(Doubt::CheckedDirectly));
}

#[test]
fn it_is_no_while_every_backend_fails_though_the_service_is_ready() {
    let mut world = reachable(Setup::default());
    world.stop_backend(0);
    world.stop_backend(1);
    world.run(300);
    assert_eq!(answer(&world), Reachability::Yes);
    assert_eq!(world.noticed("Reachability"), 0);

    world.stop_backend(2);
    world.run_until(60, |world| answer(world) == Reachability::No(Outage::NoBackendWorks));
    assert!(world.status().ready);
    assert_eq!(world.noticed("Reachability(No"), 1);

    world.restart_backend(0);
    world.run_until(120, |world| answer(world) == Reachability::Yes);
    assert_eq!(world.noticed("Reachability(Yes"), 1);
}

#[test]
fn it_is_unknown_while_the_daemon_cannot_look() {
    let mut world = reachable(Setup::default());
    world.probe_failures =
        (0..3).map(|index| (index, ProbeFailure::NotMade(Obstacle::SocksHangsUp))).collect();
    world.run_until(60, |world| answer(world) == Reachability::Unknown(Doubt::CannotBeChecked));
    world.probe_failures.clear();
    world.run_until(60, |world| answer(world) == Reachability::Yes);
    world.disconnect(0);
    assert_eq!(answer(&world), Reachability::Unknown(Doubt::NoTor));
}

#[test]
fn it_does_not_stay_yes_when_no_hsdir_serves_the_descriptor() {
    for fault in [Fault::Silent, Fault::Refuses] {
        let mut world = reachable(Setup::default());
        world.hsdir_faults =
            world.responsible_now().hsdirs.into_iter().map(|id| (id, fault.clone())).collect();
        world.run_until(DETECTION_OF_LOST_DESCRIPTORS.as_secs(), |world| answer(world) != Reachability::Yes);
        world.run_hours(3, &[]);
        assert_eq!(answer(&world), Reachability::No(Outage::NoDescriptor));
    }
}

#[test]
fn it_is_no_with_no_client_and_once_the_last_descriptor_of_a_drained_service_has_run_out() {
    let mut world = reachable(Setup::default());
    world.edit(|service| service.audience = Audience::Clients([].into()));
    assert_eq!(answer(&world), Reachability::No(Outage::NoClients));

    let mut world = reachable(Setup { backends_each: 1, ..Setup::default() });
    world.edit(|service| service.backends[0].admin = AdminState::Drained);
    world.run(60);
    assert_eq!(answer(&world), Reachability::Yes);
    world.run_hours(3, &[]);
    assert_eq!(answer(&world), Reachability::No(Outage::NoDescriptor));
}

#[test]
fn it_stays_yes_through_a_change_of_period_and_of_points() {
    for profile in [Profile::Loopback, Profile::Mild] {
        let mut world = reachable(Setup { profile, ..Setup::default() });
        let period = world.current_period();
        world.run_hours(10, &[]);
        world.run(600);
        assert_ne!(world.current_period(), period);
        assert_eq!(answer(&world), Reachability::Yes);
        assert_eq!(world.noticed("Reachability"), 0, "{profile:?}");
    }
}

#[test]
fn a_yes_does_not_outlast_a_long_time_without_tor() {
    let mut world = reachable(Setup::default());
    world.disconnect(0);
    (0..3).for_each(|index| world.stop_backend(index));
    world.run(3000);
    world.connect(0);
    world.run(1);
    assert!(matches!(answer(&world), Reachability::Unknown(_)));
}

#[test]
fn an_hsdir_that_has_lost_the_descriptor_no_longer_counts_as_confirmed() {
    let mut world = reachable(Setup::default());
    world.hsdir_faults = world.responsible_now().hsdirs.into_iter().map(|id| (id, Fault::Refuses)).collect();
    world.run_until(16 * 60, |world| world.confirmed()[world.view().current] < 8);
}
