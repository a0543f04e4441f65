//! The whole process, from its start until every HSDir has confirmed, against a scripted control port with a
//! live-sized directory. Linux only, since it reads `/proc`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::fs;
use std::time::Instant;

use onionbraid::clock;
use support::daemon::Install;
use support::keys::{KeyFile, KeyFormat};
use support::scripted::ScriptedTor;
use support::synthetic::Backend;

fn main() {
    // `cargo test` only wants to see that it works.
    let (runs, cases) = match std::env::args().any(|arg| arg == "--bench") {
        true => (9, &[(1, 8), (100, 3)][..]),
        false => (1, &[(1, 8)][..]),
    };
    println!("services  backends each  wall ms  CPU ms  peak MiB   (medians of {runs})");
    for &(services, each) in cases {
        let samples: Vec<_> = (0..runs).map(|_| measure(services, each)).collect();
        let [wall, cpu, peak] = std::array::from_fn(|column| {
            let mut values: Vec<f64> = samples.iter().map(|sample| sample[column]).collect();
            values.sort_by(f64::total_cmp);
            values[runs / 2]
        });
        println!("{services:8}  {each:13}  {wall:7.0}  {cpu:6.1}  {peak:8.1}");
    }
}

fn measure(services: usize, each: usize) -> [f64; 3] {
    let backends: Vec<_> =
        (0..services * each).map(|number| Backend::new(number as u64, clock::wall())).collect();
    let addresses: Vec<_> = backends.iter().map(Backend::address).collect();
    let keys: Vec<_> = (0..services).map(|_| KeyFile::new(KeyFormat::Pem)).collect();
    let install = Install::new(&keys.iter().zip(addresses.chunks(each)).collect::<Vec<_>>());
    let tor = ScriptedTor::start(9000, &backends);

    let start = Instant::now();
    let daemon = install.start(&tor.socket());
    daemon.await_log("on 8 of 8 HSDirs", 2 * services, 120);
    let wall = start.elapsed().as_secs_f64() * 1e3;

    let proc = format!("/proc/{}", daemon.id());
    let first_number = |text: &str| text.split_whitespace().next().unwrap().parse::<f64>().unwrap();
    let threads = fs::read_dir(format!("{proc}/task")).unwrap().flatten();
    let nanoseconds: f64 = threads
        .map(|thread| first_number(&fs::read_to_string(thread.path().join("schedstat")).unwrap()))
        .sum();
    let peak_kib =
        first_number(fs::read_to_string(format!("{proc}/status")).unwrap().split_once("VmHWM:").unwrap().1);
    tor.await_published(&keys[services - 1].address, &backends[(services - 1) * each..]);
    [wall, nanoseconds / 1e6, peak_kib / 1024.0]
}
