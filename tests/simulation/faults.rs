//! Storms, in which everything goes wrong, and the calms between them.

use onionbraid::balancer::Input;
use onionbraid::config::WantedBackend;
use onionbraid::time::Moment;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::network::RELAYS;
use crate::run::{Event, Run};

#[derive(Clone, Copy, Debug)]
pub enum Weather {
    Calm {
        since: Moment,
    },
    Storm {
        /// Of each message being lost, doubled or late, and of each HSDir's answer being an old descriptor.
        chance: f64,
        votes_fail: bool,
    },
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    BackendRestarts,
    BackendDies,
    RelaysRestart,
    RelayLeaves,
    ClockSteps,
    TorGoesOrComes,
    Reload,
    DaemonRestarts,
    DaemonDies,
}

impl Fault {
    fn draw(rng: &mut impl RngExt, spare_daemon: bool) -> Self {
        use Fault::*;
        let mut all = vec![
            BackendRestarts,
            BackendDies,
            RelaysRestart,
            RelayLeaves,
            ClockSteps,
            TorGoesOrComes,
            Reload,
        ];
        if !spare_daemon {
            all.extend([DaemonRestarts, DaemonDies]);
        }
        *all.choose(rng).unwrap()
    }
}

impl Run {
    pub fn misfortune(&mut self) -> bool {
        matches!(self.weather, Weather::Storm { chance, .. } if self.rng.random_bool(chance))
    }

    pub fn turn_weather(&mut self) {
        if let Weather::Calm { .. } = self.weather {
            let (chance, votes_fail) =
                (*[0.0, 0.02, 0.2, 0.6].choose(&mut self.rng).unwrap(), self.rng.random_ratio(1, 6));
            self.weather = Weather::Storm { chance, votes_fail };
            self.schedule_within(if votes_fail { 60..30 * 60 } else { 5..4 * 60 }, Event::WeatherTurns);
            self.schedule_within(0..1, Event::Fault);
        } else {
            self.calm_down();
            self.schedule_within(5 * 60..60 * 60, Event::WeatherTurns);
        }
        if self.verbose {
            println!("{} {:?}", self.time(), self.weather);
        }
    }

    /// Leaves one listed backend and one daemon running at least. The others may stay dead.
    fn calm_down(&mut self) {
        if let Weather::Storm { votes_fail: true, .. } =
            std::mem::replace(&mut self.weather, Weather::Calm { since: self.moment })
        {
            self.vote();
        }
        let first = self.settings.services[0].backends[0].address;
        for index in 0..self.backends.all.len() {
            let server = &mut self.backends.all[index];
            if !server.is_running && (server.address() == first || self.rng.random()) {
                server.is_running = true;
                self.renew(index, 0);
            }
        }
        let needed = self.rng.random_range(0..self.hosts.len());
        for host in 0..self.hosts.len() {
            self.hosts[host].skew = self.rng.random_range(-30..=30);
            if self.hosts[host].daemon.is_some() {
                self.connect(host);
            } else if host == needed {
                self.start_daemon(host);
            }
        }
    }

    pub fn strike(&mut self) {
        let Weather::Storm { votes_fail, .. } = self.weather else { return };
        self.schedule_within(0..if votes_fail { 180 } else { 20 }, Event::Fault);
        // Without restarts, a leak has time to show.
        let spare_daemon = self.hosts.len() == 1 && self.backends.all.len().is_multiple_of(2);
        let fault = Fault::draw(&mut self.rng, spare_daemon);
        let (host, index) =
            (self.rng.random_range(0..self.hosts.len()), self.rng.random_range(0..self.backends.all.len()));
        self.tally.faults += 1;
        if self.verbose {
            println!("{} {fault:?} (daemon {host}, backend {index})", self.time());
        }
        match fault {
            Fault::BackendRestarts | Fault::BackendDies => {
                self.backends.all[index].is_running = matches!(fault, Fault::BackendRestarts);
                self.renew(index, 3);
            }
            Fault::RelaysRestart => {
                let share = self.rng.random_range(0.0..=1.2_f64).min(1.0);
                (0..RELAYS as usize)
                    .filter(|_| self.rng.random_bool(share))
                    .for_each(|relay| self.network.restart_relay(relay));
                // A backend cannot tell, and the balancer can do nothing for one that no HSDir knows.
                (0..self.backends.all.len()).for_each(|index| self.renew(index, 0));
            }
            Fault::RelayLeaves => self.network.replace_relay(self.rng.random_range(0..RELAYS as usize)),
            Fault::ClockSteps => {
                let reach = *[60, 3600, 20 * 3600, 400 * 86_400].choose(&mut self.rng).unwrap();
                self.hosts[host].skew = self.rng.random_range(-reach..=reach);
            }
            Fault::TorGoesOrComes => match &mut self.hosts[host].daemon {
                Some(daemon) if daemon.view.is_some() => {
                    (daemon.view, daemon.connection) = (None, self.rng.random());
                    self.tell(host, Input::Disconnected);
                }
                Some(_) => self.connect(host),
                None => {}
            },
            Fault::Reload => self.reload(index),
            Fault::DaemonRestarts => self.start_daemon(host),
            Fault::DaemonDies => self.stop_daemon(host),
        }
    }

    /// The new list has backend `kept` first, and some of the others.
    fn reload(&mut self, kept: usize) {
        let others =
            (0..self.backends.all.len()).filter(|index| *index != kept && self.rng.random_ratio(3, 4));
        let chosen = Vec::from_iter([kept].into_iter().chain(others));
        let entry = |index: usize| WantedBackend {
            weight: self.rng.random_range(1..=2),
            ..self.backends.all[index].address().into()
        };
        let backends = chosen.into_iter().map(entry).collect();
        std::sync::Arc::make_mut(&mut self.settings.services[0]).backends = backends;
        for host in 0..self.hosts.len() {
            let now = self.now(host);
            if let Some(daemon) = &mut self.hosts[host].daemon {
                daemon.balancer.configure(&self.settings, now);
                daemon.conduct.forget_backends();
            }
        }
    }
}
