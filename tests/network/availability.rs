//! The service stays reachable across a change of time period, and across restarts.

use onionbraid::clock;
use onionbraid::crypto::OnionAddress;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::{Network, PERIOD, Site, Tor, await_listed};
use crate::support::process::Signal;
use crate::support::wait_until;

/// Backends that are up behind some frontends, and a bootstrapped tor for the daemon.
pub struct Fleet {
    pub sites: Vec<Site>,
    pub host: Tor,
    pub tor: Tor,
}

impl Fleet {
    pub fn start(network: &Network, backends: usize, frontends: &[OnionAddress]) -> Self {
        let sites: Vec<_> =
            (1..=backends).map(|number| network.site(&format!("web{number}"), frontends)).collect();
        let fleet = Self { host: network.host(&sites), tor: network.start("balancer", ""), sites };
        fleet.tor.await_bootstrap();
        for site in &fleet.sites {
            fleet.tor.await_descriptor(&site.address);
        }
        fleet
    }

    pub fn addresses(&self) -> Vec<OnionAddress> {
        self.sites.iter().map(|site| site.address).collect()
    }
}

pub fn every_backend_is_reached_across_a_period_change(network: &Network) {
    let [pem, tor_format, frozen, offline] =
        [KeyFormat::Pem, KeyFormat::Tor, KeyFormat::Pem, KeyFormat::Tor].map(KeyFile::new);
    let fleet = Fleet::start(network, 3, &[pem.address, tor_format.address, frozen.address, offline.address]);
    let client = network.client();
    let backends = fleet.addresses();
    let install = Install::new(&[(&pem, &backends), (&tor_format, &backends)]);
    let daemon = install.start(&fleet.tor.socket());
    // A second daemon shares that tor, and stops before the change. What it left must serve the next period.
    let other_install = Install::new(&[(&frozen, &backends)]);
    let mut other = other_install.spawn(other_install.daemon(&fleet.tor.socket()).arg("--is-testnet"));
    // A third has only a delegation.
    let delegated = Install::new(&[(&offline, &backends)]);
    delegated.delegate(&offline, &["--periods", "4", "--period-minutes", "8"]);
    let _delegate = delegated.start(&fleet.tor.socket());
    for install in [&install, &other_install, &delegated] {
        install.await_confirmed(|_| true);
    }
    let period = fleet.tor.period();

    for frontend in [pem.address, tor_format.address, offline.address] {
        assert_eq!(client.reach_all(&frontend, &fleet.sites).len(), 3);
        assert_eq!(client.descriptor(&frontend).listing.flow_control, Some(31));
    }
    let holders = || {
        let mut controller = client.controller();
        let address = pem.address.bare();
        network
            .fingerprints()
            .iter()
            .filter(|relay| controller.fetch(&address, Some(relay)).is_some())
            .count()
    };
    wait_until("exactly eight relays to hold the descriptor", 120, || holders() == 8);

    other.await_log(&format!("published for period {} on", period + 1), 1, PERIOD);
    other_install.await_confirmed(|_| true);
    other.kill();
    wait_until("the next period", 2 * PERIOD, || client.period() > period && fleet.tor.period() > period);
    let newcomer = network.client();
    wait_until("the newcomer to be in that period", 120, || newcomer.period() > period);
    for frontend in [frozen.address, pem.address, tor_format.address, offline.address] {
        newcomer.reach_all(&frontend, &fleet.sites);
    }
    // The backends have other points in the new period.
    for frontend in [pem.address, offline.address] {
        await_listed(&newcomer, &frontend, &fleet.sites);
    }
    assert!(!daemon.log().contains("ERROR") && !daemon.log().contains("refuses"));
}

pub fn restarts_of_backend_tor_and_daemon_are_survived(network: &Network) {
    let key = KeyFile::new(KeyFormat::Tor);
    let mut fleet = Fleet::start(network, 2, &[key.address]);
    let install = Install::empty();
    install.write(
        "config.yaml",
        &format!("refresh-interval: 3s\n{}", install.config_text(&[(&key, &fleet.addresses())])),
    );
    let mut daemon = install.start(&fleet.tor.socket());
    let client = network.client();
    daemon.await_log("published for period", 2, 120);
    client.reach_all(&key.address, &fleet.sites);

    // Every introduction point is replaced while the daemon has no tor to see it with.
    fleet.tor.process.kill();
    daemon.await_log("lost the connection to tor", 1, 30);
    fleet.host.restart();
    fleet.tor.restart();
    client.reach_all(&key.address, &fleet.sites);

    daemon.signal(Signal::TERM);
    assert!(daemon.exit_status().success());
    let stopped = clock::wall();
    wait_until("the next second, and so the next revision", 5, || clock::wall() > stopped);
    let daemon = install.spawn(install.daemon(&fleet.tor.socket()).args(["-v", "debug"]));
    install.await_confirmed(|_| true);
    assert!(!daemon.log().contains("Rejected"));
}
