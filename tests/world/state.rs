//! The world's parts, its clock and its queue of steps.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use onionbraid::balancer::{Input, ProbeFailure};
use onionbraid::config::WantedState;
use onionbraid::crypto::{BlindedId, OnionAddress, RelayId};
use onionbraid::time::{Moment, Now, UnixTime};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::authorities::Authorities;
use super::backends::{AuthKey, BackendTor, PointHistory};
use super::client_cache::Introduction;
use super::host::Host;
use super::hsdirs::{Document, Hsdirs};
use super::records::{AnswerRecord, EventRecord, FetchRecord, ProbeRecord, UploadRecord, VisitRecord};
use super::setup::{Setup, service};

/// Calls that name no host or service are about the first.
pub struct World {
    pub authorities: Authorities,
    pub hsdirs: Hsdirs,
    pub backends: Vec<BackendTor>,
    /// Every introduction point that a backend has ever published.
    pub point_history: BTreeMap<AuthKey, PointHistory>,
    pub hosts: Vec<Host>,
    /// What a daemon reads when it starts or reloads.
    pub settings: WantedState,

    /// How every HSDir answers a fetch of a backend, by its index. This goes before `hsdir_faults`.
    pub backend_faults: BTreeMap<usize, Fault>,
    pub hsdir_faults: BTreeMap<RelayId, Fault>,
    /// What probes of a backend find, by its index.
    pub probe_failures: BTreeMap<usize, ProbeFailure>,
    pub message_faults: MessageFaults,

    /// Fetches of backends' descriptors.
    pub fetches: Vec<FetchRecord>,
    /// Fetches of a frontend's own descriptor.
    pub frontend_fetches: Vec<FetchRecord>,
    pub uploads: Vec<UploadRecord>,
    pub answers: Vec<AnswerRecord>,
    pub probes: Vec<ProbeRecord>,
    pub events: Vec<EventRecord>,
    /// The requests of the `ob_config` check, which are in none of the records above.
    pub ob_config_uploads: Vec<UploadRecord>,
    pub ob_config_fetches: Vec<FetchRecord>,
    pub visits: Vec<VisitRecord>,

    pub rng: StdRng,
    pub(super) setup: Setup,
    pub(super) moment: Moment,
    pub(super) steps: BTreeMap<Due, Step>,
    pub(super) backend_indices: BTreeMap<OnionAddress, usize>,
    pub(super) daemons_started: u64,
    pub(super) connections_made: u64,
    steps_scheduled: u64,
}

#[derive(Clone, PartialEq)]
pub enum Fault {
    Silent,
    /// A fetch finds nothing, and an upload is rejected.
    Refuses,
    UnknownToTor,
    Serves(Vec<u8>),
}

/// Faults that strike at random, on top of the delays and losses of the profile.
#[derive(Clone, Copy, Default)]
pub struct MessageFaults {
    /// The chance that a message is lost, and the same that it is doubled, that it is minutes late, that an HSDir
    /// serves a backend's older descriptor, and that a probe fails.
    pub chance: f64,
    /// Every message takes up to this much longer, so that messages overtake each other.
    pub jitter: Duration,
}

/// Steps of the same moment happen in the order in which they were scheduled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Due {
    pub at: Moment,
    order: u64,
}

pub(super) enum Step {
    /// A request reaches an HSDir.
    Arrival(Sender, RelayId, Request),
    /// An answer reaches a daemon. Some answers go into the records when they do.
    Answer(Sender, Input, Option<AnswerRecord>),
    Introduction(Sender, Introduction),
    Vote,
    /// The tor of this host downloads the newest consensus.
    ConsensusDownload(usize),
    /// This backend's timer for its next upload runs out.
    BackendUpload(usize),
}

/// Who made a request.
#[derive(Clone, Copy)]
pub(super) struct Sender {
    pub host: usize,
    pub connection: u64,
}

#[derive(Clone)]
pub(super) enum Request {
    Fetch { address: OnionAddress, blinded: BlindedId },
    Upload { tag: OnionAddress, document: Rc<Document> },
}

impl World {
    /// Nothing has been uploaded yet, and there is no host.
    pub(super) fn empty(setup: Setup) -> Self {
        let backends: Vec<_> = (0..setup.services * setup.backends_each).map(BackendTor::new).collect();
        let mut settings = WantedState::new(Vec::new());
        for number in 0..setup.services {
            let first = number * setup.backends_each;
            settings.services.push(service(number, &backends[first..first + setup.backends_each]));
        }
        Self {
            authorities: Authorities::new(setup.relays, setup.start),
            hsdirs: Hsdirs::default(),
            backend_indices: backends.iter().map(BackendTor::address).zip(0..).collect(),
            backends,
            point_history: BTreeMap::new(),
            hosts: Vec::new(),
            settings,
            backend_faults: BTreeMap::new(),
            hsdir_faults: BTreeMap::new(),
            probe_failures: BTreeMap::new(),
            message_faults: MessageFaults::default(),
            fetches: Vec::new(),
            frontend_fetches: Vec::new(),
            uploads: Vec::new(),
            answers: Vec::new(),
            probes: Vec::new(),
            events: Vec::new(),
            ob_config_uploads: Vec::new(),
            ob_config_fetches: Vec::new(),
            visits: Vec::new(),
            rng: StdRng::seed_from_u64(setup.seed),
            setup,
            moment: Moment::default(),
            steps: BTreeMap::new(),
            daemons_started: 0,
            connections_made: 0,
            steps_scheduled: 0,
        }
    }

    pub fn moment(&self) -> Moment {
        self.moment
    }

    pub fn seconds(&self) -> f64 {
        self.moment.0.as_secs_f64()
    }

    pub fn true_time(&self) -> UnixTime {
        self.setup.start + self.moment.0
    }

    /// The time as one host sees it.
    pub fn now_at(&self, host: usize) -> Now {
        let wall = UnixTime(self.true_time().0.saturating_add_signed(self.hosts[host].skew));
        Now { moment: self.moment, wall }
    }

    pub fn backend_index(&self, address: OnionAddress) -> Option<usize> {
        self.backend_indices.get(&address).copied()
    }

    pub fn random_minutes(&mut self, minutes: Range<u64>) -> Duration {
        Duration::from_secs(self.rng.random_range(60 * minutes.start..60 * minutes.end))
    }

    pub(super) fn schedule(&mut self, delay: Duration, step: Step) {
        self.steps_scheduled += 1;
        self.steps.insert(Due { at: self.moment + delay, order: self.steps_scheduled }, step);
    }
}
