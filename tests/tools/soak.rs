//! What `scripts/soak` runs.

#[path = "../support/mod.rs"]
mod support;

use std::ops::Range;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::RngExt;
use support::daemon::Install;
use support::keys::{KeyFile, KeyFormat};
use support::network::{Network, Tor};
use support::process::Process;
use support::{wait_until, web};

/// How long a visitor waits. Tor Browser waits for twice that.
const PATIENCE: u64 = 60;
const DOWNTIME: Duration = Duration::from_secs(25);
const PAUSE: Duration = Duration::from_secs(20);

struct Visit {
    /// In seconds from the start.
    span: Range<f64>,
    served: bool,
}

struct Victims<'a> {
    network: &'a Network,
    install: &'a Install,
    hosts: [Tor; 3],
    tor: Tor,
    daemon: Process,
}

fn main() -> ExitCode {
    let length = Duration::from_mins(
        std::env::args().nth(1).and_then(|minutes| minutes.parse().ok()).expect("give minutes"),
    );
    let (network, key) = (Network::launch(), KeyFile::new(KeyFormat::Pem));
    network.await_ready(|_| {});
    let sites = ["web1", "web2", "web3"].map(|name| network.site(name, &[key.address]));
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {path: /}");
    let (hosts, tor) = (
        sites.each_ref().map(|site| network.host(std::slice::from_ref(site))),
        network.start("balancer", ""),
    );
    let mut victims =
        Victims { network: &network, install: &install, daemon: install.start(&tor.socket()), hosts, tor };
    wait_until("a healthy status", 300, || install.run(&["status"]).0 == 0);

    let (start, first_period) = (Instant::now(), victims.tor.period());
    let now = || start.elapsed().as_secs_f64();
    let visitor = || {
        let mut visits = Vec::new();
        while start.elapsed() < length {
            let client = network.client_with("SafeLogging 0\nLog [rend,app]info notice stdout");
            let (port, began) = (client.socks_port(), now());
            let result = web::visit_within(PATIENCE, port, &key.address.to_string());
            if let Err(error) = &result {
                let log = keep(&format!("client-{began:.1}"), &client.process);
                println!("{began:6.0} s  a visit failed after {:.1} s: {error}; see {log}", now() - began);
            }
            visits.push(Visit { span: began..now(), served: result.is_ok() });
        }
        visits
    };
    let (mut relay_faults, mut memory) = (Vec::new(), Vec::new());
    let visits: Vec<_> = std::thread::scope(|scope| {
        let visitors = [scope.spawn(visitor), scope.spawn(visitor)];
        for round in (0..).take_while(|_| start.elapsed() < length) {
            sleep(PAUSE);
            let (began, mebibytes) = (now(), victims.daemon.status_field("VmRSS") / 1024.0);
            // The daemon is spared after the first third, so that a leak has time to show.
            let is_spared = start.elapsed() > length / 3;
            memory.extend(is_spared.then_some(mebibytes));
            let what = victims.strike(round, is_spared);
            relay_faults.extend((what == "an HSDir").then(|| began..now()));
            println!("{began:6.0} s  the daemon has {mebibytes:.2} MiB; killed and restarted {what}");
        }
        visitors.into_iter().flat_map(|visitor| visitor.join().unwrap()).collect()
    });
    victims.tor.await_bootstrap();
    keep("daemon", &victims.daemon);
    println!("\nPeriod changes: {}", victims.tor.period() - first_period);
    judge(&visits, &relay_faults, &memory)
}

/// Saves a process's log beyond the run, and returns the path.
fn keep(name: &str, process: &Process) -> String {
    let path = support::in_project(&format!("target/soak/{name}.log"));
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, process.log()).unwrap();
    path.display().to_string()
}

impl Victims<'_> {
    fn strike(&mut self, round: usize, spare_daemon: bool) -> &'static str {
        let interrupt = |tors: &mut [Tor]| {
            tors.iter_mut().for_each(|tor| tor.process.kill());
            sleep(DOWNTIME);
            tors.iter_mut().for_each(Tor::restart);
        };
        match round % 5 {
            0 => {
                self.hosts.rotate_left(1);
                interrupt(&mut self.hosts[..2]);
                "two backends"
            }
            1 => {
                let mut relays = self.network.plain_relays();
                let index = rand::rng().random_range(0..relays.len());
                interrupt(&mut relays[index..=index]);
                "an HSDir"
            }
            2 => {
                interrupt(std::slice::from_mut(&mut self.tor));
                "the daemon's tor"
            }
            3 if !spare_daemon => {
                self.daemon.kill();
                sleep(DOWNTIME);
                self.daemon = self.install.start(&self.tor.socket());
                "the daemon"
            }
            _ => {
                interrupt(&mut self.hosts[2..]);
                "one backend"
            }
        }
    }
}

fn judge(visits: &[Visit], relay_faults: &[Range<f64>], memory: &[f64]) -> ExitCode {
    let (served, failed): (Vec<_>, Vec<_>) = visits.iter().partition(|visit| visit.served);
    let met_dead_relay = |visit: &&&Visit| {
        relay_faults.iter().any(|fault| fault.start < visit.span.end && visit.span.start < fault.end)
    };
    let unexplained = failed.len() - failed.iter().filter(met_dead_relay).count();
    let until_served = |visit: &&Visit| {
        let ends =
            served.iter().filter(|later| later.span.start > visit.span.start).map(|later| later.span.end);
        ends.reduce(f64::min).unwrap_or(visit.span.end) - visit.span.start
    };
    let mut waits: Vec<_> = served.iter().map(|visit| visit.span.end - visit.span.start).collect();
    waits.sort_by(f64::total_cmp);
    let (first, last) = (memory[0], memory[memory.len() - 1]);
    println!(
        "Served: {} of {} new clients ({:.2}%)",
        served.len(),
        visits.len(),
        100.0 * served.len() as f64 / visits.len() as f64
    );
    println!("Failed while every relay was up: {unexplained}");
    println!(
        "Longest outage, from a failed visit to the next served: {:.1} s",
        failed.iter().map(until_served).fold(0.0, f64::max)
    );
    println!(
        "Time to the page: median {:.1} s, longest {:.1} s",
        waits[waits.len() / 2],
        waits[waits.len() - 1]
    );
    println!("The daemon's memory over the last two thirds: from {first:.2} to {last:.2} MiB");
    if unexplained == 0 && last < first + 0.5 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
