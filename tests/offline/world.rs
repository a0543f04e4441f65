//! The real balancer in simulated time, against modelled backends and HSDirs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::balancer::{
    Action, Balancer, FetchFailure, Input, Notice, ServiceSnapshot, Upload, UploadFailure,
};
use onionbraid::config::{ServiceSettings, Settings};
use onionbraid::crypto::{BlindedId, OnionAddress, RelayId};
use onionbraid::descriptor::{DescriptorReader, Listing};
use onionbraid::directory::NetworkView;
use onionbraid::time::{Moment, Now, UnixTime};
use rand::SeedableRng;

use crate::support::synthetic::{self, Backend, Relays, Stores};

/// 2026-01-01 03:00:00 UTC: nine hours before the period changes.
const START: u64 = 1_767_236_400;
const LATENCY: Duration = Duration::from_millis(200);

pub struct World {
    pub balancer: Balancer,
    pub settings: Settings,
    pub relays: Relays,
    pub view: Arc<NetworkView>,
    pub backends: Vec<Backend>,
    pub stores: Stores,
    /// By backend index, or by HSDir; the first goes first.
    pub backend_faults: BTreeMap<usize, Fault>,
    pub hsdir_faults: BTreeMap<RelayId, Fault>,
    /// Seconds by which the wall clock is off.
    pub skew: i64,
    pub fetches: Vec<(f64, OnionAddress, RelayId)>,
    pub uploads: Vec<(f64, Upload)>,
    pub notices: Vec<Notice>,
    moment: Moment,
    answers: Vec<(Moment, Input)>,
    texts: BTreeMap<(OnionAddress, u64, u64), Vec<u8>>,
}

#[derive(Clone, PartialEq)]
pub enum Fault {
    Silent,
    /// A fetch finds nothing, and an upload is rejected.
    Refuses,
    UnknownToTor,
    Serves(Vec<u8>),
}

impl World {
    /// One service with all of the backends, and a tor that has just become ready.
    pub fn new(backends: u64) -> Self {
        let now = Now { moment: Moment::default(), wall: UnixTime(START) };
        let backends: Vec<_> = (1..=backends).map(|number| Backend::new(number, now.wall)).collect();
        let settings = Settings::new(vec![service(0, &backends)]);
        let relays = Relays::new(200, now.wall);
        let mut world = Self {
            balancer: Balancer::new(&settings, now, SeedableRng::seed_from_u64(1)),
            view: relays.view(),
            settings,
            relays,
            backends,
            stores: Stores::default(),
            backend_faults: BTreeMap::new(),
            hsdir_faults: BTreeMap::new(),
            skew: 0,
            fetches: Vec::new(),
            uploads: Vec::new(),
            notices: Vec::new(),
            moment: now.moment,
            answers: Vec::new(),
            texts: BTreeMap::new(),
        };
        world.vote();
        world
    }

    /// Published, and quiet for long enough to have its full allowance of uploads.
    pub fn steady(backends: u64) -> Self {
        let mut world = Self::new(backends);
        world.run(300);
        world.forget();
        world
    }

    pub fn forget(&mut self) {
        (self.fetches, self.uploads, self.notices) = Default::default();
    }

    pub fn seconds(&self) -> f64 {
        self.moment.0.as_secs_f64()
    }

    pub fn true_time(&self) -> UnixTime {
        UnixTime(START) + self.moment.0
    }

    pub fn now(&self) -> Now {
        Now { moment: self.moment, wall: UnixTime(self.true_time().0.saturating_add_signed(self.skew)) }
    }

    pub fn tell(&mut self, input: Input) {
        self.balancer.handle(input, self.now());
    }

    /// A new consensus of `relays`, for this hour.
    pub fn vote(&mut self) {
        self.relays.valid_after = UnixTime(self.true_time().0 / 3600 * 3600);
        self.view = self.relays.view();
        self.tell(Input::Network(self.view.clone()));
    }

    pub fn disconnect(&mut self) {
        self.answers.clear();
        self.tell(Input::Disconnected);
    }

    pub fn reload(&mut self) {
        self.balancer.configure(&self.settings, self.now());
    }

    pub fn restart_backend(&mut self, index: usize) {
        let now = self.true_time();
        self.backends[index].restart(now);
    }

    pub fn run(&mut self, seconds: u64) {
        let end = self.moment + Duration::from_secs(seconds);
        for _ in 0..10_000_000 {
            while let Some(action) = self.balancer.poll(self.now()) {
                self.perform(action);
            }
            let next =
                self.answers.first().map(|(at, _)| *at).into_iter().chain(self.balancer.deadline()).min();
            let Some(next) = next.filter(|next| *next <= end) else {
                self.moment = end;
                return;
            };
            self.moment = self.moment.max(next);
            if self.answers.first().is_some_and(|(at, _)| *at <= self.moment) {
                let (_, input) = self.answers.remove(0);
                self.tell(input);
            }
        }
        panic!("the balancer does not settle");
    }

    /// Each hour brings a consensus, and a new revision from each backend that is not among `dead`.
    pub fn run_hours(&mut self, hours: u64, dead: &[usize]) {
        for _ in 0..hours {
            self.run(3600);
            let now = self.true_time();
            self.backends
                .iter_mut()
                .enumerate()
                .filter(|(index, _)| !dead.contains(index))
                .for_each(|(_, b)| b.renew(now));
            self.vote();
        }
    }

    /// Runs until the next fetch has been answered.
    pub fn run_to_fetch_of(&mut self, index: usize) -> f64 {
        let (seen, address) = (self.fetches.len(), self.backends[index].address());
        for _ in 0..1000 {
            self.run(1);
            if let Some((at, ..)) = self.fetches[seen..].iter().find(|fetch| fetch.1 == address) {
                return at + LATENCY.as_secs_f64();
            }
        }
        panic!("backend {index} is not fetched");
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Report(notice) => self.notices.push(notice),
            Action::Fetch { address, hsdir } => {
                self.fetches.push((self.seconds(), address, hsdir));
                let index = self.backends.iter().position(|backend| backend.address() == address).unwrap();
                let (backend, period) = (&self.backends[index], self.view.current_ring().slot.period);
                let result = match self.backend_faults.get(&index).or(self.hsdir_faults.get(&hsdir)) {
                    Some(Fault::Silent) => return,
                    Some(Fault::Refuses) => Err(FetchFailure::NotFound),
                    Some(Fault::UnknownToTor) => Err(FetchFailure::Refused),
                    Some(Fault::Serves(text)) => Ok(text.clone()),
                    None => Ok(self
                        .texts
                        .entry((address, period.number, backend.revision))
                        .or_insert_with(|| backend.descriptor(period))
                        .clone()),
                };
                self.answer(Input::Fetched { address: *address.as_bytes(), hsdir, blinded: None, result });
            }
            Action::Upload(upload) => {
                self.deliver(&upload);
                self.uploads.push((self.seconds(), upload));
            }
        }
    }

    fn deliver(&mut self, upload: &Upload) {
        let tag = *upload.tag.as_bytes();
        if upload.hsdirs.iter().any(|hsdir| self.hsdir_faults.get(hsdir) == Some(&Fault::UnknownToTor)) {
            return self.answer(Input::UploadRefused { tag, failure: UploadFailure::UnknownRelay });
        }
        for &hsdir in &upload.hsdirs {
            let result = match self.hsdir_faults.get(&hsdir) {
                Some(Fault::Silent) => continue,
                Some(Fault::Refuses) => Err(UploadFailure::Rejected),
                _ => self.stores.offer(hsdir, &upload.text).then_some(()).ok_or(UploadFailure::Rejected),
            };
            self.answer(Input::Uploaded { tag, hsdir, result });
        }
    }

    fn answer(&mut self, input: Input) {
        self.answers.push((self.moment + LATENCY, input));
    }

    pub fn frontend(&self) -> OnionAddress {
        self.settings.services[0].key.address()
    }

    /// The frontend's key and responsible HSDirs on the first or second ring.
    pub fn responsible(&self, ring: usize) -> (BlindedId, Vec<RelayId>) {
        let blinded = self.frontend().blind(self.view.rings[ring].slot.period);
        (blinded, self.view.rings[ring].store_set(&blinded))
    }

    pub fn fetch_set(&self, address: OnionAddress) -> Vec<RelayId> {
        self.view.current_ring().fetch_set(&address.blind(self.view.current_ring().slot.period))
    }

    /// What a client gets from the first of its HSDirs that has anything.
    pub fn listing(&self) -> Option<Listing> {
        let reader = DescriptorReader::new(&self.frontend(), self.view.current_ring().slot.period);
        let text = self
            .fetch_set(self.frontend())
            .into_iter()
            .find_map(|hsdir| self.stores.0.get(&(*reader.blinded(), hsdir)))?;
        Some(reader.verify(text, self.true_time()).unwrap().listing)
    }

    /// How many of each backend's present points a client finds.
    pub fn listed(&self) -> Vec<usize> {
        let listing = self.listing().unwrap_or_default();
        self.backends.iter().map(|backend| backend.points_in(&listing)).collect()
    }

    pub fn status(&self) -> ServiceSnapshot {
        self.balancer.snapshot(self.now()).services.remove(0)
    }

    pub fn confirmed(&self) -> Vec<usize> {
        self.status().periods.iter().map(|period| period.confirmed).collect()
    }

    /// When uploads for one key were made.
    pub fn upload_times(&self, blinded: &BlindedId) -> Vec<f64> {
        self.uploads
            .iter()
            .filter(|(_, upload)| synthetic::blinded_id(&upload.text) == *blinded)
            .map(|(at, _)| *at)
            .collect()
    }

    /// How many notices have `word` in their debug form.
    pub fn noticed(&self, word: &str) -> usize {
        self.notices.iter().filter(|notice| format!("{notice:?}").contains(word)).count()
    }
}

pub fn service(number: u64, backends: &[Backend]) -> ServiceSettings {
    ServiceSettings::new(
        synthetic::identity(1_000_000 + number),
        backends.iter().map(|backend| backend.address().into()).collect(),
    )
}
