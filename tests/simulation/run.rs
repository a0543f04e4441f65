//! Lets the world run from each of the simulation's timers to the next, and checks what has happened in between.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

use onionbraid::balancer::BackendState;
use onionbraid::time::Moment;

use crate::state::{Simulation, Standing, Timer};
use crate::tally::Tally;

impl Simulation {
    pub fn run(mut self, days: u64) -> Tally {
        let end = Moment(Duration::from_hours(24 * days));
        self.timers.insert(Timer::Hour, Moment(Duration::from_hours(1)));
        self.set_timer(Timer::Visit, 1..2);
        self.set_timer(Timer::PhaseEnds, 1..600);
        self.set_timer(Timer::Maintenance, 60..6 * 60);
        self.set_timer(Timer::Incident, 60..5 * 60);
        while self.world.moment() < end {
            let (&timer, &due) = self.timers.iter().min_by_key(|(_, due)| **due).unwrap();
            self.timers.remove(&timer);
            self.world.run_to(due);
            self.check_records();
            self.check_reachability();
            self.handle(timer);
        }
        for host in 0..self.world.hosts.len() {
            self.stop_daemon(host);
        }
        self.tally
    }

    /// Takes what the world has recorded since the last timer.
    fn check_records(&mut self) {
        for record in take(&mut self.world.events) {
            if self.is_verbose && !record.event.is_routine() {
                let time = self.world.true_time() - Duration::from_secs_f64(self.world.seconds() - record.at);
                println!("{time} daemon {}: {:?}", record.host, record.event);
            }
            self.check_no_false_verdict(&record.event);
        }
        for answer in &self.world.answers {
            self.observed[answer.host].note_served_before_first_upload(answer);
        }
        self.note_settled_backends();
        for fetch in self.world.fetches.iter().chain(&self.world.frontend_fetches) {
            self.tally.fetches += 1;
            self.observed[fetch.host].fetches_this_hour += 1;
        }
        for upload in take(&mut self.world.uploads) {
            self.tally.uploads += upload.hsdirs.len() as u64;
            self.check_upload(&upload);
            self.observed[upload.host].note_upload(&upload);
        }
        for answer in take(&mut self.world.answers) {
            self.observed[answer.host].note_answer(answer);
        }
        self.world.forget();
    }

    fn note_settled_backends(&mut self) {
        for host in 0..self.world.hosts.len() {
            let observed = &self.observed[host];
            let are_all_settled = observed.wanted_at_start.len() == observed.settled_at.len();
            if self.world.hosts[host].daemon.is_none() || (observed.has_uploaded && are_all_settled) {
                continue;
            }
            let mut unsettled = BTreeSet::new();
            for backend in self.world.snapshot(host).services.remove(0).backends {
                let is_silent =
                    backend.descriptor.is_none() && backend.failure.is_none_or(|it| it.is_silence());
                let state = backend.status.state();
                if state == BackendState::Pending || (is_silent && state != BackendState::Draining) {
                    unsettled.insert(self.world.backend_index(backend.named.address).unwrap());
                }
            }
            let observed = &mut self.observed[host];
            if !observed.has_uploaded {
                let active =
                    self.entries.iter().enumerate().filter(|(_, it)| it.standing == Standing::Active);
                observed.wanted_at_start.extend(active.map(|(index, _)| index));
                observed.settled_at.clear();
            }
            for &index in observed.wanted_at_start.difference(&unsettled) {
                observed.settled_at.entry(index).or_insert(self.world.seconds());
            }
        }
    }

    fn handle(&mut self, timer: Timer) {
        match timer {
            Timer::Hour => {
                self.timers.insert(Timer::Hour, self.world.moment() + Duration::from_hours(1));
                self.check_request_rates();
            }
            Timer::Visit => {
                self.set_timer(Timer::Visit, 1..4);
                self.check_daemons();
                self.check_clients();
            }
            Timer::Fault => self.inject_fault(),
            Timer::PhaseEnds if self.calm_for().is_some() => self.end_calm(),
            Timer::PhaseEnds => self.end_storm(),
            Timer::Maintenance => {
                self.set_timer(Timer::Maintenance, 60..6 * 60);
                self.change_one_backend_in_a_calm();
            }
            Timer::Incident => self.cause_incident(),
            Timer::IncidentEnds => self.end_incident(),
            Timer::DaemonRestarts => self.restart_daemon_in_a_calm(),
            Timer::BackendReturns(index) => self.return_backend_in_a_storm(index),
        }
    }
}
