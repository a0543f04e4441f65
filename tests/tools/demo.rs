//! What `scripts/demo` runs.

#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Instant;

use support::daemon::Install;
use support::joining::Fleet;
use support::keys::{KeyFile, KeyFormat};
use support::network::{Network, RELAYS};
use support::process::Signal;
use support::{INTERRUPTED, wait_for, wait_until, web};
use tokio::signal::unix::{SignalKind, signal};

const VISITS: usize = 48;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    for mut signal in kinds.map(|kind| signal(kind).unwrap()) {
        tokio::spawn(async move {
            signal.recv().await;
            // Ctrl-C reaches the tors too, so whatever was talking to one fails. That is no news.
            std::panic::set_hook(Box::new(|_| {}));
            INTERRUPTED.store(true, Ordering::Relaxed);
        });
    }
    let outcome = tokio::task::spawn_blocking(|| demo(std::env::args().any(|arg| arg == "--keep"))).await;
    println!("Stopped every process and removed their files.");
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) if INTERRUPTED.load(Ordering::Relaxed) => ExitCode::from(130),
        Err(_) => ExitCode::FAILURE,
    }
}

fn demo(keep: bool) {
    let start = Instant::now();
    let say = |text: &str| println!("[{:3} s] {text}", start.elapsed().as_secs());

    say(&format!(
        "Starting a private Tor network of {RELAYS} relays on loopback. Its first votes take under a minute."
    ));
    let network = Network::launch();
    let mut shown = Instant::now();
    network.await_ready(|hsdirs| {
        if hsdirs == RELAYS || shown.elapsed().as_secs() >= 5 {
            say(&format!("  {hsdirs} of {RELAYS} relays are in the consensus"));
            shown = Instant::now();
        }
    });

    say("Starting three backends, a tor for the daemon and a client.");
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = ["web1", "web2", "web3"].map(|name| network.site(name, &[key.address]));
    let mut backends = sites.each_ref().map(|site| network.host(std::slice::from_ref(site)));
    let tor = network.start("balancer", "");
    let client = network.client();
    for site in &sites {
        client.await_descriptor(&site.address);
        say(&format!("  {} is up at {}", site.name, site.address));
    }
    tor.await_bootstrap();

    say(&format!("Starting onionbraid for {}", key.address));
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {path: /, interval: 2s, timeout: 4s}");
    let launched = Instant::now();
    let daemon = install.start(&tor.socket());
    daemon.await_log("published for period", 2, 60);
    client.await_descriptor(&key.address);
    let took = launched.elapsed();
    print_indented(&daemon.log());
    say(&format!("The client had its descriptor {took:.1?} after the start. Visiting {VISITS} times."));

    let port = client.socks_port();
    let host = key.address.to_string();
    assert_eq!(tally(port, &host), 3, "a backend never answered");

    say("Killing the tor of web2. The daemon checks each backend through tor, here every two seconds.");
    let seen = daemon.log().len();
    let killed = Instant::now();
    backends[1].process.kill();
    wait_until("web2 to leave", 120, || daemon.log()[seen..].matches("(backends: 2").count() >= 2);
    print_indented(&daemon.log()[seen..]);
    say(&format!(
        "web2 was out of every descriptor {:.1?} later. A new client visits {VISITS} times.",
        killed.elapsed()
    ));
    let newcomer = network.client();
    assert_eq!(tally(newcomer.socks_port(), &host), 2, "a backend never answered");

    say(
        "Running `onionbraid backend` for web4, and adding `discover` to the config. Nobody copies an address.",
    );
    let seen = daemon.log().len();
    let fleet = Fleet::new(key.address);
    let app = web::App::new("web4");
    let mut member = fleet.start(&network, 4, app.port, &[]);
    fleet.discover(&install, member.ip);
    member.await_ready();
    print_indented(&daemon.log()[seen..]);
    say(&format!("web4 has joined. A new client visits {VISITS} times."));
    let regular = network.client();
    assert_eq!(tally(regular.socks_port(), &host), 3, "a backend never answered");

    say("Sending web4 SIGTERM, while that client keeps visiting with the descriptor that lists it.");
    let seen = member.process.log().len();
    member.process.signal(Signal::TERM);
    let mut visits = Vec::new();
    wait_until("web4 to leave", 180, || {
        visits.push(web::visit(regular.socks_port(), &host));
        !member.process.is_running()
    });
    print_indented(&member.process.log()[seen..]);
    let failed = visits.iter().filter(|visit| visit.is_err()).count();
    say(&format!("web4 has left. Of {} visits meanwhile, {failed} failed.", visits.len()));

    if keep {
        println!(
            "Still running. In another terminal, try these; each user name gets a circuit of its own:\n"
        );
        println!("  onionbraid status -c {}", install.path("config.yaml").display());
        println!(
            "  curl --proxy \"socks5h://$RANDOM:x@127.0.0.1:{port}\" http://{host}/\n\nCtrl-C stops it all."
        );
        wait_until("Ctrl-C", u64::MAX, || false);
    }
}

fn print_indented(log: &str) {
    for line in log.lines() {
        println!("        {line}");
    }
}

/// Visits, shows who answered, and returns how many did.
fn tally(socks_port: u16, host: &str) -> usize {
    let mut served = BTreeMap::<_, usize>::new();
    let mut failed = 0;
    for _ in 0..VISITS {
        let page =
            wait_for("an answer", 120, || web::visit(socks_port, host).inspect_err(|_| failed += 1).ok());
        *served.entry(page).or_default() += 1;
    }
    println!();
    for (name, count) in &served {
        println!("  {name} answered {count:2} times  {}", "#".repeat(*count));
    }
    if failed > 0 {
        println!("  {failed} requests failed and were made again");
    }
    println!();
    served.len()
}
