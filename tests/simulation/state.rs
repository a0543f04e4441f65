//! One seed's world, and what the simulation keeps beside it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::config::{HealthCheck, Via};
use onionbraid::time::{Moment, UnixTime};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::observed::Observed;
use crate::support::circuits::Profile;
use crate::tally::Tally;
use crate::world::{Setup, World};

pub struct Simulation {
    seed: u64,
    profile: Profile,
    pub is_verbose: bool,
    pub rng: StdRng,
    pub world: World,
    pub phase: Phase,
    pub timers: BTreeMap<Timer, Moment>,
    /// By backend index.
    pub entries: Vec<Entry>,
    /// This backend is always active in the settings, and runs in every calm.
    pub essential_backend: usize,
    pub no_backend_well_since: Option<Moment>,
    /// By host.
    pub observed: Vec<Observed>,
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug)]
pub enum Phase {
    Calm { since: Moment },
    Storm,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Hour,
    Visit,
    Fault,
    PhaseEnds,
    /// The operator drains, removes or brings back a backend in a calm.
    Maintenance,
    /// One thing goes wrong in a calm.
    Incident,
    IncidentEnds,
    DaemonRestarts,
    /// This backend, which a storm has removed from the settings, is added again.
    BackendReturns(usize),
}

/// What the operator's settings say of one backend.
#[derive(Clone, Copy)]
pub struct Entry {
    pub standing: Standing,
    pub weight: u32,
    pub standing_since: Moment,
    /// When its standing last changed, or it fell ill.
    pub changed_at: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Active,
    Drained,
    Removed,
}

impl Simulation {
    pub fn new(seed: u64, profile: Profile) -> Self {
        let needs_distinct_descriptors = seed % 16 == 7;
        let has_replica = seed.is_multiple_of(3);
        let has_health_check = seed % 5 < 2;

        let mut rng = StdRng::seed_from_u64(seed);
        let start = UnixTime(1_767_225_600 + rng.random_range(0..86_400));
        let backends_each = if needs_distinct_descriptors { 13 } else { rng.random_range(1..=4) };
        let world_seed = rng.random::<u32>().into();
        let mut world =
            World::with(Setup { services: 1, backends_each, relays: 60, profile, seed: world_seed, start });
        world.edit(|service| {
            if needs_distinct_descriptors {
                service.max_points = 6;
            }
            if has_health_check {
                let check = HealthCheck { interval: Duration::from_mins(1), ..HealthCheck::new(Via::Tor) };
                service.health_check = Some(Arc::new(check));
            }
        });
        if has_replica {
            world.add_replica(&world.settings.clone());
        }
        // The slow profiles have uneven delays of their own.
        if profile == Profile::Loopback {
            world.message_faults.jitter = Duration::from_secs(3);
        }
        world.start_network_timers();

        let entry = Entry {
            standing: Standing::Active,
            weight: 1,
            standing_since: world.moment(),
            changed_at: world.moment(),
        };
        Self {
            seed,
            profile,
            is_verbose: std::env::var_os("VERBOSE").is_some(),
            rng,
            phase: Phase::Calm { since: world.moment() },
            timers: BTreeMap::new(),
            entries: vec![entry; backends_each],
            essential_backend: 0,
            no_backend_well_since: None,
            observed: world.hosts.iter().map(|_| Observed::default()).collect(),
            world,
            tally: Tally { seeds: 1, ..Tally::default() },
        }
    }

    pub fn has_health_check(&self) -> bool {
        self.world.settings.services[0].health_check.is_some()
    }

    pub fn needs_distinct_descriptors(&self) -> bool {
        self.entries.len() > self.world.settings.services[0].max_points
    }

    /// In some seeds the daemon never restarts, so that a leak has time to show.
    pub fn spares_the_daemon(&self) -> bool {
        self.world.hosts.len() == 1 && self.world.backends.len().is_multiple_of(2)
    }

    pub fn set_timer(&mut self, timer: Timer, minutes: Range<u64>) {
        let delay = Duration::from_secs(self.rng.random_range(60 * minutes.start..60 * minutes.end));
        self.timers.insert(timer, self.world.moment() + delay);
    }

    /// How long the calm has lasted, or `None` in a storm.
    pub fn calm_for(&self) -> Option<Duration> {
        match self.phase {
            Phase::Calm { since } => Some(self.world.moment().since(since)),
            Phase::Storm => None,
        }
    }

    pub fn narrate(&self, what: std::fmt::Arguments<'_>) {
        if self.is_verbose {
            println!("{} {what}", self.world.true_time());
        }
    }

    #[track_caller]
    pub fn fail(&self, what: &str) -> ! {
        panic!(
            "seed {} ({:?}) at {}, {:?}: {what}",
            self.seed,
            self.profile,
            self.world.true_time(),
            self.phase
        )
    }
}
