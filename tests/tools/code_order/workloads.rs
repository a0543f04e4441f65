//! What daemons commonly do. Each workload returns the symbols of the functions that have run in it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use onionbraid::clock;
use rustix::process::Signal;

use crate::common::stage::{Running, Stage};
use crate::support::daemon::{Http, binary};
use crate::support::synthetic::{Backend, Relay};
use crate::support::wait_until;
use crate::support::web::App;

const TRACE: &str = "callgrind.out";

pub fn first_publication() -> BTreeSet<String> {
    let mut symbols = BTreeSet::new();
    for stage in [Stage::new(1, 8), Stage::new(100, 3)] {
        let running = start_traced(&stage, &[]);
        stage.finish(&running);
        symbols.extend(stop(&stage, running));
    }
    symbols
}

pub fn checks_changes_and_reports() -> BTreeSet<String> {
    let app = App::new("well");
    let stage = Stage::new(2, 3);
    stage.tor.open_socks(&[]);
    stage.install.set("health-check: {port: 80}");
    let running = start_traced(&stage, &["--listen", "127.0.0.1:0"]);
    let await_states = |states| {
        wait_until(states, 180, || stage.install.states() == states);
        stage.install.await_confirmed(|_| true);
    };
    stage.install.await_confirmed(|_| true);
    wait_until("a visit under the frontend's address", 300, || {
        stage.install.status()["services"][0]["reachable"] == "yes"
    });

    let newcomer = Backend::new(1000, clock::wall());
    let mut tor = stage.tor.state();
    tor.serve(&newcomer);
    tor.relays.all[0] = Relay::new(10_000);
    tor.vote();
    drop(tor);
    stage.install.set_on("web3", "drain: true");
    stage.install.edit(&stage.backends[1].address().to_string(), &newcomer.address().to_string());
    await_states("up up draining");

    stage.install.edit("{port: 80}", "{via: direct, path: /, interval: 1s}");
    for name in ["web1", "web2", "web3"] {
        stage.install.set_on(name, &format!("check-address: 127.0.0.1:{}", app.port));
    }
    app.stop();
    await_states("unhealthy unhealthy draining");
    app.start();
    await_states("up up draining");

    let http = Http::of(&running.daemon);
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(http.code(path), 200, "{path}");
    }
    stop(&stage, running)
}

fn start_traced(stage: &Stage, args: &[&str]) -> Running {
    let mut command = stage.install.command_for(Path::new("valgrind"));
    command.args(["--quiet", "--tool=callgrind", "--demangle=no", "--compress-strings=no"]);
    command.arg(format!("--callgrind-out-file={}", stage.install.path(TRACE).display()));
    stage.start_command(command.arg(binary()), args)
}

fn stop(stage: &Stage, mut running: Running) -> BTreeSet<String> {
    // The daemon does not catch this signal, so the code of an orderly stop stays out of the trace.
    running.daemon.signal(Signal::ALARM);
    assert_eq!(running.daemon.exit_status().signal(), Some(Signal::ALARM.as_raw()));
    let trace = fs::read_to_string(stage.install.path(TRACE)).unwrap();
    let names = trace.lines().filter_map(|line| line.strip_prefix("fn="));
    // callgrind appends the depth to the name of a recursive call.
    names.map(|name| name.split_once('\'').map_or(name, |(symbol, _depth)| symbol).to_owned()).collect()
}
