//! Many services of three backends: the cost of the first publication, and how long anyone waits meanwhile.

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
    let (sizes, idle_seconds) = match std::env::args().any(|arg| arg == "--bench") {
        true => (&[100, 1000, 10_000][..], 45),
        false => (&[20][..], 1),
    };
    println!(
        "| Services | Wall | CPU | Peak memory | Longest wait: `/healthz` | status socket | control connection |"
    );
    println!("|---|---|---|---|---|---|---|");
    for &services in sizes {
        let stage = Stage::new(services, 3);
        let cost = stage.finish(&stage.start(&binary(), &[]));
        assert_eq!(cost.unsent, 0);
        let [health, status, control] = longest_waits(&stage).map(|wait| wait.as_secs_f64() * 1e3);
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
    let before = wakes(&running.0);
    std::thread::sleep(Duration::from_secs(idle_seconds));
    println!(
        "\nWith nothing due for {idle_seconds} s, its threads woke {} times.",
        wakes(&running.0) - before
    );
}

/// From a run of its own, since the questions cost time and memory. For the status socket it is the wait for the first
/// byte, and for the control connection the longest pause between two commands.
fn longest_waits(stage: &Stage) -> [Duration; 3] {
    let (pause, mut last) = (Arc::new(Mutex::new(Duration::ZERO)), None::<Instant>);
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
    let http = Http::of(&running.0);
    support::wait_until("the first fetch", 60, || stage.tor.count("HSFETCH") > 0);
    let timed = |ask: &dyn Fn()| {
        let start = Instant::now();
        ask();
        start.elapsed()
    };
    std::thread::scope(|scope| {
        let (finishing, mut waits) = (scope.spawn(|| stage.finish(&running)), [Duration::ZERO; 2]);
        for round in (0..).take_while(|_| !finishing.is_finished()) {
            waits[0] = waits[0].max(timed(&|| assert_eq!(http.code("/healthz"), 200)));
            if round % 100 == 0 {
                let ask = || {
                    UnixStream::connect(stage.install.path("status")).unwrap().read_exact(&mut [0]).unwrap()
                };
                waits[1] = waits[1].max(timed(&ask));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        [waits[0], waits[1], *pause.lock().unwrap()]
    })
}

/// Of the threads that outlast the start.
fn wakes(daemon: &Process) -> f64 {
    let lasting = daemon.thread_files("status").into_iter().filter(|status| !status.contains("tokio"));
    lasting.map(|status| status_field(&status, "voluntary_ctxt_switches")).sum()
}
