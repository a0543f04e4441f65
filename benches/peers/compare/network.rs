//! Both balancers at once on the private network, each with a frontend of its own for the same backend.

use std::time::{Duration, Instant};

use onionbraid::crypto::OnionAddress;

use crate::Effort;
use crate::common::median;
use crate::common::observer::Observer;
use crate::results::{Row, Unit};
use crate::support::daemon::{Install, binary};
use crate::support::delay::delaying_proxy;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::{Network, Tor};
use crate::support::{wait_for, wait_until, web};

// The three balancers, as indices into every array of three here.
const OURS: usize = 0;
const OURS_WITH_CHECK: usize = 1;
const PYTHON: usize = 2;

const DOWNLOAD_BYTES: usize = 8 << 20;
const DELAY_EACH_WAY: Duration = Duration::from_millis(150);

pub fn compare(effort: Effort) -> Vec<Row> {
    let network = Network::launch();
    let repeats = if effort == Effort::Full { 5 } else { 1 };
    network.await_ready(|_| {});
    let keys = [(); 3].map(|()| KeyFile::new(KeyFormat::Pem));
    let frontends = keys.each_ref().map(|key| key.address);
    let site = network.site(&"x".repeat(DOWNLOAD_BYTES), &frontends);
    let mut host = network.host(std::slice::from_ref(&site));
    let observer = Observer::start(&network);
    observer.points_of(&site.address);

    let installs = keys.each_ref().map(|key| Install::new(&[(key, &[site.address])]));
    // On a test network onionbalance fetches every 20 s, so onionbraid is set to the same.
    for index in [OURS, OURS_WITH_CHECK] {
        installs[index].edit("services:", "refresh-interval: 20s\nservices:");
    }
    installs[OURS_WITH_CHECK].set("health-check: {via: tor}");
    let mut tors = Vec::new();
    let mut daemons = Vec::new();
    for (install, program) in installs.iter().zip([binary(), binary(), "onionbalance".into()]) {
        let tor = network.start("balancer", "");
        let mut command = install.command_for(&program);
        tor.await_bootstrap();
        daemons.push(install.spawn(command.args(["--is-testnet", "-p", "0", "-s"]).arg(tor.socket())));
        tors.push(tor);
    }
    await_current(&observer, &site.address, &frontends);

    let distant = network.client_with(&format!("HTTPSProxy 127.0.0.1:{}", delaying_proxy(DELAY_EACH_WAY)));
    let mut our_downloads = Vec::new();
    let mut python_downloads = Vec::new();
    for _ in 0..repeats {
        our_downloads.push(download(&distant, &frontends[OURS]));
        python_downloads.push(download(&distant, &frontends[PYTHON]));
    }
    let mut changes = Vec::new();
    while changes.len() < repeats {
        // Spreads the restarts over the interval between fetches.
        std::thread::sleep(Duration::from_secs(4 * changes.len() as u64));
        let period = observer.period();
        let before = observer.points_of(&site.address);
        host.restart();
        wait_until("the backend's new descriptor", 120, || {
            observer.points_of(&site.address).iter().all(|point| !before.contains(point))
        });
        let times = await_current(&observer, &site.address, &frontends);
        if observer.period() == period {
            eprintln!(
                "seconds for onionbraid, for onionbraid with a check and for onionbalance: {times:.1?}"
            );
            changes.push(times);
        }
    }
    let change = |balancer: usize| median(changes.iter().map(|times| times[balancer]));
    vec![
        Row::beside_python(
            "A restarted backend's new points are served",
            Unit::Seconds,
            change(OURS),
            change(PYTHON),
        ),
        Row::beside_python(
            "The same, with a health check",
            Unit::Seconds,
            change(OURS_WITH_CHECK),
            change(PYTHON),
        ),
        Row::beside_python(
            "8 MiB over a link with a 300 ms round trip",
            Unit::Seconds,
            median(our_downloads),
            median(python_downloads),
        ),
    ]
}

/// The seconds until each frontend lists only points that the backend has now.
fn await_current(observer: &Observer, backend: &OnionAddress, frontends: &[OnionAddress; 3]) -> [f64; 3] {
    let start = Instant::now();
    let mut seen = [None; 3];
    wait_for("every frontend to list the backend's points", 600, || {
        let own = observer.points_of(backend);
        for (frontend, seen) in frontends.iter().zip(&mut seen).filter(|(_, seen)| seen.is_none()) {
            let listed = observer.points_of(frontend);
            let are_all_own = listed.iter().all(|point| own.iter().any(|own| own.auth_key == point.auth_key));
            let is_current = are_all_own && !listed.is_empty();
            *seen = is_current.then(|| start.elapsed().as_secs_f64());
        }
        Some([seen[0]?, seen[1]?, seen[2]?])
    })
}

/// The seconds from the request to the last byte, on a new circuit.
fn download(client: &Tor, frontend: &OnionAddress) -> f64 {
    let port = client.socks_port();
    let host = frontend.to_string();
    wait_for("a download", 300, || {
        let stream = web::connect(60, port, &host).ok()?;
        let start = Instant::now();
        let (_, page) = web::exchange(stream, "GET", &host, "/").ok()?;
        (page.len() == DOWNLOAD_BYTES).then(|| start.elapsed().as_secs_f64())
    })
}
