//! How backends' descriptors are fetched, and which of them are believed.

use std::collections::BTreeSet;

use onionbraid::balancer::{BackendState, Input};
use onionbraid::crypto::{BlindedId, RelayId};

use crate::world::{Fault, World, service};

/// The backend's latest descriptor for the current period, as an HSDir serves it.
fn descriptor_of(world: &World, index: usize) -> Vec<u8> {
    world.fetchable(world.backends[index].address(), world.view())[0].text().to_vec()
}

#[test]
fn each_backend_is_fetched_about_every_minute_with_jitter() {
    let mut world = World::steady(3);
    world.run(1800);
    let address = world.backends[0].address();
    let fetches: Vec<_> = world.fetches.iter().filter(|fetch| fetch.address == address).collect();
    let gaps: Vec<_> = fetches.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    assert!(gaps.len() > 25);
    assert!(gaps.iter().all(|gap| (54.0..67.0).contains(gap)), "{gaps:?}");
    assert!(gaps.iter().any(|gap| *gap < 58.0));
    assert!(gaps.iter().any(|gap| *gap > 62.0));

    let asked: BTreeSet<_> = fetches.iter().map(|fetch| fetch.hsdir).collect();
    assert_eq!(asked, BTreeSet::from_iter(world.fetch_set(address)));
    assert!(world.uploads.is_empty());
    assert_eq!(world.events.len(), world.noticed("Fetch {"), "nothing else is worth a word");
}

#[test]
fn a_large_fleet_is_fetched_at_about_one_a_second() {
    for (backends, rate) in [(300, 1.0), (900, 1.5)] {
        let mut world = World::new(backends);
        world.run(0);
        assert_eq!(world.fetches.len(), 24, "open requests are bounded");
        world.run(700);
        for _ in 0..4 {
            world.forget();
            world.run(300);
            let measured = world.fetches.len() as f64 / 300.0;
            assert!((0.75 * rate..1.25 * rate).contains(&measured), "{backends} backends: {measured}");
        }
    }
}

#[test]
fn other_hsdirs_are_tried_on_a_miss() {
    for fault in [Fault::Refuses, Fault::UnknownToTor, Fault::Serves(b"junk".to_vec()), Fault::Silent] {
        // The seed is fixed, so a trial shows which HSDir is asked last.
        let mut trial = World::new(1);
        trial.backend_faults.insert(0, Fault::Refuses);
        trial.run(2);
        let mut world = World::new(1);
        for fetch in &trial.fetches[..5] {
            world.hsdir_faults.insert(fetch.hsdir, fault.clone());
        }
        world.run(if fault == Fault::Silent { 42 } else { 2 });
        assert_eq!(world.fetches.len(), 6);
        assert_eq!(world.listed(), [3]);
    }
}

#[test]
fn a_backend_of_two_services_is_fetched_once() {
    let mut world = World::new(2);
    world.settings.services.push(service(1, &world.backends));
    world.reload();
    world.run(5);
    assert_eq!(world.fetches.len(), 2);
    assert_eq!(world.uploads.len(), 4);
}

#[test]
fn an_absent_backend_is_reported_once_asked_sparingly_and_found_when_it_comes() {
    let mut world = World::new(2);
    world.backend_faults.insert(1, Fault::Refuses);
    world.run(600);
    assert_eq!(world.listed(), [3, 0]);
    assert_eq!(world.noticed("Missing"), 1);
    assert!(world.fetches.len() < 55, "{}", world.fetches.len());

    world.backend_faults.clear();
    world.run(63);
    assert_eq!(world.listed(), [2, 2]);
}

#[test]
fn neither_an_older_revision_nor_anothers_descriptor_is_believed() {
    let mut world = World::steady(2);
    let older = descriptor_of(&world, 0);
    world.restart_backend(0);
    world.run(70);
    for text in [older, descriptor_of(&world, 1)] {
        world.forget();
        world.backend_faults.insert(0, Fault::Serves(text));
        world.run(300);
        assert_eq!(world.listed(), [2, 2]);
        assert!(world.uploads.is_empty());
    }
    assert_eq!(world.noticed("BadDescriptor"), 1);
}

#[test]
fn answers_to_other_controllers_are_ignored() {
    let mut world = World::new(1);
    world.backend_faults.insert(0, Fault::Silent);
    world.run(1);
    let address = *world.backends[0].address().as_bytes();
    let asked = world.fetches[0].hsdir;
    let text = descriptor_of(&world, 0);
    let mut state_after_answer = |hsdir, blinded| {
        world.tell(Input::Fetched { address, hsdir, blinded, result: Ok(text.clone()) });
        world.status().backends[0].status.state()
    };
    assert_eq!(state_after_answer(RelayId([1; 20]), None), BackendState::Pending);
    assert_eq!(state_after_answer(asked, Some(BlindedId([1; 32]))), BackendState::Pending);
    assert_eq!(state_after_answer(asked, None), BackendState::Up);
}

#[test]
fn a_descriptor_not_renewed_for_150_minutes_is_dropped_until_it_is() {
    let mut world = World::new(2);
    world.run_hours(2, &[1]);
    world.run(29 * 60);
    assert_eq!(world.listed(), [2, 2]);

    world.run(65);
    assert_eq!(world.listed(), [3, 0]);
    assert_eq!(world.noticed("Stale"), 1);

    world.renew_backend(1);
    world.run(70);
    assert_eq!(world.listed(), [2, 2]);
}

#[test]
fn the_same_bytes_stop_counting_when_their_certificates_expire() {
    let mut world = World::new(2);
    // Certificates last 54 hours.
    world.backends[0].skew = -53 * 3600;
    world.renew_backend(0);
    world.run(3000);
    assert_eq!(world.listed(), [2, 2]);
    world.run(720);
    assert_eq!(world.listed(), [0, 3]);
}

#[test]
fn a_dead_backends_descriptor_for_the_next_period_does_not_revive_it() {
    let mut world = World::new(2);
    world.run_hours(6, &[]);
    let period = world.status().current_period;
    world.run_hours(3, &[1]);
    world.run(120);
    assert_ne!(world.status().current_period, period);
    assert!(!world.fetchable(world.backends[1].address(), world.view()).is_empty());
    assert_eq!(world.listed(), [3, 0]);
}

#[test]
fn if_every_backend_looks_dead_they_all_stay_listed() {
    let mut world = World::new(2);
    world.run_hours(7, &[0, 1]);
    assert_eq!(world.listed(), [2, 2]);
    assert_eq!(world.noticed("AllStale"), 1);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn an_outage_on_our_side_drops_nobody() {
    let mut world = World::new(3);
    world.run_hours(2, &[0]);
    world.backend_faults.extend((0..3).map(|index| (index, Fault::Silent)));
    world.run_hours(4, &[]);
    assert_eq!(world.listed(), [2, 2, 2]);
    assert_eq!(world.noticed("Stale"), 0);
}
