//! What the balancer does on the word of backends that have joined.

use std::sync::Arc;

use onionbraid::balancer::{Event, ServiceCondition, ServiceEvent};
use onionbraid::config::{Ailment, ConfirmedUpload, HealthCheck, JoinState, Joined, Origin, Standing, Via};

use crate::support::circuits::Profile;
use crate::world::{Fault, Setup, World};

const UNWELL: JoinState = JoinState::Unwell(Ailment::TorSilent);

fn announce(world: &mut World, index: usize, state: JoinState) {
    let address = world.backends[index].address();
    let blinded = world.hsdirs.blind(address, world.current_period());
    let hsdirs = world.view().current_ring().store_set(&blinded)[..3].to_vec();
    let id = world.backends[index].recent_descriptors[0].revision;
    let joined =
        Arc::new(Joined { state, uploads: vec![ConfirmedUpload { id, blinded, hsdirs }], frontends: None });
    world.edit(|service| service.backends[index].origin = Origin::Joined(joined));
}

/// The daemon has run for some time with backends in these states.
fn joined_in(setup: Setup, states: &[JoinState]) -> World {
    let mut world = World::with(Setup { backends_each: states.len(), ..setup });
    for (index, state) in states.iter().enumerate() {
        announce(&mut world, index, *state);
    }
    world.restart();
    world.run(900);
    world
}

fn all_ready(backends: usize) -> World {
    joined_in(Setup::default(), &vec![JoinState::Ready; backends])
}

fn standing(world: &World, index: usize) -> Standing {
    let told = world.events.iter().rev().find_map(|record| match &record.event {
        Event::Service(_, ServiceEvent::Standing { backend, standing }) => {
            (backend.address == world.backends[index].address()).then_some(*standing)
        }
        _ => None,
    });
    told.unwrap_or_default()
}

/// How many of the HSDirs that clients ask list the backend.
fn hsdirs_listing(world: &World, index: usize) -> usize {
    let documents = world.fetchable(world.frontend(), world.view());
    documents.iter().filter(|document| world.backends_in(document).contains(&index)).count()
}

fn rounds(world: &World) -> usize {
    let mut times = world.upload_times(&world.responsible_now().blinded);
    times.dedup_by(|later, earlier| *later - *earlier < 1.0);
    times.len()
}

#[test]
fn a_starting_backend_is_neither_fetched_nor_listed_though_hsdirs_have_its_old_points() {
    let mut world = joined_in(Setup::default(), &[JoinState::Ready, JoinState::Starting]);
    assert_eq!(world.listed(), [3, 0]);
    assert!(world.fetches.iter().all(|fetch| fetch.address != world.backends[1].address()));
    announce(&mut world, 1, JoinState::Ready);
    world.run_until(3, |world| world.listed() == [2, 2]);
}

#[test]
fn a_service_whose_backends_are_all_starting_says_so() {
    let world = joined_in(Setup::default(), &[JoinState::Starting]);
    assert!(world.uploads.is_empty());
    assert!(world.status().conditions.contains(&ServiceCondition::BackendsStarting));
}

#[test]
fn new_points_cost_one_fetch_from_an_hsdir_that_has_them() {
    for seed in 0..5 {
        let mut world = joined_in(Setup { seed, ..Setup::default() }, &[JoinState::Ready; 2]);
        world.forget();
        world.restart_backend(1);
        announce(&mut world, 1, JoinState::Ready);
        world.run_until(3, |world| world.listed() == [2, 2]);
        world.run(30);
        let address = world.backends[1].address();
        let asked: Vec<_> =
            world.fetches.iter().filter(|fetch| fetch.address == address).map(|it| it.hsdir).collect();
        assert_eq!(asked, world.settings.services[0].backends[1].joined().unwrap().uploads[0].hsdirs[..1]);
    }
}

#[test]
fn a_quiet_hour_costs_a_tenth_of_the_fetches() {
    let [joined, listed] = [all_ready(4), World::steady(4)].map(|mut world| {
        world.forget();
        world.run(3600);
        world.fetches.len()
    });
    assert!(joined > 0 && joined * 10 <= listed, "{joined} against {listed}");
}

#[test]
fn an_announced_upload_that_no_hsdir_has_is_soon_given_up() {
    let mut world = all_ready(1);
    world.forget();
    world.edit(|service| {
        let mut joined = Joined::clone(service.backends[0].joined().unwrap());
        joined.uploads[0].id += 1;
        joined.uploads[0].hsdirs = vec![onionbraid::crypto::RelayId([9; 20])];
        service.backends[0].origin = Origin::Joined(Arc::new(joined));
    });
    world.run(300);
    assert!((1..=4).contains(&world.fetches.len()), "{}", world.fetches.len());
    assert!(world.fetches.iter().all(|fetch| fetch.hsdir.0 != [9; 20]));
}

#[test]
fn backends_that_come_together_are_published_together() {
    let starting = JoinState::Starting;
    let mut world = joined_in(Setup::default(), &[JoinState::Ready, starting, starting, starting]);
    world.forget();
    for index in 1..4 {
        announce(&mut world, index, JoinState::Ready);
        world.run(4);
    }
    assert_eq!((world.listed(), rounds(&world)), (vec![2; 4], 1));
}

#[test]
fn one_that_never_gets_ready_holds_up_a_change_for_15_s_and_a_failover_not_at_all() {
    let [ready, starting] = [JoinState::Ready, JoinState::Starting];
    let mut world = joined_in(Setup::default(), &[ready, starting, starting]);
    announce(&mut world, 1, ready);
    world.run_until(18, |world| world.listed() == [2, 2, 0]);
    announce(&mut world, 0, JoinState::Lost);
    world.run_until(2, |world| world.listed() == [0, 3, 0]);
}

#[test]
fn a_failure_is_published_within_seconds_when_the_allowance_of_uploads_is_used_up() {
    for state in [JoinState::Lost, UNWELL, JoinState::Starting] {
        let mut world = all_ready(2);
        for weight in 2..10 {
            world.edit(|service| service.backends[0].weight = 1 + weight % 2 * 2);
            world.run(2);
        }
        announce(&mut world, 1, state);
        world.run_until(6, |world| world.listed() == [3, 0]);
    }
}

#[test]
fn if_all_are_unwell_they_stay_listed() {
    let mut world = all_ready(2);
    announce(&mut world, 0, UNWELL);
    announce(&mut world, 1, UNWELL);
    world.run(300);
    assert_eq!(world.listed(), [2, 2]);
}

#[test]
fn the_last_backend_is_not_released_until_another_is_published() {
    let mut world = joined_in(Setup::default(), &[JoinState::Ready, JoinState::Starting]);
    announce(&mut world, 0, JoinState::Leaving);
    world.run(60);
    assert_eq!((world.listed(), standing(&world, 0)), (vec![3, 0], Standing::Pending));
    announce(&mut world, 1, JoinState::Ready);
    world.run_until(5, |world| standing(world, 0) == Standing::Released);
    assert_eq!(world.listed(), [0, 3]);
}

#[test]
fn an_hsdir_that_has_not_confirmed_holds_the_release_back() {
    let mut world = all_ready(2);
    let slow = world.fetch_set(world.frontend())[0];
    world.hsdir_faults.insert(slow, Fault::Silent);
    announce(&mut world, 1, JoinState::Leaving);
    world.run(40);
    assert_eq!(standing(&world, 1), Standing::Pending);
    world.hsdir_faults.clear();
    world.run_until(60, |world| standing(world, 1) == Standing::Released);
}

#[test]
fn a_restarted_daemon_releases_a_leaving_backend_only_once_the_hsdirs_have_dropped_it() {
    for seed in 0..10 {
        let setup = Setup { profile: Profile::Mild, seed, ..Setup::default() };
        let mut world = joined_in(setup, &[JoinState::Ready; 3]);
        world.stop_daemon(0);
        announce(&mut world, 2, JoinState::Leaving);
        world.restart();
        world.run_until(300, |world| standing(world, 2) == Standing::Released);
        let down = world.status().outstanding.down_hsdirs;
        let blinded = world.responsible_now().blinded;
        for hsdir in world.fetch_set(world.frontend()).into_iter().filter(|hsdir| !down.contains(hsdir)) {
            let held = world.hsdirs.get(hsdir, &blinded, world.true_time()).unwrap();
            assert!(!world.backends_in(held).contains(&2), "seed {seed}");
        }
    }
}

#[test]
fn on_a_slow_network_each_standing_is_true_when_it_is_told() {
    let [ready, starting] = [JoinState::Ready, JoinState::Starting];
    let mut times = Vec::new();
    for seed in 0..20 {
        let mut world =
            joined_in(Setup { profile: Profile::Harsh, seed, ..Setup::default() }, &[ready, ready, starting]);
        world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
        world.run(900);
        announce(&mut world, 2, ready);
        world.run_until(900, |world| standing(world, 2) == Standing::Accepted);
        assert!(hsdirs_listing(&world, 2) >= 5, "seed {seed}");

        announce(&mut world, 0, JoinState::Leaving);
        times.push(world.run_until(900, |world| standing(world, 0) == Standing::Released));
        // One that has failed three uploads is taken to be down.
        assert!(hsdirs_listing(&world, 0) <= 1, "seed {seed}");
    }
    times.sort_unstable();
    println!("seconds until the release: {times:?}");
}

#[test]
fn a_leaving_backend_is_not_kept_busy_with_probes() {
    let mut world = all_ready(1);
    world.edit(|service| service.health_check = Some(Arc::new(HealthCheck::new(Via::Tor))));
    world.run(60);
    assert!(!world.probes.is_empty());
    announce(&mut world, 0, JoinState::Leaving);
    world.forget();
    world.run(60);
    assert!(world.probes.is_empty());
}
