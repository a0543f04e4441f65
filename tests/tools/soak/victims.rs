//! The processes that are killed and restarted.

use std::thread::sleep;
use std::time::Duration;

use rand::RngExt;

use crate::support::daemon::Install;
use crate::support::network::{Network, Site, Tor};
use crate::support::process::Process;

pub struct Victims<'a> {
    network: &'a Network,
    install: &'a Install,
    hosts: [Tor; 3],
    pub tor: Tor,
    pub daemon: Process,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    TwoBackends,
    HsDir,
    DaemonsTor,
    Daemon,
    OneBackend,
}

impl Victim {
    pub const IN_TURN: [Self; 5] =
        [Self::TwoBackends, Self::HsDir, Self::DaemonsTor, Self::Daemon, Self::OneBackend];
}

impl<'a> Victims<'a> {
    pub fn start(network: &'a Network, install: &'a Install, sites: &[Site; 3]) -> Self {
        let hosts = sites.each_ref().map(|site| network.host(std::slice::from_ref(site)));
        let tor = network.start("balancer", "");
        Self { network, install, daemon: install.start(&tor.socket()), hosts, tor }
    }

    /// Returns once it has been started again.
    pub fn strike(&mut self, victim: Victim) {
        match victim {
            Victim::TwoBackends => {
                self.hosts.rotate_left(1);
                interrupt(&mut self.hosts[..2]);
            }
            Victim::OneBackend => interrupt(&mut self.hosts[2..]),
            Victim::HsDir => {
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
    tors.iter_mut().for_each(|tor| tor.process.kill());
    sleep(DOWNTIME);
    tors.iter_mut().for_each(Tor::restart);
}

const DOWNTIME: Duration = Duration::from_secs(25);
