//! The processes that are killed and restarted.

use std::thread::sleep;
use std::time::Duration;

use rand::RngExt;

use crate::record::Victim;
use crate::support::daemon::Install;
use crate::support::network::{Network, Site, Tor};
use crate::support::process::Process;

pub struct Victims<'a> {
    network: &'a Network,
    install: &'a Install,
    backends: [Tor; 3],
    pub tor: Tor,
    pub daemon: Process,
}

impl<'a> Victims<'a> {
    pub fn start(network: &'a Network, install: &'a Install, sites: &[Site; 3]) -> Self {
        let backends = sites.each_ref().map(|site| network.host(std::slice::from_ref(site)));
        let tor = network.start("balancer", "");
        Self { network, install, daemon: install.start(&tor.socket()), backends, tor }
    }

    /// Returns once it has been started again.
    pub fn strike(&mut self, victim: Victim) {
        match victim {
            Victim::TwoBackends => {
                self.backends.rotate_left(1);
                interrupt(&mut self.backends[..2]);
            }
            Victim::OneBackend => interrupt(&mut self.backends[2..]),
            Victim::Relay => {
                let mut relays = self.network.plain_relays();
                let index = rand::rng().random_range(0..relays.len());
                interrupt(&mut relays[index..=index]);
            }
            Victim::DaemonsTor => interrupt(std::slice::from_mut(&mut self.tor)),
            Victim::Daemon => {
                self.daemon.kill();
                sleep(DOWNTIME);
                self.daemon = self.install.start(&self.tor.socket());
            }
        }
    }
}

fn interrupt(tors: &mut [Tor]) {
    for tor in tors.iter_mut() {
        tor.process.kill();
    }
    sleep(DOWNTIME);
    for tor in tors {
        tor.restart();
    }
}

const DOWNTIME: Duration = Duration::from_secs(25);
