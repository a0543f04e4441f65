//! What a test can do to the world.

use std::sync::Arc;

use onionbraid::balancer::{Balancer, Input};
use onionbraid::config::{WantedService, WantedState};
use onionbraid::descriptor::IntroPoint;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::host::{Connection, Daemon, Host, Tor};
use super::setup::Setup;
use super::state::{Fault, World};
use crate::support::circuits::Circuits;

/// Making a world.
impl World {
    /// The backends have published, and one daemon has just connected to its tor.
    pub fn with(setup: Setup) -> Self {
        let mut world = Self::empty(setup);
        for index in 0..world.backends.len() {
            world.renew_backend(index);
        }
        world.add_replica(&world.settings.clone());
        world
    }

    /// One service on loopback.
    pub fn new(backends: usize) -> Self {
        Self::with(Setup { backends_each: backends, ..Setup::default() })
    }

    /// One service that is published, and has been quiet for long enough to have its full allowance of uploads.
    pub fn steady(backends: usize) -> Self {
        let mut world = Self::new(backends);
        world.run(300);
        world.forget();
        world
    }

    /// Empties the records.
    pub fn forget(&mut self) {
        self.fetches.clear();
        self.frontend_fetches.clear();
        self.uploads.clear();
        self.answers.clear();
        self.probes.clear();
        self.events.clear();
        self.ob_config_uploads.clear();
        self.ob_config_fetches.clear();
        self.visits.clear();
    }
}

/// The daemons.
impl World {
    /// Starts a daemon on a new host, and returns the index of that host.
    pub fn add_replica(&mut self, settings: &WantedState) -> usize {
        let circuits = Circuits::new(self.setup.profile, self.rng.random());
        self.hosts.push(Host { skew: 0, daemon: None, tor: Tor::new(circuits) });
        let host = self.hosts.len() - 1;
        self.start_daemon(host, settings);
        host
    }

    /// The new daemon takes the place of any that runs there.
    pub fn start_daemon(&mut self, host: usize, settings: &WantedState) {
        self.daemons_started += 1;
        let rng = StdRng::seed_from_u64((self.setup.seed << 32) + self.daemons_started);
        let balancer = Balancer::new(settings, self.now_at(host), rng);
        self.hosts[host].daemon = Some(Daemon { balancer, settings: settings.clone(), connection: None });
        self.connect(host);
    }

    pub fn stop_daemon(&mut self, host: usize) -> Option<Balancer> {
        self.hosts[host].daemon.take().map(|daemon| daemon.balancer)
    }

    pub fn restart(&mut self) {
        self.start_daemon(0, &self.settings.clone());
    }

    /// The host's tor gets the newest consensus, and its daemon connects if it had no connection.
    pub fn connect(&mut self, host: usize) {
        let view = self.authorities.newest().clone();
        let Some(daemon) = &mut self.hosts[host].daemon else { return };
        match &mut daemon.connection {
            Some(connection) => connection.view = view.clone(),
            None => {
                self.connections_made += 1;
                daemon.connection = Some(Connection { number: self.connections_made, view: view.clone() });
            }
        }
        self.tell_host(host, Input::Network(view));
    }

    pub fn disconnect(&mut self, host: usize) {
        self.daemon(host).connection = None;
        self.tell_host(host, Input::Disconnected);
    }

    pub fn tell(&mut self, input: Input) {
        self.tell_host(0, input);
    }

    pub fn tell_host(&mut self, host: usize, input: Input) {
        let now = self.now_at(host);
        self.daemon(host).balancer.handle(input, now);
    }

    /// Every daemon that runs takes up `settings` as they now are.
    pub fn reload(&mut self) {
        self.settings.generation.0 += 1;
        for host in 0..self.hosts.len() {
            let now = self.now_at(host);
            if let Some(daemon) = &mut self.hosts[host].daemon {
                daemon.settings = self.settings.clone();
                daemon.balancer.configure(&daemon.settings, now);
            }
        }
    }

    /// Changes the settings of the first service, and reloads.
    pub fn edit(&mut self, change: impl FnOnce(&mut WantedService)) {
        change(Arc::make_mut(&mut self.settings.services[0]));
        self.reload();
    }

    /// Changes the settings of every service, given its number, and reloads once.
    pub fn edit_all(&mut self, mut change: impl FnMut(usize, &mut WantedService)) {
        for (number, service) in self.settings.services.iter_mut().enumerate() {
            change(number, Arc::make_mut(service));
        }
        self.reload();
    }

    fn daemon(&mut self, host: usize) -> &mut Daemon {
        self.hosts[host].daemon.as_mut().expect("no daemon runs on that host")
    }
}

/// The backends.
impl World {
    /// The backend uploads a new revision, if it is running.
    pub fn renew_backend(&mut self, index: usize) {
        let now = self.true_time();
        let backend = &mut self.backends[index];
        if backend.is_running {
            backend.upload(self.authorities.newest(), &mut self.hsdirs, &mut self.point_history, now);
        }
    }

    /// The backend comes up with none of its earlier points, whether or not it was running.
    pub fn restart_backend(&mut self, index: usize) {
        let backend = &mut self.backends[index];
        backend.is_running = true;
        backend.starts += 1;
        backend.points.clear();
        self.renew_backend(index);
    }

    /// Its descriptors stay on the HSDirs until they expire.
    pub fn stop_backend(&mut self, index: usize) {
        self.backends[index].is_running = false;
    }

    /// Changes the backend's points for the current period, and has it upload.
    pub fn edit_points(&mut self, index: usize, change: impl FnOnce(&mut Vec<IntroPoint>)) {
        let period = self.current_period();
        change(self.backends[index].points.get_mut(&period).unwrap());
        self.renew_backend(index);
    }
}

/// The authorities and relays.
impl World {
    /// No HSDir answers until `hsdir_faults` is cleared.
    pub fn silence_all_hsdirs(&mut self) {
        self.hsdir_faults =
            self.authorities.relays.all.iter().map(|relay| (relay.id, Fault::Silent)).collect();
    }

    /// Makes a consensus, which every daemon gets at once.
    pub fn vote(&mut self) {
        self.make_consensus();
        for host in 0..self.hosts.len() {
            self.connect(host);
        }
    }

    /// Backends whose HSDirs change with the new consensus upload again, as tor does.
    pub(super) fn make_consensus(&mut self) {
        let now = self.true_time();
        let old = self.authorities.newest().clone();
        self.authorities.vote(now);
        self.hsdirs.drop_expired(now);
        for index in 0..self.backends.len() {
            let before = self.backends[index].responsible_hsdirs(&old, &self.hsdirs);
            let after = self.backends[index].responsible_hsdirs(self.authorities.newest(), &self.hsdirs);
            if before != after {
                self.renew_backend(index);
            }
        }
    }

    /// One relay stops at once, and the next consensus has another in its place.
    pub fn replace_random_relay(&mut self) {
        let index = self.rng.random_range(0..self.authorities.relays.all.len());
        let gone = self.authorities.replace_relay(index);
        self.hsdirs.stop(gone);
    }
}
