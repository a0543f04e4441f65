//! The cost of each operation, beside that of the cryptography in it.

mod shared;
#[path = "../tests/support/mod.rs"]
mod support;

use criterion::{Criterion, criterion_group, criterion_main};
use shared::cases::{self, Case};

fn operations(criterion: &mut Criterion) {
    for Case { name, mut ours, floor } in cases::all() {
        let mut group = criterion.benchmark_group(name);
        group.bench_function("onionbraid", |bencher| bencher.iter(&mut ours));
        if let Some(mut floor) = floor {
            group.bench_function("floor", |bencher| bencher.iter(&mut floor));
        }
    }
}

criterion_group!(benches, operations);
criterion_main!(benches);
