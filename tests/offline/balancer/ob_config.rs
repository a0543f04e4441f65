//! Visits to each backend under the frontend's address, which find a missing or wrong `ob_config`.

use std::sync::Arc;
use std::time::Duration;

use onionbraid::balancer::{
    BackendState, Input, ObConfigObstacle, ObConfigState, Obstacle, ProbeFailure, ServiceCondition, Severity,
};
use onionbraid::config::{HealthCheck, Via};
use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::{Audience, DescriptorReader};
use onionbraid::time::UnixTime;

use crate::support::circuits::Profile;
use crate::world::{Fault, Setup, World};

use ObConfigState::{Awaited, Failed, Obstructed, Passed, Unchecked};

/// The daemon has just started with a check through tor. The backends in `wrong` have a wrong `ob_config`.
fn started(setup: Setup, wrong: &[usize]) -> World {
    let mut world = World::with(setup);
    for &index in wrong {
        world.backends[index].has_right_ob_config = false;
    }
    world.edit_all(|_, service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
    world
}

fn on_loopback(backends: usize, wrong: &[usize]) -> World {
    started(Setup { backends_each: backends, ..Setup::default() }, wrong)
}

fn states(world: &World) -> Vec<ObConfigState> {
    world.status().backends.iter().map(|backend| backend.ob_config).collect()
}

fn obstacle(world: &World) -> Option<ObConfigObstacle> {
    world.status().conditions.iter().find_map(|condition| match condition {
        ServiceCondition::ObConfigObstructed(obstacle) => Some(*obstacle),
        _ => None,
    })
}

fn run_to_first_visit(world: &mut World) {
    world.visits.clear();
    while world.visits.is_empty() {
        assert!(world.seconds() < 3600.0, "no visit");
        world.run_to(world.moment() + Duration::from_millis(100));
    }
}

/// Another controller of the daemon's tor fetches the real descriptor.
fn fetch_real_descriptor(world: &mut World) {
    let address = *world.frontend().as_bytes();
    let document = world.fetchable(world.frontend(), world.view())[0].clone();
    let hsdir = world.fetch_set(world.frontend())[0];
    world.cache(0, &address, &document);
    let result = Ok(document.text().to_vec());
    world.tell(Input::Fetched { address, hsdir, blinded: Some(document.blinded), result });
}

#[test]
fn a_wrong_one_is_out_within_110_s_and_back_as_soon_as_it_is_mended() {
    let mut world = on_loopback(2, &[1]);
    assert_eq!(states(&world), [Awaited, Awaited]);
    world.run_until(110, |world| states(world) == [Passed, Failed] && world.listed() == [3, 0]);
    assert_eq!(world.status().backends[1].status.state(), BackendState::Unhealthy);
    assert_eq!(world.status().conditions[0], ServiceCondition::WrongObConfig { backends: 1 });

    world.run_hours(2, &[]);
    assert_eq!(world.listed(), [3, 0]);
    assert_eq!(world.noticed("ObConfigFailed"), 1);
    assert!(world.ob_config_uploads.len() <= 12, "{}", world.ob_config_uploads.len());

    world.backends[1].has_right_ob_config = true;
    world.restart_backend(1);
    world.run_until(75, |world| world.listed() == [2, 2]);
    assert_eq!(world.status().conditions, []);
}

#[test]
fn a_restart_with_a_wrong_one_is_noticed_at_once_and_a_silent_change_within_hours() {
    let mut world = on_loopback(3, &[]);
    world.run_until(30, |world| states(world) == [Passed; 3]);
    world.backends[1].has_right_ob_config = false;
    world.restart_backend(1);
    world.run_until(180, |world| states(world) == [Passed, Failed, Passed]);
    world.backends[2].has_right_ob_config = false;
    world.run_hours(8, &[]);
    assert_eq!(world.listed(), [3, 0, 0]);
}

#[test]
fn only_a_check_through_tor_brings_it_and_it_is_cheap() {
    let mut world = World::steady(8);
    world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Direct))));
    world.run(300);
    assert_eq!(states(&world), [Unchecked; 8]);
    assert!(world.ob_config_uploads.is_empty());

    world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
    world.run_hours(4, &[]);
    assert_eq!(states(&world), [Passed; 8]);
    assert_eq!([world.ob_config_uploads.len(), world.ob_config_fetches.len(), world.visits.len()], [8; 3]);
}

#[test]
fn its_descriptor_is_far_from_visitors_unreadable_and_outranked_and_leaves_tor_again() {
    let member = Arc::new(ClientKey::generate(&mut rand::rng()));
    for audience in [Audience::Everyone, Audience::Clients([member.id()].into())] {
        for relays in [24, 200] {
            let mut world = started(Setup { relays, ..Setup::default() }, &[2]);
            world.edit(|service| service.audience = audience.clone());
            world.run_until(110, |world| states(world) == [Passed, Passed, Failed]);
            let responsible = world.responsible_now();
            let published =
                world.uploads.iter().filter(|upload| upload.document.blinded == responsible.blinded);
            let lowest_real = published.map(|upload| upload.document.revision).min().unwrap();
            assert!(world.ob_config_uploads.len() >= 5);
            for upload in &world.ob_config_uploads {
                assert!(upload.hsdirs.iter().all(|hsdir| !responsible.hsdirs.contains(hsdir)));
                assert!(upload.document.revision < lowest_real / 1000);
                for key in [None, Some(member.clone())] {
                    let reader = DescriptorReader::new(&world.frontend(), upload.period).with_client_key(key);
                    let error = reader.verify(upload.document.text(), world.true_time()).unwrap_err();
                    assert!(error.is_about_access(), "{error}");
                }
            }
            let client = &world.hosts[0].tor.clients[&world.frontend()];
            assert!(client.throwaway_key.is_none() && client.usable().is_none());
        }
    }
}

#[test]
fn on_a_slow_network_the_wrong_one_is_found_and_no_good_one_is_blamed() {
    for profile in [Profile::Mild, Profile::Harsh] {
        for seed in 0..12 {
            let mut world = started(Setup { backends_each: 5, profile, seed, ..Setup::default() }, &[1]);
            world.run_until(1800, |world| states(world) == [Passed, Failed, Passed, Passed, Passed]);
            for round in 0..8 {
                world.restart_backend([0, 2, 3, 4][round % 4]);
                world.run(200);
                world.run_until(1800, |world| states(world) == [Passed, Failed, Passed, Passed, Passed]);
            }
            assert_eq!(world.noticed("ObConfigFailed"), 1, "{profile:?}, seed {seed}");
            assert!(world.noticed("ObConfigPassed") >= 4 + 8, "each restart brings a new check");
        }
    }
}

#[test]
fn a_refused_connection_proves_the_path() {
    let mut world = on_loopback(1, &[]);
    run_to_first_visit(&mut world);
    world.probe_failures.insert(0, ProbeFailure::Refused);
    world.run(1);
    assert_eq!(states(&world), [Passed]);
}

#[test]
fn a_backend_that_dies_or_restarts_during_its_check_is_not_blamed() {
    for restarts in [false, true] {
        let mut world = on_loopback(1, &[]);
        // Probes of its own address go on passing, and lookups show nothing new.
        world.edit(|service| {
            let check = HealthCheck { fall: 1000, ..HealthCheck::new(Via::Tor) };
            service.health_check = Some(Arc::new(check));
        });
        run_to_first_visit(&mut world);
        if restarts {
            world.backend_faults.insert(0, Fault::Silent);
            world.restart_backend(0);
        } else {
            world.stop_backend(0);
        }
        world.run(900);
        assert_eq!(world.noticed("ObConfigFailed"), 0);
        assert_eq!(obstacle(&world), Some(ObConfigObstacle::UnreliableBackend));

        world.backend_faults.clear();
        world.restart_backend(0);
        world.run_until(120, |world| states(world) == [Passed] && obstacle(world).is_none());
    }
}

#[test]
fn an_answer_through_the_real_descriptor_clears_nobody() {
    let mut world = World::steady(4);
    world.backends[3].has_right_ob_config = false;
    world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
    for _ in 0..400 {
        world.run(3);
        fetch_real_descriptor(&mut world);
    }
    assert_eq!(states(&world), [Passed, Passed, Passed, Obstructed]);
    assert_eq!(obstacle(&world), Some(ObConfigObstacle::OtherFetches));
    world.run_until(2000, |world| states(world)[3] == Failed);
}

#[test]
fn a_circuit_that_is_left_over_from_another_backend_clears_nobody() {
    let mut world = on_loopback(2, &[1]);
    let wrong = Arc::make_mut(&mut world.settings.services[0]).backends.remove(1);
    world.reload();
    run_to_first_visit(&mut world);
    world.probe_failures.insert(0, ProbeFailure::Timeout);
    world.run(19);
    world.probe_failures.clear();
    world.run_until(60, |world| states(world) == [Passed]);

    let frontend = world.frontend();
    let usable_until = world.moment() + Duration::from_mins(9);
    world.hosts[0].tor.clients.get_mut(&frontend).unwrap().stray_circuits.push(usable_until);
    world.edit(|service| service.backends.push(wrong));
    world.run_until(110, |world| states(world) == [Passed, Failed]);
    assert!(world.hosts[0].tor.clients[&frontend].stray_circuits.is_empty());
}

#[test]
fn an_audit_waits_for_an_attempt_and_for_no_longer() {
    let mut world = on_loopback(40, &Vec::from_iter(1..40));
    world.run(1800);
    assert!(!world.frontend_fetches.is_empty());
    let frontend = world.frontend();
    for audit in &world.frontend_fetches {
        let spoils = |at: f64| at < audit.at && audit.at < at + 19.9;
        let mut unanswered =
            world.visits.iter().filter(|visit| visit.address == frontend && visit.at > 200.0);
        assert!(!unanswered.any(|visit| spoils(visit.at)), "at {}", audit.at);
    }
}

#[test]
fn what_keeps_it_from_being_made_is_a_note_and_changes_no_verdict() {
    type Obstruct = fn(&mut World);
    let obstructions: [(ObConfigObstacle, Obstruct); 3] = [
        (ObConfigObstacle::NoSocks, |world| {
            world.hosts[0].tor.visit_failure = Some(ProbeFailure::NotMade(Obstacle::NoSocksListener))
        }),
        (ObConfigObstacle::ForeignClientKey, |world| {
            let frontend = world.frontend();
            world.hosts[0].tor.clients.entry(frontend).or_default().has_foreign_key = true;
        }),
        (ObConfigObstacle::HsDirs, |world| {
            let far = world.view().current_ring().far_from(&world.responsible_now().blinded);
            world.hsdir_faults.extend(far.into_iter().map(|hsdir| (hsdir, Fault::Refuses)));
        }),
    ];
    for (expected, obstruct) in obstructions {
        let mut world = on_loopback(3, &[1]);
        let late = Arc::make_mut(&mut world.settings.services[0]).backends.remove(2);
        world.reload();
        world.run_until(110, |world| states(world) == [Passed, Failed]);
        obstruct(&mut world);
        world.edit(|service| service.backends.push(late));
        world.forget();
        world.run(1800);
        assert_eq!(obstacle(&world), Some(expected));
        assert_eq!(states(&world)[..2], [Passed, Failed]);
        assert_eq!(world.noticed("ObConfigObstructed"), 1);
        assert!(world.ob_config_uploads.len() <= 13);
        assert_eq!(ServiceCondition::ObConfigObstructed(expected).severity(), Severity::Note);
    }
}

#[test]
fn a_network_with_no_hsdir_to_spare_gets_no_upload() {
    let mut world = started(Setup { relays: 16, ..Setup::default() }, &[]);
    world.run(60);
    assert_eq!(states(&world), [Obstructed; 3]);
    assert_eq!(obstacle(&world), Some(ObConfigObstacle::NoSpareHsDir));
    assert_eq!(world.listed(), [2, 2, 2]);
    assert!(world.ob_config_uploads.is_empty());
}

#[test]
fn it_carries_on_across_a_new_period_a_lost_connection_and_beside_a_replica() {
    let mut world = on_loopback(2, &[]);
    world.add_replica(&world.settings.clone());
    world.run_hours(8, &[]);
    world.run(3500);
    world.backends[1].has_right_ob_config = false;
    world.restart_backend(1);
    world.run(100);
    let period = world.current_period();
    world.vote();
    assert_ne!(world.current_period(), period);
    world.run(10);
    world.disconnect(0);
    world.run(5);
    world.connect(0);
    let has_failed = |world: &World, host| world.snapshot(host).services[0].backends[1].ob_config == Failed;
    world.run_until(110, |world| has_failed(world, 0) && has_failed(world, 1) && world.listed() == [3, 0]);
    assert_eq!(world.noticed("ObConfigFailed"), 2);
}

#[test]
fn a_wrong_one_that_is_removed_and_added_again_stays_out() {
    let mut world = on_loopback(2, &[1]);
    world.run_until(110, |world| states(world) == [Passed, Failed]);
    let wrong = Arc::make_mut(&mut world.settings.services[0]).backends.remove(1);
    world.reload();
    world.run(10);
    world.edit(|service| service.backends.push(wrong));
    assert_eq!(states(&world), [Passed, Failed]);
}

#[test]
fn no_more_than_eight_services_make_an_attempt_at_once() {
    let setup = Setup { services: 30, backends_each: 1, ..Setup::default() };
    let mut world = started(setup, &Vec::from_iter(0..30));
    world.run(19);
    assert_eq!(world.ob_config_uploads.len(), 8);
    world.run_until(600, |world| world.noticed("ObConfigFailed") == 30);
}

#[test]
fn a_new_time_period_does_not_start_the_check_over() {
    const NOON: UnixTime = UnixTime(1_767_268_800);
    for seconds_before in [5, 20, 40, 60] {
        let start = NOON - Duration::from_secs(seconds_before);
        let mut world = started(Setup { backends_each: 2, start, ..Setup::default() }, &[1]);
        let period = world.current_period();
        world.run(seconds_before);
        world.vote();
        assert_ne!(world.current_period(), period);
        world.run_until(100 - seconds_before, |world| states(world) == [Passed, Failed]);
    }
}
