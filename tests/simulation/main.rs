//! The real balancer through days of storms and calms, against a modelled tor, HSDirs, backends and clients.
//!
//! A seed fixes everything, so a failure can be replayed: `scripts/simulate SEED`.

#[path = "../support/mod.rs"]
mod support;

mod backends;
mod daemon;
mod faults;
mod invariants;
mod network;
mod run;

use std::sync::atomic::{AtomicU64, Ordering};

use run::{Run, Tally};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn the_invariants_hold() {
    let (first, count, days) = (setting("FIRST_SEED", 0), setting("SEEDS", 24), setting("DAYS", 4));
    let next = AtomicU64::new(first);
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| *seed < first + count);
        let attempt = |seed| std::panic::catch_unwind(|| Run::new(seed).last(days)).map_err(|_| seed);
        seeds.map(attempt).collect::<Vec<_>>()
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            (0..std::thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)),
        );
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let total = results.iter().flatten().fold(Tally::default(), Tally::add);
    println!("{count} seeds of {days} days: {total:#?}");
    let failed: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(total.faults > 0 && total.visits > 0);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(Run::new(3).last(1), Run::new(3).last(1));
}
