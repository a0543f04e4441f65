//! The clock, the queue of events, and what happens in any weather.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::balancer::{Balancer, Input};
use onionbraid::config::{HealthCheck, Via, WantedService, WantedState};
use onionbraid::crypto::OnionAddress;
use onionbraid::time::{Moment, Now, UnixTime};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::backends::Backends;
use crate::daemon::{Arrival, Daemon};
use crate::faults::Weather;
use crate::invariants::Conduct;
use crate::network::{Network, RELAYS};
use crate::support::synthetic;

pub struct Run {
    seed: u64,
    pub verbose: bool,
    pub rng: StdRng,
    start: UnixTime,
    pub moment: Moment,
    events: BTreeMap<(Moment, u64), Event>,
    serial: u64,
    pub network: Network,
    pub backends: Backends,
    pub settings: WantedState,
    pub hosts: Vec<Host>,
    pub weather: Weather,
    pub tally: Tally,
}

/// A machine for one replica.
#[derive(Default)]
pub struct Host {
    /// Seconds by which its clock is off.
    pub skew: i64,
    pub daemon: Option<Daemon>,
}

pub enum Event {
    Answer {
        host: usize,
        connection: u64,
        input: Input,
    },
    Arrival(Arrival),
    Hour,
    /// A daemon's tor fetches the newest consensus.
    Download(usize),
    Renewal(usize),
    Visit,
    Fault,
    WeatherTurns,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub faults: u64,
    pub fetches: u64,
    pub uploads: u64,
    pub visits: u64,
    /// From the end of a storm to the last visit that failed, for clients in the daemon's period.
    pub slowest_recovery: Duration,
    pub most_bytes_held: u64,
}

impl Tally {
    pub fn add(self, other: &Self) -> Self {
        Self {
            faults: self.faults + other.faults,
            fetches: self.fetches + other.fetches,
            uploads: self.uploads + other.uploads,
            visits: self.visits + other.visits,
            slowest_recovery: self.slowest_recovery.max(other.slowest_recovery),
            most_bytes_held: self.most_bytes_held.max(other.most_bytes_held),
        }
    }
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let start = UnixTime(1_767_225_600 + rng.random_range(0..86_400));
        // Every sixteenth needs distinct descriptors, every third has a replica, and every fifth a health check.
        let backends = Backends::new(if seed % 16 == 7 { 13 } else { rng.random_range(1..=4) }, start);
        let mut service = WantedService::new(
            synthetic::key(0),
            backends.all.iter().map(|server| server.address().into()).collect(),
        );
        service.max_points = if seed % 16 == 7 { 6 } else { service.max_points };
        let check = HealthCheck { interval: Duration::from_mins(1), ..HealthCheck::new(Via::Tor) };
        service.health_check = seed.is_multiple_of(5).then(|| Arc::new(check));
        Self {
            seed,
            verbose: std::env::var_os("VERBOSE").is_some(),
            rng,
            start,
            moment: Moment::default(),
            events: BTreeMap::new(),
            serial: 0,
            network: Network::new(start),
            backends,
            settings: WantedState::new(vec![service]),
            hosts: (0..=u64::from(seed.is_multiple_of(3))).map(|_| Host::default()).collect(),
            weather: Weather::Calm { since: Moment::default() },
            tally: Tally::default(),
        }
    }

    pub fn last(mut self, days: u64) -> Tally {
        (0..self.backends.all.len()).for_each(|index| self.happen(Event::Renewal(index)));
        (0..self.hosts.len()).for_each(|host| self.start_daemon(host));
        self.schedule(Duration::from_secs(3600 - self.start.0 % 3600), Event::Hour);
        self.schedule_within(1..600, Event::WeatherTurns);
        self.schedule_within(1..2, Event::Visit);
        let mut steps_at_once = 0;
        while self.moment.0 < Duration::from_hours(24 * days) {
            for host in 0..self.hosts.len() {
                let now = self.now(host);
                while let Some(action) =
                    self.hosts[host].daemon.as_mut().and_then(|daemon| daemon.balancer.poll(now))
                {
                    self.perform(host, action);
                }
            }
            let due = self.events.first_key_value().unwrap().0.0;
            let deadlines = self.hosts.iter().filter_map(|host| host.daemon.as_ref()?.balancer.deadline());
            let next = deadlines.fold(due, Moment::min).max(self.moment);
            steps_at_once = if next == self.moment { steps_at_once + 1 } else { 0 };
            self.require(steps_at_once < 10_000, "the balancer spins");
            self.moment = next;
            if due <= next {
                let (_, event) = self.events.pop_first().unwrap();
                self.happen(event);
            }
        }
        (0..self.hosts.len()).for_each(|host| self.stop_daemon(host));
        self.tally
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Answer { host, connection, input } => {
                if self.hosts[host].daemon.as_ref().is_some_and(|daemon| daemon.connection == connection) {
                    self.tell(host, input);
                }
            }
            Event::Arrival(arrival) => self.arrive(arrival),
            Event::Hour => {
                self.schedule(Duration::from_hours(1), Event::Hour);
                self.check_rates();
                if !matches!(self.weather, Weather::Storm { votes_fail: true, .. }) {
                    self.vote();
                }
            }
            Event::Download(host) => {
                if self.hosts[host].daemon.as_ref().is_some_and(|daemon| daemon.view.is_some()) {
                    self.connect(host);
                }
            }
            Event::Renewal(index) => {
                self.schedule_within(60..120, Event::Renewal(index));
                // A point lasts about a day.
                let expired = usize::from(self.rng.random_ratio(1, 5));
                self.renew(index, expired);
            }
            Event::Visit => {
                self.schedule_within(1..4, Event::Visit);
                self.visit();
            }
            Event::Fault => self.strike(),
            Event::WeatherTurns => self.turn_weather(),
        }
    }

    pub fn vote(&mut self) {
        if self.rng.random_ratio(1, 4) {
            self.network.replace_relay(self.rng.random_range(0..RELAYS as usize));
        }
        let (old, time) = (self.network.views[0].clone(), self.time());
        self.network.vote(time);
        let new = self.network.views[0].clone();
        for index in 0..self.backends.all.len() {
            let address = self.backends.all[index].address();
            let [before, after] = [&old, &new].map(|view| {
                view.rings
                    .each_ref()
                    .map(|ring| ring.store_set(&self.network.blind(address, ring.slot.period)))
            });
            if before != after {
                self.renew(index, 0);
            }
        }
        (0..self.hosts.len()).for_each(|host| self.schedule_within(1..110, Event::Download(host)));
    }

    pub fn renew(&mut self, index: usize, points_to_replace: usize) {
        let time = self.time();
        self.backends.retire(index, points_to_replace, time);
        self.backends.upload(index, &mut self.network, time);
    }

    pub fn start_daemon(&mut self, host: usize) {
        self.stop_daemon(host);
        let balancer = Balancer::new(&self.settings, self.now(host), StdRng::from_rng(&mut self.rng));
        self.hosts[host].daemon = Some(Daemon {
            balancer,
            view: None,
            connection: self.rng.random(),
            conduct: Conduct::default(),
            verified: BTreeMap::new(),
        });
        self.connect(host);
    }

    pub fn stop_daemon(&mut self, host: usize) {
        if let Some(daemon) = self.hosts[host].daemon.take() {
            self.check_memory(daemon.balancer);
        }
    }

    pub fn connect(&mut self, host: usize) {
        let view = self.network.views[0].clone();
        self.daemon(host).view = Some(view.clone());
        self.tell(host, Input::Network(view));
    }

    pub fn tell(&mut self, host: usize, input: Input) {
        let now = self.now(host);
        self.daemon(host).balancer.handle(input, now);
    }

    pub fn daemon(&mut self, host: usize) -> &mut Daemon {
        self.hosts[host].daemon.as_mut().unwrap()
    }

    pub fn schedule(&mut self, delay: Duration, event: Event) {
        self.serial += 1;
        self.events.insert((self.moment + delay, self.serial), event);
    }

    pub fn schedule_within(&mut self, minutes: std::ops::Range<u64>, event: Event) {
        let delay = Duration::from_secs(self.rng.random_range(60 * minutes.start..60 * minutes.end));
        self.schedule(delay, event);
    }

    pub fn frontend(&self) -> OnionAddress {
        self.settings.services[0].key.address()
    }

    /// The true time.
    pub fn time(&self) -> UnixTime {
        self.start + self.moment.0
    }

    pub fn now(&self, host: usize) -> Now {
        Now {
            moment: self.moment,
            wall: UnixTime(self.time().0.saturating_add_signed(self.hosts[host].skew)),
        }
    }

    #[track_caller]
    pub fn require(&self, holds: bool, otherwise: &str) {
        if !holds {
            self.fail(otherwise);
        }
    }

    #[track_caller]
    pub fn fail(&self, what: &str) -> ! {
        panic!("seed {} at {}, {:?}: {what}", self.seed, self.time(), self.weather)
    }
}
