//! What `scripts/soak` runs.

#[path = "../../support/mod.rs"]
mod support;

mod record;
mod victims;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use record::{Fault, Outcome, Record, Visit};
use support::daemon::Install;
use support::keys::{KeyFile, KeyFormat};
use support::network::Network;
use support::process::Process;
use support::{wait_until, web};
use victims::{Victim, Victims};

/// How long a visitor waits. Tor Browser waits for twice that.
const PATIENCE: u64 = 60;
/// A visitor whose introduction reaches a backend as it dies tries again 45 s later. Kills at that same interval would
/// follow that one visitor from backend to backend.
const PAUSE: Duration = Duration::from_secs(10);
/// Visitors come at this pace however many are waiting, so that a few stuck ones do not pass for an outage.
const ARRIVALS: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    let length = Duration::from_mins(
        std::env::args().nth(1).and_then(|minutes| minutes.parse().ok()).expect("give minutes"),
    );
    let (network, key) = (Network::launch(), KeyFile::new(KeyFormat::Pem));
    network.await_ready(|_| {});
    let sites = ["web1", "web2", "web3"].map(|name| network.site(name, &[key.address]));
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {path: /}");
    let mut victims = Victims::start(&network, &install, &sites);
    wait_until("a healthy status", 300, || install.run(&["status"]).0 == 0);

    let (start, first_period, address) = (Instant::now(), victims.tor.period(), key.address.to_string());
    let visitor = || visit(&network, &address, start);
    let mut record = Record::default();
    std::thread::scope(|scope| {
        let visitors = scope.spawn(|| {
            let arrive = || (start.elapsed() < length).then(|| scope.spawn(visitor));
            Vec::from_iter(std::iter::from_fn(arrive).inspect(|_| sleep(ARRIVALS)))
        });
        for victim in Victim::IN_TURN.into_iter().cycle().take_while(|_| start.elapsed() < length) {
            sleep(PAUSE);
            // The daemon is spared after the first third, so that a leak has time to show.
            let is_spared = start.elapsed() > length / 3;
            let victim = if is_spared && victim == Victim::Daemon { Victim::OneBackend } else { victim };
            let [resident, heap] =
                ["VmRSS", "RssAnon"].map(|name| victims.daemon.status_field(name) / 1024.0);
            record.heap.extend(is_spared.then_some(heap));
            let began = start.elapsed().as_secs_f64();
            println!(
                "{began:6.0} s  the daemon has {resident:.2} MiB, {heap:.2} of it heap; killing {victim:?}"
            );
            victims.strike(victim);
            record.faults.push(Fault { victim, span: began..start.elapsed().as_secs_f64() });
        }
        record.visits = visitors.join().unwrap().into_iter().map(|visitor| visitor.join().unwrap()).collect();
    });
    victims.tor.await_bootstrap();
    println!("\nThe daemon's log: {}", keep("daemon", &victims.daemon));
    println!("Period changes: {}", victims.tor.period() - first_period);
    record.judge()
}

/// A new tor asks for the page, and once more if that fails.
fn visit(network: &Network, address: &str, start: Instant) -> Visit {
    let client = network.client_with("SafeLogging 0\nLog [rend,app,circ]info notice stdout");
    let (port, began) = (client.socks_port(), start.elapsed().as_secs_f64());
    let ask = || web::visit_within(PATIENCE, port, address);
    let (result, ended) = (ask(), start.elapsed().as_secs_f64());
    let outcome = match result {
        Ok(_) => Outcome::Served,
        Err(_) if ask().is_ok() => Outcome::ServedOnReload,
        Err(_) => Outcome::Failed,
    };
    if result.is_err() || ended - began > record::SLOW {
        let log = keep(&format!("client-{began:.1}"), &client.process);
        println!(
            "{began:6.0} s  a visit gave {result:?} after {:.1} s ({outcome:?}); see {log}",
            ended - began
        );
    }
    Visit { span: began..ended, outcome }
}

/// Saves a process's log beyond the run, and returns the path.
fn keep(name: &str, process: &Process) -> String {
    let path = support::in_project(&format!("target/soak/{name}.log"));
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, process.log()).unwrap();
    path.display().to_string()
}
