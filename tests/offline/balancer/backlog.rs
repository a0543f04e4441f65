//! The order and the pace of requests where circuits are scarce. All times are simulated.
//!
//! `ONIONBRAID_SEEDS` repeats each case, and `--nocapture` shows the figures.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::balancer::{
    BackendEvent, Backlog, Event, FetchFailure, HealthState, Obstacle, Priority, ProbeFailure, ServiceEvent,
    UploadFailure,
};
use onionbraid::config::{AdminState, CheckAddress, HealthCheck, Via};

use crate::support::circuits::Profile;
use crate::world::{Setup, World};

pub fn seeds() -> Range<u64> {
    0..std::env::var("ONIONBRAID_SEEDS").map_or(1, |count| count.parse().unwrap())
}

fn checked(setup: Setup, via: Via) -> World {
    let mut world = World::with(setup);
    world.edit_all(|_, service| {
        service.health_check = Some(Arc::new(HealthCheck::new(via)));
        for backend in &mut service.backends {
            backend.check_address = Some(Arc::new(CheckAddress { host: "127.0.0.1".to_owned(), port: None }));
        }
    });
    world
}

/// Runs until every HSDir has confirmed, and every backend that is checked passes.
fn settle(world: &mut World) {
    for _ in 0..60 {
        world.run(60);
        world.forget();
        let services = world.snapshot(0).services;
        let mut periods = services.iter().flat_map(|service| &service.periods);
        let mut backends = services.iter().flat_map(|service| &service.backends);
        let is_well = |health| matches!(health, HealthState::Passing | HealthState::Unchecked);
        if periods.all(|period| period.confirmed == period.hsdirs)
            && backends.all(|backend| backend.allotment.points > 0 && is_well(backend.status.health))
        {
            return;
        }
    }
    panic!("not settled within an hour");
}

/// Stops the last backend of each of these services, and returns how long it takes until each is missing from the
/// descriptor at some HSDir that clients ask.
fn fail_over(world: &mut World, services: impl Iterator<Item = usize>) -> u64 {
    let mut listed: BTreeSet<_> = services.collect();
    for service in &listed {
        world.stop_backend(3 * service + 2);
    }
    for seconds in 1..900 {
        world.run(1);
        listed.retain(|&service| {
            let documents = world.fetchable(world.frontend_of(service), world.view());
            documents.iter().all(|document| world.backends_in(document).contains(&(3 * service + 2)))
        });
        if listed.is_empty() {
            return seconds;
        }
    }
    panic!("the backends of {listed:?} are still listed");
}

fn ten_of(services: usize) -> impl Iterator<Item = usize> {
    (1..services).step_by(services / 10)
}

fn three_hundred_services(seed: u64, via: Via) -> World {
    let mut world = checked(Setup { services: 300, profile: Profile::Mild, seed, ..Setup::default() }, via);
    settle(&mut world);
    world
}

/// Each seed, with each kind of check and its target. A direct check takes up to 8 s to fail, and one through tor 50.
fn failover_cases() -> impl Iterator<Item = (u64, (Via, u64))> {
    seeds().flat_map(|seed| [(seed, (Via::Direct, 45)), (seed, (Via::Tor, 75))])
}

#[test]
fn dead_backends_are_out_soon_after_the_control_connection_has_dropped() {
    for (seed, (via, target)) in failover_cases() {
        let mut world = three_hundred_services(seed, via);
        world.disconnect(0);
        world.run(1);
        world.connect(0);
        let seconds = fail_over(&mut world, ten_of(300));
        eprintln!("after a lost connection, {via:?}, seed {seed}: {seconds} s");
        assert!(seconds <= target);
    }
}

#[test]
fn dead_backends_are_out_soon_after_a_drain_in_every_other_service() {
    for (seed, (via, target)) in failover_cases() {
        let mut world = three_hundred_services(seed, via);
        let doomed: BTreeSet<_> = ten_of(300).collect();
        world.edit_all(|number, service| {
            if !doomed.contains(&number) {
                service.backends[0].admin = AdminState::Drained;
            }
        });
        let seconds = fail_over(&mut world, doomed.into_iter());
        eprintln!("after 290 drains, {via:?}, seed {seed}: {seconds} s");
        assert!(seconds <= target);
        assert!(world.snapshot(0).load.queues[Priority::Spare as usize].length > 100, "there was no backlog");
    }
}

#[test]
fn few_more_requests_time_out_than_are_lost_when_a_hundred_services_start() {
    // The longest wait varies too much for one seed to judge it.
    for seed in 0..seeds().end.max(8) {
        let mut world =
            World::with(Setup { services: 100, profile: Profile::Harsh, seed, ..Setup::default() });
        world.run(1200);
        let mut requests = 0;
        let mut timeouts = 0;
        for record in &world.events {
            let has_timed_out = match &record.event {
                Event::Backend(_, BackendEvent::Fetch { result, .. }) => {
                    *result == Err(FetchFailure::Unanswered)
                }
                Event::Service(_, ServiceEvent::Upload { result, .. }) => {
                    *result == Err(UploadFailure::Unanswered)
                }
                _ => continue,
            };
            requests += 1;
            timeouts += usize::from(has_timed_out);
        }
        let percent = 100.0 * timeouts as f64 / requests as f64;
        let counts = world.hosts[0].tor.circuits.counts;
        eprintln!(
            "seed {seed}: {percent:.1}% of {requests} timed out; the longest wait in tor was {:.1?}",
            counts.longest_wait
        );
        assert!(percent <= 15.0);
        assert!(world.snapshot(0).services.iter().all(|service| service.ready));
        assert!(counts.longest_wait < Duration::from_secs(15), "tor's other users would have waited as long");
    }
}

#[test]
fn a_quiet_hour_with_eight_checked_backends_costs_few_requests() {
    for seed in seeds() {
        let setup = Setup { backends_each: 8, profile: Profile::Mild, seed, ..Setup::default() };
        let mut world = checked(setup, Via::Tor);
        world.run_hours(1, &[]);
        let mut hours = Vec::new();
        for _ in 0..7 {
            world.forget();
            world.run_hours(1, &[]);
            let fetches = world.fetches.len() + world.frontend_fetches.len() + world.ob_config_fetches.len();
            let uploads = world.uploads.iter().chain(&world.ob_config_uploads);
            hours.push(fetches + uploads.map(|upload| upload.hsdirs.len()).sum::<usize>());
        }
        eprintln!("seed {seed}: requests in each quiet hour: {hours:?}");
        assert!(hours.iter().all(|requests| *requests <= 100));
    }
}

#[test]
fn among_three_thousand_backends_ten_and_then_three_hundred_dead_ones_are_out_soon() {
    for seed in seeds() {
        let mut world = checked(
            Setup { services: 1000, profile: Profile::SlowProbes, seed, ..Setup::default() },
            Via::Tor,
        );
        settle(&mut world);
        let ten = fail_over(&mut world, ten_of(1000));
        let three_hundred = fail_over(&mut world, (0..1000).filter(|service| matches!(service % 10, 2..5)));
        eprintln!("seed {seed}: ten were out after {ten} s, and three hundred after {three_hundred} s");
        assert!(ten <= 75 && three_hundred <= 75);
        assert_eq!(world.noticed("Unhealthy"), 310);
    }
}

#[test]
fn a_passing_backend_that_restarts_is_listed_anew_from_tors_own_fetch() {
    let mut world = checked(Setup::default(), Via::Tor);
    world.run(120);
    world.forget();
    world.restart_backend(1);
    world.run_until(15, |world| world.listed() == [2, 2, 2]);
    assert!(world.fetches.is_empty());
}

#[test]
fn an_explicit_interval_is_obeyed_whatever_the_checks_and_the_number_of_backends() {
    let mut world = checked(Setup { services: 50, ..Setup::default() }, Via::Tor);
    world.settings.refresh_interval = Some(Duration::from_secs(30));
    world.reload();
    world.run(60);
    world.forget();
    world.run(300);
    assert!((9 * 150..=11 * 150).contains(&world.fetches.len()), "{}", world.fetches.len());
}

#[test]
fn a_short_loss_of_the_connection_repeats_only_what_was_open() {
    let mut world = World::with(Setup { services: 100, ..Setup::default() });
    settle(&mut world);
    world.disconnect(0);
    world.run(1);
    world.connect(0);
    world.run(1);
    assert!(world.fetches.len() < 10 && world.uploads.is_empty(), "{} fetches", world.fetches.len());
}

#[test]
fn renewals_go_on_under_more_lookups_than_tor_can_make_and_the_operator_is_told() {
    let mut world = World::with(Setup { services: 100, profile: Profile::Harsh, ..Setup::default() });
    settle(&mut world);
    world.settings.refresh_interval = Some(Duration::from_secs(5));
    world.reload();
    world.run_hours(4, &[]);
    assert!(world.snapshot(0).services.iter().all(|service| service.ready));
    assert!(world.noticed("BacklogBegan(Requests)") > 0);

    world.settings.refresh_interval = None;
    world.reload();
    world.run_until(3600, |world| world.snapshot(0).load.backlogs.is_empty());
}

#[test]
fn checks_that_fall_behind_are_reported() {
    let mut world =
        checked(Setup { services: 100, profile: Profile::SlowProbes, ..Setup::default() }, Via::Tor);
    settle(&mut world);
    world.hosts[0].daemon.as_mut().unwrap().balancer.limit_open_probes(2);
    world.run_until(300, |world| world.snapshot(0).load.backlogs == [Backlog::Probes]);
    world.hosts[0].daemon.as_mut().unwrap().balancer.limit_open_probes(128);
    world.run_until(120, |world| world.snapshot(0).load.backlogs.is_empty());
    assert_eq!(world.noticed("Backlog"), 2);
    assert_eq!(world.noticed("Unhealthy"), 0);
}

#[test]
fn the_time_for_which_a_lookup_was_put_off_is_no_wait() {
    let mut world = checked(Setup::default(), Via::Tor);
    world.run(300);
    world.stop_backend(0);
    world.probe_failures.insert(1, ProbeFailure::NotMade(Obstacle::SocksHangsUp));
    world.run(60);
    assert!(world.snapshot(0).load.queues.iter().all(|queue| queue.waited < Duration::from_secs(5)));
}

/// The sizing table in the docs rests on these figures.
#[test]
fn a_day_costs_each_service_a_bounded_number_of_circuits_and_commands() {
    const SERVICES: usize = 10;
    let setup = Setup { services: SERVICES, profile: Profile::Mild, ..Setup::default() };
    let mut unchecked = World::with(setup);
    // As for 600 backends or more.
    unchecked.settings.refresh_interval = Some(Duration::from_mins(10));
    unchecked.reload();
    let cases =
        [("checked through tor", checked(setup, Via::Tor), 120, 150), ("unchecked", unchecked, 65, 120)];
    for (name, mut world, most_circuits, most_commands) in cases {
        world.start_network_timers();
        world.run(3600);
        world.forget();
        let before = world.hosts[0].tor.circuits.counts.requests;
        world.run(24 * 3600);
        let circuits_an_hour = (world.hosts[0].tor.circuits.counts.requests - before) / 24 / SERVICES;
        let commands = (world.uploads.len() + world.ob_config_uploads.len()) / SERVICES;
        eprintln!("{name}: {circuits_an_hour} circuits an hour, and {commands} HSPOST commands a day");
        assert!(circuits_an_hour <= most_circuits && commands <= most_commands);
    }
}

/// Otherwise a queue in tor, which makes every request late, would draw in more of them.
#[test]
fn a_late_request_keeps_its_place_in_the_window_for_longer_than_a_circuit_takes() {
    let mut world = World::with(Setup { services: 100, ..Setup::default() });
    world.silence_all_hsdirs();
    let requests = |world: &World| world.fetches.len() + world.frontend_fetches.len();
    let window = world.snapshot(0).load.window;
    world.run(19);
    assert_eq!(requests(&world), window);
    world.run(2);
    assert_eq!(requests(&world), 2 * window);
}

/// tor may have restarted, and then it is building nothing.
#[test]
fn requests_that_were_open_on_a_lost_connection_keep_their_places_only_as_long_as_a_circuit_takes() {
    let mut world = World::with(Setup { services: 100, ..Setup::default() });
    world.silence_all_hsdirs();
    world.run(1);
    world.disconnect(0);
    world.forget();
    world.connect(0);
    world.run(8);
    assert!(world.fetches.is_empty());
    world.run(2);
    assert!(!world.fetches.is_empty());
}

#[test]
fn fetches_for_removed_backends_keep_their_places_only_as_long_as_a_circuit_takes() {
    let mut world = World::with(Setup { services: 100, ..Setup::default() });
    world.silence_all_hsdirs();
    world.run(1);
    let asked_for: BTreeSet<_> = world.fetches.iter().map(|fetch| fetch.address).collect();
    world.edit_all(|_, service| service.backends.retain(|backend| !asked_for.contains(&backend.address)));
    world.forget();
    world.run(8);
    assert!(world.fetches.is_empty());
    world.run(2);
    assert!(!world.fetches.is_empty());
}

/// How many turns the failovers get in two minutes, and how many all other work.
fn turns_during_a_backlog(world: &mut World) -> (u64, u64) {
    let before = world.snapshot(0).load.queues;
    world.run(120);
    let after = world.snapshot(0).load.queues;
    assert!(after[Priority::Failover as usize].length > 0, "the backlog was over too soon");
    let [failovers, others @ ..] =
        Priority::ALL.map(|priority| after[priority as usize].turns - before[priority as usize].turns);
    (failovers, others.iter().sum())
}

#[test]
fn other_work_gets_one_turn_in_eight_during_a_long_backlog_of_failovers() {
    for (drains_at, deaths_at) in [(0, 1), (30, 0)] {
        let mut world =
            checked(Setup { services: 200, profile: Profile::Harsh, ..Setup::default() }, Via::Direct);
        settle(&mut world);
        for second in 0..100 {
            if second == drains_at {
                world.edit_all(|number, service| {
                    if number >= 160 {
                        service.backends[0].admin = AdminState::Drained;
                    }
                });
            }
            if second == deaths_at {
                (0..160).for_each(|service| world.stop_backend(3 * service));
            }
            world.run(1);
        }
        let (failovers, others) = turns_during_a_backlog(&mut world);
        let expected = failovers / 10..=failovers / 7 + 1;
        assert!(expected.contains(&others), "drains at {drains_at} s: {others} beside {failovers}");
    }
}

/// The alert that tor cannot keep up goes by this wait, and its advice is no use for a tor that is down.
#[test]
fn nothing_counts_as_waiting_for_a_turn_while_there_is_no_tor() {
    let mut world = World::with(Setup { services: 200, profile: Profile::Harsh, ..Setup::default() });
    world.run(90);
    assert_eq!(world.snapshot(0).load.backlogs, [Backlog::Requests]);
    world.disconnect(0);
    world.run(1200);
    let load = world.snapshot(0).load;
    assert!(load.queues.iter().any(|queue| queue.length > 0));
    assert!(load.queues.iter().all(|queue| queue.longest_wait.is_zero()));
    assert_eq!(load.backlogs, []);
}
