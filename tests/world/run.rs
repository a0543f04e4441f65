//! How time passes.

use std::time::Duration;

use onionbraid::time::Moment;
use rand::RngExt;

use super::state::{Step, World};
use crate::support::circuits::ROUND_TRIP;

impl World {
    pub fn run(&mut self, seconds: u64) {
        self.run_to(self.moment + Duration::from_secs(seconds));
    }

    /// Jumps from each step or deadline to the next, up to and including those of `end`.
    pub fn run_to(&mut self, end: Moment) {
        let mut steps_at_this_moment = 0;
        loop {
            self.poll_daemons();
            let next_step = self.steps.first_key_value().map(|(due, _)| due.at);
            let deadlines = self.hosts.iter().filter_map(|host| host.daemon.as_ref()?.balancer.deadline());
            let Some(next) = deadlines.chain(next_step).min().filter(|next| *next <= end) else {
                self.moment = end;
                return;
            };
            if next > self.moment {
                self.moment = next;
                steps_at_this_moment = 0;
            }
            steps_at_this_moment += 1;
            assert!(steps_at_this_moment < MOST_STEPS_AT_ONE_MOMENT, "the balancer spins");
            if next_step.is_some_and(|at| at <= self.moment) {
                let (_, step) = self.steps.pop_first().unwrap();
                self.handle(step);
            }
        }
    }

    /// Each hour ends with a new revision from each backend and a consensus. The backends in `dead` are stopped for
    /// those hours.
    pub fn run_hours(&mut self, hours: u64, dead: &[usize]) {
        for &index in dead {
            self.backends[index].is_running = false;
        }
        for _ in 0..hours {
            self.run(3600);
            for index in 0..self.backends.len() {
                self.renew_backend(index);
            }
            self.vote();
        }
        for &index in dead {
            self.backends[index].is_running = true;
        }
    }

    /// Runs until `condition` holds, and returns how many seconds that took.
    #[track_caller]
    pub fn run_until(&mut self, limit: u64, condition: impl Fn(&Self) -> bool) -> u64 {
        for seconds in 1..=limit {
            self.run(1);
            if condition(self) {
                return seconds;
            }
        }
        panic!("not within {limit} s");
    }

    /// Runs until the backend's next fetch has been sent, and returns when its answer arrives on loopback.
    #[track_caller]
    pub fn run_to_fetch_of(&mut self, index: usize) -> f64 {
        let earlier = self.fetches.len();
        let address = self.backends[index].address();
        let sent_at = |world: &Self| {
            world.fetches[earlier..].iter().find(|fetch| fetch.address == address).map(|fetch| fetch.at)
        };
        self.run_until(1000, |world| sent_at(world).is_some());
        sent_at(self).unwrap() + ROUND_TRIP.as_secs_f64()
    }

    /// From here on the network runs by itself. The authorities vote every hour, relays come and go, each tor
    /// downloads the consensus in its own time, and backends upload and replace their points on tor's schedule.
    pub fn start_network_timers(&mut self) {
        self.schedule(Duration::from_secs(3600 - self.true_time().0 % 3600), Step::Vote);
        for index in 0..self.backends.len() {
            self.schedule_backend_upload(index);
        }
    }

    /// Makes a consensus, which each daemon's tor downloads within the next two hours.
    pub fn vote_as_on_the_public_network(&mut self) {
        if self.rng.random_ratio(1, 4) {
            self.replace_random_relay();
        }
        self.make_consensus();
        for host in 0..self.hosts.len() {
            let delay = self.random_minutes(1..110);
            self.schedule(delay, Step::ConsensusDownload(host));
        }
    }

    fn schedule_backend_upload(&mut self, index: usize) {
        let delay = self.random_minutes(60..120);
        self.schedule(delay, Step::BackendUpload(index));
    }

    fn poll_daemons(&mut self) {
        for host in 0..self.hosts.len() {
            let now = self.now_at(host);
            while let Some(action) =
                self.hosts[host].daemon.as_mut().and_then(|daemon| daemon.balancer.poll(now))
            {
                self.perform(host, action);
            }
        }
    }

    fn handle(&mut self, step: Step) {
        match step {
            Step::Arrival(sender, hsdir, request) => self.arrive(sender, hsdir, request),
            Step::Answer(sender, input, record) => self.deliver(sender, input, record),
            Step::Introduction(sender, introduction) => self.introduce(sender, introduction),
            Step::Vote => {
                self.schedule(Duration::from_hours(1), Step::Vote);
                if self.authorities.are_voting {
                    self.vote_as_on_the_public_network();
                }
            }
            Step::ConsensusDownload(host) => {
                if self.hosts[host].connection().is_some() {
                    self.connect(host);
                }
            }
            Step::BackendUpload(index) => {
                self.schedule_backend_upload(index);
                // So a point lasts about a day.
                if self.backends[index].is_running && self.rng.random_ratio(1, 5) {
                    self.backends[index].close_oldest_points();
                }
                self.renew_backend(index);
            }
        }
    }
}

const MOST_STEPS_AT_ONE_MOMENT: u32 = 200_000;
