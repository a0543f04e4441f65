//! A daemon that starts learns from what is published, and publishes nothing worse.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::balancer::{BackendState, Obstacle, ProbeFailure};
use onionbraid::config::{AdminState, HealthCheck, Via};
use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::Audience;

use crate::support::circuits::Profile;
use crate::world::{Fault, Setup, World};

const PROFILES: [Profile; 3] = [Profile::Loopback, Profile::Mild, Profile::Harsh];

fn checked(setup: Setup) -> World {
    let mut world = World::with(setup);
    world.edit_all(|_, service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
    world.run(1200);
    world
}

/// The backends in each upload since the records were last emptied.
fn uploaded(world: &World) -> BTreeSet<Vec<usize>> {
    world.uploads.iter().map(|upload| Vec::from_iter(world.backends_in(&upload.document))).collect()
}

/// The backends that have a point at some HSDir that clients ask.
fn findable(world: &World) -> Vec<usize> {
    let documents = world.fetchable(world.frontend(), world.view());
    let backends: BTreeSet<_> = documents.iter().flat_map(|document| world.backends_in(document)).collect();
    Vec::from_iter(backends)
}

#[test]
fn dead_backends_that_checks_had_taken_out_stay_out() {
    for profile in PROFILES {
        for seed in 0..5 {
            let mut world = checked(Setup { profile, seed, ..Setup::default() });
            world.stop_backend(0);
            world.stop_backend(2);
            world.run_until(900, |world| findable(world) == [1]);
            world.forget();
            world.restart();
            world.run(600);
            assert_eq!(uploaded(&world), [vec![1]].into(), "{profile:?}, seed {seed}");
        }
    }
}

#[test]
fn a_backend_with_a_wrong_ob_config_stays_out_also_when_the_period_changes_meanwhile() {
    // The period changes nine hours after the world began.
    for (hours_up, hours_down) in [(0, 0), (8, 1)] {
        let mut world = checked(Setup::default());
        world.backends[1].has_right_ob_config = false;
        world.restart_backend(1);
        world.run_until(300, |world| findable(world) == [0, 2]);
        world.run_hours(hours_up, &[]);
        world.stop_daemon(0);
        world.run_hours(hours_down, &[]);
        world.forget();
        world.restart();
        world.run(600);
        assert_eq!(uploaded(&world), [vec![0, 2]].into());
        assert_eq!(world.listed(), [2, 0, 2]);
    }
}

#[test]
fn when_the_backends_have_restarted_along_with_the_daemon_their_new_points_are_soon_listed() {
    let mut world = checked(Setup::default());
    for index in 0..3 {
        world.restart_backend(index);
    }
    world.restart();
    world.run_until(20, |world| world.listed() == [2, 2, 2]);
}

#[test]
fn a_backend_that_came_back_while_the_daemon_was_down_is_listed_once_it_passes() {
    let mut world = checked(Setup::default());
    world.stop_backend(0);
    world.run_until(90, |world| findable(world) == [1, 2]);
    world.stop_daemon(0);
    world.restart_backend(0);
    world.restart();
    world.run_until(30, |world| findable(world) == [0, 1, 2]);
}

#[test]
fn an_added_backend_is_pending_until_it_passes() {
    let mut world = checked(Setup::default());
    let third = world.settings.services[0].backends[2].clone();
    world.edit(|service| service.backends.truncate(2));
    world.run_hours(2, &[]);
    world.probe_failures.insert(2, ProbeFailure::Timeout);
    world.forget();
    world.edit(|service| service.backends.push(third));
    world.run(15);
    assert_eq!(world.status().backends[2].status.state(), BackendState::Pending);
    world.run(300);
    assert!(world.uploads.iter().all(|upload| !world.backends_in(&upload.document).contains(&2)));

    world.probe_failures.clear();
    world.run_until(120, |world| findable(world) == [0, 1, 2]);
}

#[test]
fn if_none_passes_at_a_first_start_all_are_listed() {
    for failure in
        [ProbeFailure::Timeout, ProbeFailure::Refused, ProbeFailure::NotMade(Obstacle::SocksHangsUp)]
    {
        let mut world = World::new(3);
        world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
        world.probe_failures = (0..3).map(|index| (index, failure.clone())).collect();
        world.restart();
        world.run_until(20, |world| findable(world) == [0, 1, 2]);
        world.run(300);
        assert_eq!(uploaded(&world), [vec![0, 1, 2]].into(), "{failure}");
    }
}

#[test]
fn a_first_start_does_not_list_a_backend_that_never_passes() {
    let mut world = World::new(3);
    world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
    world.stop_backend(1);
    world.restart();
    world.run_until(20, |world| findable(world) == [0, 2]);
    world.run(300);
    assert_eq!(uploaded(&world), [vec![0, 2]].into());
}

#[test]
fn the_points_of_a_backend_that_has_not_answered_stay_for_both_periods() {
    let restricted = Audience::Clients([ClientKey::generate(&mut rand::rng()).id()].into());
    for audience in [Audience::Everyone, restricted] {
        let mut world = World::new(3);
        world.edit(|service| service.audience = audience);
        world.run(300);
        world.backend_faults.insert(1, Fault::Silent);
        world.forget();
        world.restart();
        world.run(1800);
        assert_eq!(uploaded(&world), [vec![0, 1, 2]].into());
        assert_eq!(world.confirmed(), [8, 8]);
    }
}

#[test]
fn changes_go_out_while_a_backend_has_not_answered() {
    let mut world = World::steady(4);
    world.backend_faults.insert(1, Fault::Silent);
    world.restart();
    world.run(120);
    world.edit(|service| service.backends[0].admin = AdminState::Drained);
    world.run_until(5, |world| findable(world) == [1, 2, 3]);
    world.edit(|service| _ = service.backends.remove(2));
    world.run_until(5, |world| findable(world) == [1, 3]);
    world.restart_backend(3);
    world.run_until(90, |world| world.listed() == [0, 2, 0, 2]);
}

#[test]
fn carried_points_go_when_their_backend_answers_or_is_removed_or_has_been_silent_for_hours() {
    let silent_since_the_start = || {
        let mut world = World::steady(3);
        world.backend_faults.insert(1, Fault::Silent);
        world.restart();
        world.run(300);
        assert_eq!(findable(&world), [0, 1, 2]);
        world
    };
    let mut world = silent_since_the_start();
    world.backend_faults.insert(1, Fault::Refuses);
    world.run_until(150, |world| findable(world) == [0, 2]);

    let mut world = silent_since_the_start();
    world.backend_faults.clear();
    world.restart_backend(1);
    world.run_until(150, |world| world.listed() == [2, 2, 2]);
    assert!(world.listing().unwrap().points.iter().all(|point| world.is_live(point)));

    let mut world = silent_since_the_start();
    world.edit(|service| _ = service.backends.remove(1));
    world.run_until(5, |world| findable(world) == [0, 2]);

    let mut world = silent_since_the_start();
    world.run_hours(2, &[]);
    assert_eq!(findable(&world), [0, 1, 2]);
    world.run_hours(1, &[]);
    assert_eq!(findable(&world), [0, 2]);
}

#[test]
fn a_backend_that_is_in_only_one_of_six_descriptors_stays_too() {
    for silent in [0, 13, 39] {
        let mut world = World::steady(40);
        assert_eq!(world.status().descriptors, 6);
        world.backend_faults.insert(silent, Fault::Silent);
        world.forget();
        world.restart();
        world.run(600);
        assert!(!world.uploads.is_empty());
        assert_eq!(findable(&world), Vec::from_iter(0..40));
    }
}

#[test]
fn nothing_is_overwritten_while_neither_a_backend_nor_the_frontends_hsdirs_answer() {
    let mut world = World::steady(3);
    world.backend_faults.insert(1, Fault::Silent);
    world.hsdir_faults =
        world.fetch_set(world.frontend()).into_iter().map(|id| (id, Fault::Silent)).collect();
    world.forget();
    world.restart();
    world.run(300);
    world.hsdir_faults.clear();
    world.run(300);
    assert_eq!(uploaded(&world), [vec![0, 1, 2]].into());
}

#[test]
fn an_hsdir_that_missed_the_last_upload_does_not_bring_a_dead_backend_back() {
    for lagging in 0..6 {
        let mut world = checked(Setup::default());
        let hsdir = world.fetch_set(world.frontend())[lagging];
        world.hsdir_faults.insert(hsdir, Fault::Silent);
        world.stop_backend(0);
        world.run(300);
        world.hsdir_faults.clear();
        world.forget();
        world.restart();
        world.run(300);
        assert_eq!(uploaded(&world), [vec![1, 2]].into());
    }
}

#[test]
fn on_a_slow_network_none_of_a_hundred_services_is_overwritten_with_fewer_backends() {
    for profile in [Profile::Mild, Profile::Harsh] {
        let mut world = World::with(Setup { services: 100, profile, ..Setup::default() });
        world.run(1500);
        world.forget();
        world.restart();
        world.run_until(3600, |world| {
            world.uploads.iter().map(|upload| upload.frontend).collect::<BTreeSet<_>>().len() == 100
        });
        let with_fewer = world.uploads.iter().filter(|upload| world.backends_in(&upload.document).len() < 3);
        let overwritten: BTreeSet<_> = with_fewer.map(|upload| upload.frontend).collect();
        assert_eq!(overwritten.len(), 0, "{profile:?}");
    }
}

#[test]
fn an_unchecked_dead_backend_goes_within_twenty_minutes_of_its_descriptor() {
    for profile in PROFILES {
        let mut world = World::with(Setup { profile, ..Setup::default() });
        // With very many backends, lookups are this far apart.
        world.settings.refresh_interval = Some(Duration::from_mins(10));
        world.stop_backend(1);
        world.stop_daemon(0);
        world.run_hours(3, &[1]);
        world.stop_backend(1);
        world.restart();
        world.run_until(300, |world| findable(world) == [0, 1, 2]);

        let dead = world.backends[1].address();
        world.run_until(3600, |world| world.fetchable(dead, world.view()).is_empty());
        world.run_until(20 * 60, |world| findable(world) == [0, 2]);
        assert_eq!(world.noticed("GoneFromHsDirs"), 1);
    }
}

#[test]
fn a_backend_that_passes_through_tor_stays_when_its_hsdirs_deny_it() {
    let mut world = checked(Setup::default());
    world.backend_faults.insert(1, Fault::Refuses);
    world.run(1800);
    assert_eq!(findable(&world), [0, 1, 2]);
}

#[test]
fn a_backend_that_restarted_while_drained_comes_back_with_its_new_points() {
    for profile in PROFILES {
        for seed in 0..5 {
            let mut world = World::with(Setup { profile, seed, ..Setup::default() });
            world.edit(|service| service.backends[1].admin = AdminState::Drained);
            world.run(600);
            world.restart_backend(1);
            world.forget();
            world.edit(|service| service.backends[1].admin = AdminState::Active);
            world.run_until(120, |world| world.listed() == [2, 2, 2]);
            let mut points = world.uploads.iter().flat_map(|upload| &upload.document.listing.points);
            assert!(points.all(|point| world.is_live(point)), "{profile:?}, seed {seed}");
        }
    }
}

#[test]
fn a_backend_that_was_stopped_just_before_it_was_undrained_is_not_listed() {
    let mut world = checked(Setup::default());
    world.edit(|service| service.backends[1].admin = AdminState::Drained);
    world.run(600);
    world.forget();
    world.stop_backend(1);
    world.edit(|service| service.backends[1].admin = AdminState::Active);
    world.run(300);
    assert!(world.uploads.iter().all(|upload| !world.backends_in(&upload.document).contains(&1)));
}

#[test]
fn a_backend_that_lost_its_ob_config_while_drained_is_not_listed() {
    let mut world = checked(Setup::default());
    world.edit(|service| service.backends[1].admin = AdminState::Drained);
    world.run(600);
    world.forget();
    world.backends[1].has_right_ob_config = false;
    world.restart_backend(1);
    world.edit(|service| service.backends[1].admin = AdminState::Active);
    world.run(300);
    assert_eq!(world.status().backends[1].status.state(), BackendState::Unhealthy);
    assert!(world.uploads.iter().all(|upload| !world.backends_in(&upload.document).contains(&1)));
}

#[test]
fn a_start_without_a_network_overwrites_nothing_when_it_returns() {
    for seed in 0..5 {
        let mut world = World::with(Setup { seed, ..Setup::default() });
        world.run(300);
        world.silence_all_hsdirs();
        world.forget();
        world.restart();
        world.run(1800);
        world.hsdir_faults.clear();
        world.run(600);
        assert_eq!(uploaded(&world), [vec![0, 1, 2]].into());
    }
}

#[test]
fn fetches_that_tor_refuses_at_once_are_not_repeated_at_once() {
    let mut world = World::steady(1);
    world.hsdir_faults =
        world.authorities.relays.all.iter().map(|relay| (relay.id, Fault::UnknownToTor)).collect();
    world.restart();
    world.run(120);
    assert!(world.frontend_fetches.len() <= 30, "{}", world.frontend_fetches.len());
}

#[test]
fn a_backend_that_its_hsdirs_deny_stays_when_it_can_no_longer_be_checked() {
    let mut world = checked(Setup::default());
    world.backend_faults.insert(1, Fault::Refuses);
    world.run(1800);
    world.probe_failures =
        (0..3).map(|index| (index, ProbeFailure::NotMade(Obstacle::SocksHangsUp))).collect();
    world.run(300);
    assert_eq!(findable(&world), [0, 1, 2]);
}
