//! The real balancer in the modelled network, through days of storms and calms.
//!
//! A storm is a time of faults, and a calm is the time between two storms. A seed fixes everything, so a failure
//! can be replayed: `scripts/simulate SEED`.

#[path = "../support/mod.rs"]
mod support;
#[path = "../world/mod.rs"]
mod world;

mod faults;
mod incidents;
mod invariants;
mod observed;
mod reloads;
mod run;
mod state;
mod tally;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use state::Simulation;
use support::circuits::Profile;
use tally::Tally;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Of every seven seeds, three run on loopback, two on the mild profile and two on the harsh one.
fn profile_of(seed: u64) -> Profile {
    match std::env::var("PROFILE").as_deref() {
        Ok("loopback") => Profile::Loopback,
        Ok("mild") => Profile::Mild,
        Ok("harsh") => Profile::Harsh,
        Ok(other) => panic!("PROFILE is {other:?}, and must be loopback, mild or harsh"),
        Err(_) => match seed % 7 {
            1 | 4 => Profile::Mild,
            2 | 5 => Profile::Harsh,
            _ => Profile::Loopback,
        },
    }
}

/// A wrong clock leaves a high revision in the period that tor cannot fetch, and the daemon restarts hours later.
#[test]
fn a_revision_from_a_wrong_clock_shuts_no_restarted_daemon_out() {
    assert!(Simulation::new(157, Profile::Loopback).run(4).visits > 0);
}

#[test]
fn the_invariants_hold() {
    let first = setting("FIRST_SEED", 0);
    let count = setting("SEEDS", 24);
    let days = setting("DAYS", 4);

    let next_seed = AtomicU64::new(first);
    let tallies = Mutex::new(BTreeMap::<Profile, Tally>::new());
    let failed_seeds = Mutex::new(Vec::new());
    let run_seeds = || {
        loop {
            let seed = next_seed.fetch_add(1, Ordering::Relaxed);
            if seed >= first + count {
                return;
            }
            let profile = profile_of(seed);
            match std::panic::catch_unwind(|| Simulation::new(seed, profile).run(days)) {
                Ok(tally) => tallies.lock().unwrap().entry(profile).or_default().add(&tally),
                Err(_) => failed_seeds.lock().unwrap().push(seed),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(run_seeds);
        }
    });

    let tallies = tallies.into_inner().unwrap();
    println!("{count} seeds of {days} days: {tallies:#?}");
    let mut failed_seeds = failed_seeds.into_inner().unwrap();
    failed_seeds.sort();
    assert!(failed_seeds.is_empty(), "these seeds failed: {failed_seeds:?}");
    assert!(tallies.values().any(|tally| tally.faults > 0 && tally.visits > 0));
    if count >= 24 {
        assert!(tallies.values().all(|tally| tally.restarts_in_a_calm > 0 && tally.answers_of_yes > 0));
    }
}

#[test]
fn a_seed_replays_exactly() {
    for profile in [Profile::Loopback, Profile::Harsh] {
        assert_eq!(Simulation::new(3, profile).run(1), Simulation::new(3, profile).run(1));
    }
}
