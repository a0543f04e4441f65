//! Single faults in a calm, which the daemon must take without any harm to the backends that are well.

use onionbraid::balancer::{Obstacle, ProbeFailure};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::invariants::FULL_RECOVERY;
use crate::state::{Simulation, Timer};
use crate::world::Fault;

#[derive(Clone, Copy, Debug)]
enum Incident {
    DaemonRestarts,
    /// A daemon restarts some time later, while the HSDirs still serve that backend's descriptor.
    BackendFallsIll,
    CircuitsStall,
    ProbesCannotBeMade,
}

#[derive(Clone, Copy, Debug)]
enum Illness {
    Dies,
    TakesNoNewVisitors,
    LosesItsObConfig,
}

impl Simulation {
    pub fn cause_incident(&mut self) {
        self.set_timer(Timer::Incident, 60..5 * 60);
        if !self.is_settled() || self.timers.contains_key(&Timer::DaemonRestarts) {
            return;
        }
        let mut incidents = vec![Incident::DaemonRestarts];
        if self.has_health_check() {
            incidents.extend([
                Incident::BackendFallsIll,
                Incident::CircuitsStall,
                Incident::ProbesCannotBeMade,
            ]);
        }
        let incident = *incidents.choose(&mut self.rng).unwrap();
        let backend = self.rng.random_range(0..self.world.backends.len());
        self.narrate(format_args!("{incident:?} (backend {backend})"));
        self.tally.incidents += 1;
        match incident {
            Incident::DaemonRestarts => self.restart_daemon_in_a_calm(),
            Incident::BackendFallsIll if backend == self.essential_backend => {}
            Incident::BackendFallsIll => {
                self.make_ill(backend);
                self.set_timer(Timer::DaemonRestarts, 30..150);
            }
            Incident::CircuitsStall => {
                let now = self.world.moment();
                for host in &mut self.world.hosts {
                    host.tor.stall_circuits_to(backend, now);
                }
            }
            Incident::ProbesCannotBeMade => {
                self.world.probe_failures.insert(backend, ProbeFailure::NotMade(Obstacle::OutOfResources));
                self.set_timer(Timer::IncidentEnds, 1..25);
            }
        }
    }

    pub fn end_incident(&mut self) {
        self.world.probe_failures.clear();
        self.world.backend_faults.clear();
    }

    /// Half the time, no HSDir answers for one of the backends at first.
    pub fn restart_daemon_in_a_calm(&mut self) {
        let host = self.rng.random_range(0..self.world.hosts.len());
        if !self.is_settled() || self.spares_the_daemon() || self.world.hosts[host].daemon.is_none() {
            return;
        }
        if self.rng.random() {
            let slow = self.rng.random_range(0..self.world.backends.len());
            self.narrate(format_args!("lookups of backend {slow} get no answer"));
            self.world.backend_faults.insert(slow, Fault::Silent);
            self.set_timer(Timer::IncidentEnds, 1..10);
        }
        self.narrate(format_args!("daemon {host} restarts"));
        self.tally.restarts_in_a_calm += 1;
        self.restart_daemon(host);
    }

    /// Only a health check can find these out.
    pub fn make_ill(&mut self, index: usize) {
        let illness = *[Illness::Dies, Illness::TakesNoNewVisitors, Illness::LosesItsObConfig]
            .choose(&mut self.rng)
            .unwrap();
        self.narrate(format_args!("backend {index}: {illness:?}"));
        self.entries[index].changed_at = self.world.moment();
        match illness {
            Illness::Dies => self.world.stop_backend(index),
            Illness::TakesNoNewVisitors => self.world.backends[index].takes_new_visitors = false,
            Illness::LosesItsObConfig => {
                self.world.backends[index].has_right_ob_config = false;
                self.world.restart_backend(index);
            }
        }
    }

    pub fn restart_backend_in_good_order(&mut self, index: usize) {
        self.world.backends[index].takes_new_visitors = true;
        self.world.backends[index].has_right_ob_config = true;
        self.world.restart_backend(index);
    }

    /// The daemons have had time to get over the last storm.
    pub fn is_settled(&self) -> bool {
        self.calm_for().is_some_and(|calm| calm >= FULL_RECOVERY)
    }
}
