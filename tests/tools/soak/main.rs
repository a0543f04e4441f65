//! What `scripts/soak` runs: new clients visit a balanced service while its parts and the relays are killed in turn.
//!
//! Each client also visits a plain onion service, which is one ordinary tor with no balancer. It shares the relays and
//! is never killed itself, so it shows what a dead relay costs any onion service.

#[path = "../../support/mod.rs"]
mod support;

mod record;
mod summary;
mod verdict;
mod victims;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use onionbraid::crypto::OnionAddress;
use record::{Client, Fault, Outcome, Record, Victim, Visit};
use support::daemon::Install;
use support::keys::{KeyFile, KeyFormat};
use support::network::Network;
use support::{in_project, wait_until, web};
use victims::Victims;

/// How many seconds a client waits. Tor Browser waits for twice that.
const PATIENCE: u64 = 60;
/// A client whose introduction reaches a backend as it dies tries again 45 s later. Kills at that same interval would
/// follow that one client from backend to backend.
const PAUSE: Duration = Duration::from_secs(10);
/// Clients come at this pace however many are waiting, so that a few stuck ones do not pass for an outage.
const ARRIVALS: Duration = Duration::from_secs(2);
const IN_TURN: [Victim; 5] =
    [Victim::TwoBackends, Victim::Relay, Victim::DaemonsTor, Victim::Daemon, Victim::OneBackend];

struct Soak<'a> {
    network: &'a Network,
    balanced: OnionAddress,
    plain: OnionAddress,
    start: Instant,
    length: Duration,
}

fn main() -> ExitCode {
    let minutes = std::env::args().nth(1).and_then(|minutes| minutes.parse().ok()).expect("give minutes");
    // Logs from an earlier run would pass for this one's.
    _ = std::fs::remove_dir_all(in_project(KEPT));
    let network = Network::launch();
    network.await_ready(|_| {});

    let key = KeyFile::new(KeyFormat::Pem);
    let sites = ["web1", "web2", "web3"].map(|name| network.site(name, &[key.address]));
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {path: /}");
    let mut victims = Victims::start(&network, &install, &sites);
    let plain = network.site("plain", &[]);
    let _plain_tor = network.host(std::slice::from_ref(&plain));
    wait_until("a healthy status", 300, || install.run(&["status"]).0 == 0);
    network.client().reach_all(&plain.address, std::slice::from_ref(&plain));

    let first_period = victims.tor.period();
    let soak = Soak {
        network: &network,
        balanced: key.address,
        plain: plain.address,
        start: Instant::now(),
        length: Duration::from_mins(minutes),
    };
    let mut record = Record::default();
    scope(|threads| {
        let clients = threads.spawn(|| soak.send_clients());
        soak.kill_in_turn(&mut victims, &mut record);
        record.clients = clients.join().unwrap();
    });

    victims.tor.await_bootstrap();
    println!("\nThe daemon's log: {}", keep("daemon.log", &victims.daemon.log()).display());
    println!("Every client: {}", keep("clients.tsv", &summary::every_client(&record)).display());
    println!(
        "Kills: {}. Changes of time period: {}.",
        record.faults.len(),
        victims.tor.period() - first_period
    );
    summary::print(&record);

    let objections = verdict::objections(&record);
    for objection in &objections {
        println!("FAILED: {objection}");
    }
    if !objections.is_empty() {
        return ExitCode::FAILURE;
    }
    println!("Passed.");
    ExitCode::SUCCESS
}

impl Soak<'_> {
    fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    fn is_over(&self) -> bool {
        self.start.elapsed() >= self.length
    }

    fn kill_in_turn(&self, victims: &mut Victims, record: &mut Record) {
        for mut victim in IN_TURN.into_iter().cycle().take_while(|_| !self.is_over()) {
            sleep(PAUSE);
            let resident = victims.daemon.status_field("VmRSS") / 1024.0;
            let heap = victims.daemon.status_field("RssAnon") / 1024.0;
            // The daemon is spared after the first third, so that a leak has time to show.
            if self.start.elapsed() > self.length / 3 {
                record.heap.push(heap);
                if victim == Victim::Daemon {
                    victim = Victim::OneBackend;
                }
            }
            let killed = self.now();
            println!(
                "{killed:6.0} s  the daemon has {resident:.2} MiB, {heap:.2} of it heap; killing {victim:?}"
            );
            victims.strike(victim);
            record.faults.push(Fault { victim, span: killed..self.now() });
        }
    }

    fn send_clients(&self) -> Vec<Client> {
        scope(|threads| {
            let mut clients = Vec::new();
            while !self.is_over() {
                clients.push(threads.spawn(|| self.new_client()));
                sleep(ARRIVALS);
            }
            clients.into_iter().map(|client| client.join().unwrap()).collect()
        })
    }

    /// One tor makes both visits, so that they have the same guards, the same consensus and the same moment.
    fn new_client(&self) -> Client {
        let tor = self.network.client_with("SafeLogging 0\nLog [rend,app,circ]info notice stdout");
        let port = tor.socks_port();
        let client = scope(|threads| {
            let ask = |address| threads.spawn(move || self.visit(port, address));
            // The first to ask gets the circuits that tor has built ahead, so neither is always first.
            let balanced;
            let plain;
            if rand::random() {
                balanced = ask(self.balanced);
                plain = ask(self.plain);
            } else {
                plain = ask(self.plain);
                balanced = ask(self.balanced);
            }
            Client { balanced: balanced.join().unwrap(), plain: plain.join().unwrap() }
        });

        let came = client.balanced.span.start;
        for (service, visit) in [("balanced", &client.balanced), ("plain", &client.plain)] {
            if !visit.is_served() || visit.seconds() > summary::SLOW {
                let log = keep(&format!("client-{came:.1}.log"), &tor.process.log());
                let seconds = visit.seconds();
                println!(
                    "{came:6.0} s  {service}: {:?} after {seconds:.1} s; see {}",
                    visit.outcome,
                    log.display()
                );
            }
        }
        client
    }

    /// Asks for the page, and once more if that fails.
    fn visit(&self, socks_port: u16, address: OnionAddress) -> Visit {
        let ask = || web::visit_within(PATIENCE, socks_port, &address.to_string());
        let asked = self.now();
        let result = ask();
        let span = asked..self.now();
        let Err(error) = result else {
            return Visit { span, outcome: Outcome::Served };
        };
        println!("{asked:6.0} s  a request for {address} failed: {error}");
        let outcome = if ask().is_ok() { Outcome::ServedOnReload } else { Outcome::Failed };
        Visit { span, outcome }
    }
}

/// Saves a text beyond the run.
fn keep(name: &str, text: &str) -> PathBuf {
    let path = in_project(KEPT).join(name);
    std::fs::create_dir_all(in_project(KEPT)).unwrap();
    std::fs::write(&path, text).unwrap();
    path
}

const KEPT: &str = "target/soak";
