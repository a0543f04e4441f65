//! The cost of each step, apart from IO.

#[path = "../tests/support/mod.rs"]
mod support;

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use onionbraid::crypto::TimePeriod;
use onionbraid::descriptor::{Audience, DescriptorReader, Listing};
use onionbraid::directory::{ConsensusParser, NetworkKind};
use onionbraid::time::UnixTime;
use support::synthetic::{self, Backend, Relays};

const NOW: UnixTime = UnixTime(1_767_236_400);
const PERIOD: TimePeriod = TimePeriod { number: 20_453, minutes: 1440 };

fn verify(c: &mut Criterion) {
    let backend = Backend::new(1, NOW);
    let (reader, text) = (DescriptorReader::new(&backend.address(), PERIOD), backend.descriptor(PERIOD));
    let held = reader.verify(&text, NOW).unwrap();
    c.bench_function("verify/new descriptor", |b| b.iter(|| reader.verify(black_box(&text), NOW).unwrap()));
    c.bench_function("verify/same bytes again", |b| {
        b.iter(|| assert!(held.is_repeated_by(black_box(&text))))
    });
}

fn build(c: &mut Criterion) {
    let (key, rng) = (synthetic::key(1), &mut rand::rng());
    for points in [3, 16, 20] {
        let listing = Listing { points: (0..points).map(synthetic::point).collect(), ..Listing::default() };
        c.bench_function(&format!("build/{points} points, nothing cached"), |b| {
            b.iter(|| synthetic::signer(&key, Audience::Everyone, PERIOD, NOW, rng).build(&listing, 1, rng));
        });
        let signer = synthetic::signer(&key, Audience::Everyone, PERIOD, NOW, rng);
        c.bench_function(&format!("build/{points} points, all signed before"), |b| {
            b.iter(|| signer.build(&listing, 1, rng));
        });
    }
}

fn counter(c: &mut Criterion) {
    let key = synthetic::identity(1);
    c.bench_function("counter/36 hours from the start", |b| {
        b.iter(|| key.revision_counter().at(black_box(129_600)))
    });
    c.bench_function("counter/one minute on", |b| {
        let resumable = || {
            let mut counter = key.revision_counter();
            counter.at(129_600);
            counter
        };
        b.iter_batched_ref(
            resumable,
            |counter| counter.at(black_box(129_660)),
            criterion::BatchSize::SmallInput,
        );
    });
}

fn directory(c: &mut Criterion) {
    let relays = Relays::new(9000, NOW);
    let consensus = relays.consensus();
    let microdescs = || relays.all.iter().filter(|relay| relay.hsdir).map(|relay| relay.microdesc.as_str());
    c.bench_function("directory/parse consensus of 9000", |b| {
        b.iter(|| {
            let mut parser = ConsensusParser::default();
            parser.feed(black_box(consensus.as_bytes()));
            parser.finish().unwrap()
        });
    });
    c.bench_function("directory/parse that and 4500 microdescriptors", |b| {
        b.iter(|| synthetic::directory(&consensus, microdescs()))
    });
    let directory = synthetic::directory(&consensus, microdescs());
    c.bench_function("directory/build both rings", |b| {
        b.iter(|| directory.view(NetworkKind::Public).unwrap())
    });
}

criterion_group!(benches, verify, build, counter, directory);
criterion_main!(benches);
