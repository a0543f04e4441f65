//! Many services of three backends: the cost of the first publication, and how long anyone waits meanwhile.
//!
//! Give numbers of services to measure only the cost of those.

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use common::stage::Stage;
use support::daemon::{Http, binary};
use support::process::{Process, status_field};

fn main() {
    // `cargo test` only wants to see that it works.
    let is_measuring = std::env::args().any(|arg| arg == "--bench");
    let named: Vec<usize> = std::env::args().filter_map(|arg| arg.parse().ok()).collect();
    if !named.is_empty() {
        return named.into_iter().for_each(print_cost);
    }
    let sizes: &[usize] = if is_measuring { &[100, 1000, 10_000] } else { &[20] };
    let idle_seconds = if is_measuring { 45 } else { 1 };
    println!(
        "| Services | Wall | CPU | Peak memory | Longest wait: `/healthz` | status socket | control connection |"
    );
    println!("|---|---|---|---|---|---|---|");
    for &services in sizes {
        let stage = Stage::new(services, 3);
        let cost = stage.finish(&stage.start(&binary(), &[]));
        assert_eq!(cost.unsent, 0);
        let waits = longest_waits(&stage);
        let [health, status, control] =
            [waits.health, waits.status, waits.control].map(|wait| wait.as_secs_f64() * 1e3);
        println!(
            "| {services} | {:.2} s | {:.2} s | {:.1} MiB | {health:.0} ms | {status:.0} ms | {control:.0} ms |",
            cost.wall_seconds,
            cost.cpu_seconds,
            cost.peak_bytes / f64::from(1 << 20)
        );
    }

    let stage = Stage::new(1, 8);
    let running = stage.start(&binary(), &[]);
    stage.finish(&running);
    let before = wakes(&running.daemon);
    std::thread::sleep(Duration::from_secs(idle_seconds));
    println!(
        "\nWith nothing due for {idle_seconds} s, its threads woke {} times.",
        wakes(&running.daemon) - before
    );
}

fn print_cost(services: usize) {
    let stage = Stage::new(services, 3);
    let cost = stage.finish(&stage.start(&binary(), &[]));
    let mebibytes = cost.peak_bytes / f64::from(1 << 20);
    println!("{services}: {:.2} s, {:.3} s of CPU, {mebibytes:.2} MiB", cost.wall_seconds, cost.cpu_seconds);
}

struct Waits {
    health: Duration,
    status: Duration,
    control: Duration,
}

/// From a run of its own, since the questions cost time and memory. For the status socket it is the wait for the first
/// byte, and for the control connection the longest pause between two commands.
fn longest_waits(stage: &Stage) -> Waits {
    let pause = Arc::new(Mutex::new(Duration::ZERO));
    let mut last = None::<Instant>;
    let longest = pause.clone();
    stage.tor.script(move |line| {
        if line.starts_with("HSFETCH") || line.starts_with("+HSPOST") {
            let since = last.replace(Instant::now()).map(|last| last.elapsed());
            let mut longest = longest.lock().unwrap();
            *longest = since.unwrap_or_default().max(*longest);
        }
        None
    });
    let running = stage.start(&binary(), &["--listen", "127.0.0.1:0"]);
    let http = Http::of(&running.daemon);
    support::wait_until("the first fetch", 60, || stage.tor.count("HSFETCH") > 0);
    let timed = |ask: &dyn Fn()| {
        let start = Instant::now();
        ask();
        start.elapsed()
    };
    std::thread::scope(|scope| {
        let finishing = scope.spawn(|| stage.finish(&running));
        let mut health = Duration::ZERO;
        let mut status = Duration::ZERO;
        for poll in (0..).take_while(|_| !finishing.is_finished()) {
            health = health.max(timed(&|| assert_eq!(http.code("/healthz"), 200)));
            if poll % 100 == 0 {
                let ask = || {
                    UnixStream::connect(stage.install.path("status")).unwrap().read_exact(&mut [0]).unwrap()
                };
                status = status.max(timed(&ask));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Waits { health, status, control: *pause.lock().unwrap() }
    })
}

/// Of the threads that outlast the start.
fn wakes(daemon: &Process) -> f64 {
    let lasting = daemon.thread_files("status").into_iter().filter(|status| !status.contains("tokio"));
    lasting.map(|status| status_field(&status, "voluntary_ctxt_switches")).sum()
}
