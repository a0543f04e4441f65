//! The daemon against a scripted control port that is slow and loses requests, in real time.
//!
//! The cases mostly wait, so they run side by side. Name some to run only those. `quiet-hour` and `real-tor` run only
//! if named.

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use common::stage::Stage;
use onionbraid::clock;
use onionbraid::descriptor::DescriptorReader;
use support::circuits::Profile;
use support::daemon::{Http, binary};
use support::process::Process;
use support::scene::Scene;
use support::synthetic;
use support::web::App;

struct Case {
    name: &'static str,
    run: fn() -> String,
}

const CASES: [Case; 8] = [
    Case { name: "lost-connection", run: failover_after_a_lost_connection },
    Case { name: "drains", run: failover_after_drains },
    Case { name: "restart", run: overwritten_by_a_restart },
    Case { name: "timeouts", run: timeouts_at_a_start },
    Case { name: "quiet-hour", run: requests_in_a_quiet_hour },
    Case { name: "many-probes", run: failover_among_many_probes },
    Case { name: "slow-consensus", run: slow_consensus },
    Case { name: "real-tor", run: common::real_backlog::failover_with_and_without_a_backlog },
];

fn main() {
    // `cargo test` only wants to see that it works.
    if !std::env::args().any(|arg| arg == "--bench") {
        let fleet = Fleet::checked_directly(10, Profile::Instant);
        return println!("{}", fleet.fail_over_directly());
    }
    let named: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let is_wanted = |case: &&Case| {
        if named.is_empty() {
            !matches!(case.name, "quiet-hour" | "real-tor")
        } else {
            named.iter().any(|name| name == case.name)
        }
    };
    // The scripted port needs a connection for each open probe.
    onionbraid::report::OpenFiles::raise_limit();
    std::thread::scope(|threads| {
        for case in CASES.iter().filter(is_wanted) {
            threads.spawn(|| println!("{}: {}", case.name, (case.run)()));
        }
    });
}

fn failover_after_a_lost_connection() -> String {
    let fleet = Fleet::checked_directly(300, Profile::Mild);
    fleet.stage.tor.state().disconnect();
    fleet.fail_over_directly()
}

fn failover_after_drains() -> String {
    let fleet = Fleet::checked_directly(300, Profile::Mild);
    let doomed = fleet.ten_services();
    let mut config = fleet.config();
    for service in (0..300).filter(|service| !doomed.contains(service)) {
        config = with_line(&config, &fleet.stage.backends[3 * service], "drain: true");
    }
    fleet.stage.install.write("config.yaml", &config);
    fleet.fail_over_directly()
}

fn overwritten_by_a_restart() -> String {
    let mut fleet = Fleet::start(Stage::new(100, 3), Profile::Mild);
    fleet.daemon.kill();
    fleet.stage.tor.state().posted = Some(Vec::new());
    let fleet = Fleet::start(fleet.stage, Profile::Mild);
    let state = fleet.stage.tor.state();
    let mut readers = BTreeMap::new();
    for (service, key) in fleet.stage.keys.iter().enumerate() {
        for ring in &state.view.rings {
            let reader = DescriptorReader::new(&key.address, ring.slot.period);
            readers.insert(*reader.blinded(), (service, reader));
        }
    }
    let mut overwritten = BTreeSet::new();
    for text in state.posted.as_ref().unwrap() {
        let (service, reader) = &readers[&synthetic::blinded_id(text)];
        let listing = reader.verify(text, clock::wall()).unwrap().listing;
        if fleet.stage.backends[3 * service..][..3].iter().any(|backend| backend.points_in(&listing) == 0) {
            overwritten.insert(*service);
        }
    }
    format!("{} of 100 services were overwritten with fewer backends", overwritten.len())
}

fn timeouts_at_a_start() -> String {
    let fleet = Fleet::start(Stage::new(100, 3), Profile::Harsh);
    let count = |label| fleet.http.metric("fetches_total", label) + fleet.http.metric("uploads_total", label);
    format!("{:.1}% of {} requests timed out", 100.0 * count("timeout") / count(""), count(""))
}

fn requests_in_a_quiet_hour() -> String {
    let stage = Stage::new(1, 8);
    stage.install.set("health-check: {port: 80}");
    stage.tor.open_socks(&[]);
    let fleet = Fleet::start(stage, Profile::Mild);
    // The audits of a takeover come first.
    sleep(Duration::from_mins(16));
    let requests = || fleet.stage.tor.state().circuits.counts.requests;
    let before = requests();
    sleep(Duration::from_hours(1));
    format!("{} requests to HSDirs", requests() - before)
}

fn failover_among_many_probes() -> String {
    let stage = Stage::new(1000, 3);
    stage.tor.open_socks(&[]);
    stage.tor.state().client.is_slow = true;
    check_every_service(&stage, "{port: 80}");
    let fleet = Fleet::start(stage, Profile::Instant);
    let three_hundred = (0..1000).filter(|service| matches!(service % 10, 2..5)).collect();
    let [ten, three_hundred] = [fleet.ten_services(), three_hundred].map(|services| {
        let dead = services.iter().map(|service| fleet.stage.backends[3 * service + 2].address());
        fleet.stage.tor.state().client.silent_backends.extend(dead);
        fleet.time_until_unlisted(services)
    });
    format!("ten were out after {ten:.0?}, and then three hundred after {three_hundred:.0?}")
}

fn slow_consensus() -> String {
    let scene = Scene::without_tor(9000, 3);
    let megabytes = scene.tor.state().relays.consensus().len() as f64 / 1e6;
    scene.tor.state().bytes_per_second = Some(50_000);
    scene.tor.listen();
    let started = Instant::now();
    let _daemon = scene.start();
    while scene.tor.state().published(&scene.key.address).is_none() {
        if started.elapsed() > Duration::from_mins(8) {
            return "nothing was published".to_owned();
        }
        sleep(Duration::from_secs(1));
    }
    format!("published after {:.0?}, with a consensus of {megabytes:.1} MB", started.elapsed())
}

/// A daemon that has published all its services.
struct Fleet {
    stage: Stage,
    daemon: Process,
    http: Http,
    /// What answers the direct checks of the backends that are to die.
    doomed_app: Option<App>,
}

impl Fleet {
    fn start(stage: Stage, profile: Profile) -> Self {
        stage.tor.slow_down(profile, rand::random());
        let mut command = stage.install.command_for(&binary());
        command.args(["-p", "0", "--listen", "127.0.0.1:0", "-s"]).arg(stage.tor.socket());
        let daemon = stage.install.spawn(&mut command);
        let http = Http::of(&daemon);
        let started = Instant::now();
        let is_settled = || {
            let text = http.request("GET", "/metrics").1;
            let confirmed = text.lines().filter(|line| line.starts_with("onionbraid_hsdirs_confirmed"));
            confirmed.filter(|line| line.ends_with(" 8")).count() == 2 * stage.keys.len()
                && http.metric("backends_listed", "") == stage.backends.len() as f64
        };
        while !is_settled() {
            assert!(started.elapsed() < Duration::from_mins(40), "the daemon has not settled");
            sleep(Duration::from_secs(2));
        }
        Self { stage, daemon, http, doomed_app: None }
    }

    fn checked_directly(services: usize, profile: Profile) -> Self {
        let stage = Stage::new(services, 3);
        check_every_service(&stage, "{via: direct}");
        let [lasting_app, doomed_app] = ["lasting", "doomed"].map(App::new);
        let doomed = ten_of(services);
        let mut config = std::fs::read_to_string(stage.install.path("config.yaml")).unwrap();
        for (index, backend) in stage.backends.iter().enumerate() {
            let is_doomed = index % 3 == 2 && doomed.contains(&(index / 3));
            let port = if is_doomed { doomed_app.port } else { lasting_app.port };
            config = with_line(&config, backend, &format!("check-address: 127.0.0.1:{port}"));
        }
        stage.install.write("config.yaml", &config);
        Self { doomed_app: Some(doomed_app), ..Self::start(stage, profile) }
    }

    fn config(&self) -> String {
        std::fs::read_to_string(self.stage.install.path("config.yaml")).unwrap()
    }

    fn ten_services(&self) -> BTreeSet<usize> {
        ten_of(self.stage.keys.len())
    }

    fn fail_over_directly(&self) -> String {
        self.doomed_app.as_ref().unwrap().stop();
        format!("ten dead backends were out after {:.0?}", self.time_until_unlisted(self.ten_services()))
    }

    /// Until the last backend of each of these services is missing at some HSDir that clients ask.
    fn time_until_unlisted(&self, mut services: BTreeSet<usize>) -> Duration {
        let started = Instant::now();
        let view = self.stage.tor.state().view.clone();
        let ring = view.current_ring();
        let mut seen = BTreeSet::new();
        while !services.is_empty() {
            assert!(started.elapsed() < Duration::from_mins(20), "{services:?} still list a dead backend");
            sleep(Duration::from_millis(500));
            services.retain(|&service| {
                let reader = DescriptorReader::new(&self.stage.keys[service].address, ring.slot.period);
                let held = |hsdir| self.stage.tor.state().stores.0.get(&(*reader.blinded(), hsdir)).cloned();
                let texts = ring.fetch_set(reader.blinded()).into_iter().filter_map(held);
                texts.filter(|text| seen.insert(text.clone())).all(|text| {
                    let listing = reader.verify(&text, clock::wall()).unwrap().listing;
                    self.stage.backends[3 * service + 2].points_in(&listing) > 0
                })
            });
        }
        started.elapsed()
    }
}

fn ten_of(services: usize) -> BTreeSet<usize> {
    (0..services).step_by(services / 10).collect()
}

fn check_every_service(stage: &Stage, check: &str) {
    let config = std::fs::read_to_string(stage.install.path("config.yaml")).unwrap();
    stage.install.write(
        "config.yaml",
        &config.replace("  instances:", &format!("  health-check: {check}\n  instances:")),
    );
}

fn with_line(config: &str, backend: &synthetic::Backend, line: &str) -> String {
    let address = format!("address: {}\n", backend.address());
    config.replacen(&address, &format!("{address}    {line}\n"), 1)
}
