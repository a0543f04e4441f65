//! The cost of each operation.

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::hint::black_box;

use common::cases::{self, Case, NOW};
use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use onionbraid::directory::NetworkKind;
use support::synthetic::{self, Relays};

fn operations(criterion: &mut Criterion) {
    for Case { name, mut ours } in cases::all() {
        criterion.bench_function(name, |bencher| bencher.iter(&mut ours));
    }
}

fn other_sizes(criterion: &mut Criterion) {
    for points in [3, 20] {
        let key = synthetic::key(1);
        let listing = cases::listing(points);
        criterion.bench_function(&format!("build/{points} points"), |bencher| {
            bencher.iter(|| cases::build_anew(&key, &listing))
        });
    }
}

/// The rebuild has the usual case, which resumes.
fn counter(criterion: &mut Criterion) {
    let key = synthetic::key(1);
    criterion.bench_function("counter/36 hours from the start", |bencher| {
        bencher.iter(|| key.revision_counter().at(black_box(129_600)))
    });
}

fn first_directory(criterion: &mut Criterion) {
    let relays = Relays::new(9000, NOW);
    let consensus = relays.consensus();
    let parse = || {
        let mut directory = synthetic::directory(&consensus, []);
        cases::learn_of_relays(&mut directory, relays.all.iter().filter(|relay| relay.hsdir));
        directory
    };
    criterion.bench_function("first directory/parse", |bencher| bencher.iter(parse));
    criterion.bench_function("first directory/both rings", |bencher| {
        bencher.iter_batched_ref(
            parse,
            |directory| directory.view(NetworkKind::Public),
            BatchSize::LargeInput,
        );
    });
}

criterion_group!(benches, operations, other_sizes, counter, first_directory);
criterion_main!(benches);
