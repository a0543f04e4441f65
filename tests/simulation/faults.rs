//! Storms, in which everything goes wrong, and how they end.

use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::observed::Observed;
use crate::state::{Phase, Simulation, Timer};

#[derive(Clone, Copy, Debug)]
enum Fault {
    BackendRestarts,
    BackendDies,
    HsdirsRestart,
    RelayLeaves,
    ClockSteps,
    TorGoesOrComes,
    Reload,
    DaemonRestarts,
    DaemonDies,
}

const FAULTS_AROUND_THE_DAEMON: [Fault; 7] = [
    Fault::BackendRestarts,
    Fault::BackendDies,
    Fault::HsdirsRestart,
    Fault::RelayLeaves,
    Fault::ClockSteps,
    Fault::TorGoesOrComes,
    Fault::Reload,
];

impl Simulation {
    pub fn end_calm(&mut self) {
        if self.rng.random_ratio(1, 4) {
            self.restart_every_hsdir_and_nothing_else();
        } else {
            self.begin_storm();
        }
    }

    /// A storm of one instant. In a longer one some other fault would soon bring an upload, and hide whether the
    /// daemon's audits work.
    fn restart_every_hsdir_and_nothing_else(&mut self) {
        self.narrate(format_args!("every HSDir restarts"));
        self.tally.faults += 1;
        self.restart_hsdirs(1.0);
        self.phase = Phase::Calm { since: self.world.moment() };
        self.set_timer(Timer::PhaseEnds, 60..6 * 60);
    }

    fn begin_storm(&mut self) {
        let chance = *[0.0, 0.02, 0.2, 0.6].choose(&mut self.rng).unwrap();
        let votes_fail = self.rng.random_ratio(1, 6);
        self.narrate(format_args!("a storm begins: message faults {chance}, votes fail: {votes_fail}"));
        self.phase = Phase::Storm;
        self.world.message_faults.chance = chance;
        self.world.authorities.are_voting = !votes_fail;
        // Without votes it may last long enough for the last consensus to become unusable.
        self.set_timer(Timer::PhaseEnds, if votes_fail { 60..30 * 60 } else { 5..4 * 60 });
        self.set_timer(Timer::Fault, 0..1);
    }

    /// Leaves the essential backend and one daemon running. The others may stay dead.
    pub fn end_storm(&mut self) {
        self.narrate(format_args!("the storm ends"));
        self.phase = Phase::Calm { since: self.world.moment() };
        self.timers.remove(&Timer::Fault);
        self.set_timer(Timer::PhaseEnds, 5 * 60..60 * 60);
        self.world.message_faults.chance = 0.0;
        if !self.world.authorities.are_voting {
            self.world.authorities.are_voting = true;
            self.world.vote_as_on_the_public_network();
        }
        for index in 0..self.world.backends.len() {
            let comes_back = index == self.essential_backend || self.rng.random();
            if comes_back && !self.world.backends[index].serves_visitors() {
                self.restart_backend_in_good_order(index);
            }
        }
        let essential_host = self.rng.random_range(0..self.world.hosts.len());
        for host in 0..self.world.hosts.len() {
            self.world.hosts[host].skew = self.rng.random_range(-30..=30);
            if self.world.hosts[host].daemon.is_some() {
                self.world.connect(host);
            } else if host == essential_host {
                self.restart_daemon(host);
            }
        }
    }

    pub fn inject_fault(&mut self) {
        self.set_timer(Timer::Fault, if self.world.authorities.are_voting { 0..20 } else { 0..180 });
        let fault = self.draw_fault();
        let host = self.rng.random_range(0..self.world.hosts.len());
        let backend = self.rng.random_range(0..self.world.backends.len());
        self.tally.faults += 1;
        self.narrate(format_args!("{fault:?} (daemon {host}, backend {backend})"));
        match fault {
            Fault::BackendRestarts => self.restart_backend_in_good_order(backend),
            Fault::BackendDies if self.has_health_check() => self.make_ill(backend),
            Fault::BackendDies => self.world.stop_backend(backend),
            Fault::HsdirsRestart => {
                let share = self.rng.random_range(0.0..=1.2_f64).min(1.0);
                self.restart_hsdirs(share);
            }
            Fault::RelayLeaves => self.world.replace_random_relay(),
            Fault::ClockSteps => {
                let reach = *[60, 3600, 20 * 3600, 400 * 86_400].choose(&mut self.rng).unwrap();
                self.world.hosts[host].skew = self.rng.random_range(-reach..=reach);
            }
            Fault::TorGoesOrComes if self.world.hosts[host].connection().is_some() => {
                self.world.disconnect(host)
            }
            Fault::TorGoesOrComes => self.world.connect(host),
            Fault::Reload => self.change_all_backends_in_a_storm(backend),
            Fault::DaemonRestarts => self.restart_daemon(host),
            Fault::DaemonDies => self.stop_daemon(host),
        }
    }

    fn draw_fault(&mut self) -> Fault {
        let mut faults = FAULTS_AROUND_THE_DAEMON.to_vec();
        if !self.spares_the_daemon() {
            faults.extend([Fault::DaemonRestarts, Fault::DaemonDies]);
        }
        *faults.choose(&mut self.rng).unwrap()
    }

    fn restart_hsdirs(&mut self, share: f64) {
        for relay in &self.world.authorities.relays.all {
            if self.rng.random_bool(share) {
                self.world.hsdirs.restart(relay.id);
            }
        }
        // A real backend could not tell, but the balancer can do nothing for one that no HSDir knows.
        for index in 0..self.world.backends.len() {
            self.world.renew_backend(index);
        }
    }

    pub fn restart_daemon(&mut self, host: usize) {
        self.stop_daemon(host);
        self.world.start_daemon(host, &self.world.settings.clone());
        self.observed[host].started = self.world.moment();
    }

    pub fn stop_daemon(&mut self, host: usize) {
        if let Some(balancer) = self.world.stop_daemon(host) {
            self.check_memory(balancer);
        }
        self.observed[host] = Observed::default();
    }
}
