//! The real balancer in simulated time, against modelled backends and HSDirs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::balancer::{
    Action, Balancer, Event, FetchFailure, Input, Probe, ProbeFailure, ServiceSnapshot, Upload, UploadFailure,
};
use onionbraid::config::{WantedService, WantedState};
use onionbraid::crypto::{BlindedId, ClientKey, OnionAddress, RelayId};
use onionbraid::descriptor::{Descriptor, DescriptorError, DescriptorReader, Listing};
use onionbraid::directory::NetworkView;
use onionbraid::time::{Moment, Now, UnixTime};
use rand::SeedableRng;

use crate::support::synthetic::{self, Backend, Relays, Stores};

/// 2026-01-01 03:00:00 UTC: nine hours before the period changes.
const START: u64 = 1_767_236_400;
const LATENCY: Duration = Duration::from_millis(200);

pub struct World {
    /// The daemons that run, by number. Inputs and reloads are for the first.
    pub balancers: BTreeMap<usize, Balancer>,
    pub settings: WantedState,
    pub relays: Relays,
    pub view: Arc<NetworkView>,
    pub backends: Vec<Backend>,
    pub stores: Stores,
    /// By backend index, or by HSDir; the first goes first.
    pub backend_faults: BTreeMap<usize, Fault>,
    pub hsdir_faults: BTreeMap<RelayId, Fault>,
    /// What probes find, by backend index.
    pub ailments: BTreeMap<usize, ProbeFailure>,
    /// Seconds by which the wall clock is off.
    pub skew: i64,
    pub fetches: Vec<(f64, OnionAddress, RelayId)>,
    /// Fetches of the frontend's own descriptor.
    pub looks: Vec<RelayId>,
    pub probes: Vec<(f64, Probe)>,
    pub uploads: Vec<(f64, Upload)>,
    pub notices: Vec<Event>,
    moment: Moment,
    /// In the order in which they arrive, each with the daemon that it is for.
    answers: Vec<(Moment, usize, Input)>,
    started: usize,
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
        let settings = WantedState::new(vec![Arc::unwrap_or_clone(service(0, &backends))]);
        let relays = Relays::new(200, now.wall);
        let mut world = Self {
            balancers: BTreeMap::new(),
            view: relays.view(),
            settings,
            relays,
            backends,
            stores: Stores::default(),
            backend_faults: BTreeMap::new(),
            hsdir_faults: BTreeMap::new(),
            ailments: BTreeMap::new(),
            skew: 0,
            looks: Vec::new(),
            probes: Vec::new(),
            started: 0,
            fetches: Vec::new(),
            uploads: Vec::new(),
            notices: Vec::new(),
            moment: now.moment,
            answers: Vec::new(),
            texts: BTreeMap::new(),
        };
        world.start(&world.settings.clone());
        world
    }

    /// Starts one more daemon, and returns its number.
    pub fn start(&mut self, settings: &WantedState) -> usize {
        self.started += 1;
        let mut balancer =
            Balancer::new(settings, self.now(), SeedableRng::seed_from_u64(self.started as u64));
        balancer.handle(Input::Network(self.view.clone()), self.now());
        self.balancers.insert(self.started, balancer);
        self.started
    }

    pub fn restart(&mut self) {
        self.balancers.clear();
        self.start(&self.settings.clone());
    }

    pub fn balancer(&mut self) -> &mut Balancer {
        self.balancers.values_mut().next().unwrap()
    }

    /// Published, and quiet for long enough to have its full allowance of uploads.
    pub fn steady(backends: u64) -> Self {
        let mut world = Self::new(backends);
        world.run(300);
        world.forget();
        world
    }

    pub fn forget(&mut self) {
        (self.fetches, self.looks, self.probes, self.uploads, self.notices) = Default::default();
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
        let now = self.now();
        self.balancer().handle(input, now);
    }

    /// A new consensus of `relays`, for this hour.
    pub fn vote(&mut self) {
        self.relays.valid_after = UnixTime(self.true_time().0 / 3600 * 3600);
        self.view = self.relays.view();
        let (view, now) = (self.view.clone(), self.now());
        self.balancers.values_mut().for_each(|balancer| balancer.handle(Input::Network(view.clone()), now));
    }

    pub fn disconnect(&mut self) {
        self.answers.clear();
        self.tell(Input::Disconnected);
    }

    pub fn reload(&mut self) {
        let (settings, now) = (self.settings.clone(), self.now());
        self.balancer().configure(&settings, now);
    }

    /// Changes the service's settings, and reloads.
    pub fn edit(&mut self, change: impl FnOnce(&mut WantedService)) {
        change(Arc::make_mut(&mut self.settings.services[0]));
        self.reload();
    }

    pub fn restart_backend(&mut self, index: usize) {
        let now = self.true_time();
        self.backends[index].restart(now);
    }

    pub fn run(&mut self, seconds: u64) {
        let end = self.moment + Duration::from_secs(seconds);
        for _ in 0..10_000_000 {
            let now = self.now();
            for daemon in Vec::from_iter(self.balancers.keys().copied()) {
                while let Some(action) = self.balancers.get_mut(&daemon).unwrap().poll(now) {
                    self.perform(daemon, action);
                }
            }
            let deadlines = self.balancers.values().filter_map(Balancer::deadline);
            let next = deadlines.chain(self.answers.first().map(|(at, ..)| *at)).min();
            let Some(next) = next.filter(|next| *next <= end) else {
                self.moment = end;
                return;
            };
            self.moment = self.moment.max(next);
            if self.answers.first().is_some_and(|(at, ..)| *at <= self.moment) {
                let ((_, daemon, input), now) = (self.answers.remove(0), self.now());
                if let Some(balancer) = self.balancers.get_mut(&daemon) {
                    balancer.handle(input, now);
                }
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

    /// Runs until `condition` holds, and returns how many seconds that took.
    #[track_caller]
    pub fn run_until(&mut self, limit: u64, condition: impl Fn(&Self) -> bool) -> u64 {
        let reached = (1..=limit).find(|_| {
            self.run(1);
            condition(self)
        });
        reached.unwrap_or_else(|| panic!("not within {limit} s"))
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

    fn perform(&mut self, daemon: usize, action: Action) {
        let (delay, inputs) = match action {
            Action::Report(notice) => return self.notices.push(notice),
            Action::Fetch { address, hsdir } => {
                let Some(result) = self.serve(address, hsdir) else { return };
                (LATENCY, vec![Input::Fetched { address: *address.as_bytes(), hsdir, blinded: None, result }])
            }
            Action::Upload(order) => {
                let upload = order.sign();
                let inputs = self.deliver(&upload);
                self.uploads.push((self.seconds(), upload));
                (LATENCY, inputs)
            }
            Action::Probe(probe) => {
                let ailment =
                    self.index_of(probe.id.backend).and_then(|index| self.ailments.get(&index)).cloned();
                let delay = if ailment == Some(ProbeFailure::Timeout) { probe.rule.timeout } else { LATENCY };
                let input = Input::Probed { id: probe.id, result: ailment.map_or(Ok(()), Err) };
                self.probes.push((self.seconds(), probe));
                (delay, vec![input])
            }
        };
        let at = self.moment + delay;
        let place = self.answers.partition_point(|(earlier, ..)| *earlier <= at);
        self.answers.splice(place..place, inputs.into_iter().map(|input| (at, daemon, input)));
    }

    fn index_of(&self, address: OnionAddress) -> Option<usize> {
        self.backends.iter().position(|backend| backend.address() == address)
    }

    fn serve(&mut self, address: OnionAddress, hsdir: RelayId) -> Option<Result<Vec<u8>, FetchFailure>> {
        let (index, period) = (self.index_of(address), self.view.current_ring().slot.period);
        match index {
            Some(_) => self.fetches.push((self.seconds(), address, hsdir)),
            None => self.looks.push(hsdir),
        }
        let fault = index.and_then(|index| self.backend_faults.get(&index)).or(self.hsdir_faults.get(&hsdir));
        Some(match (fault, index.map(|index| &self.backends[index])) {
            (Some(Fault::Silent), _) => return None,
            (Some(Fault::Refuses), _) => Err(FetchFailure::NotFound),
            (Some(Fault::UnknownToTor), _) => Err(FetchFailure::Refused),
            (Some(Fault::Serves(text)), _) => Ok(text.clone()),
            (None, Some(backend)) => {
                let text = self.texts.entry((address, period.number, backend.revision));
                Ok(text.or_insert_with(|| backend.descriptor(period)).clone())
            }
            (None, None) => self
                .stores
                .0
                .get(&(address.blind(period), hsdir))
                .map(|text| text.to_vec())
                .ok_or(FetchFailure::NotFound),
        })
    }

    fn deliver(&mut self, upload: &Upload) -> Vec<Input> {
        let (tag, text) = (*upload.tag.as_bytes(), upload.text[..].into());
        if upload.hsdirs.iter().any(|hsdir| self.hsdir_faults.get(hsdir) == Some(&Fault::UnknownToTor)) {
            return vec![Input::UploadRefused { tag, failure: UploadFailure::UnknownRelay }];
        }
        let answer = |&hsdir| {
            let result = match self.hsdir_faults.get(&hsdir) {
                Some(Fault::Silent) => return None,
                Some(Fault::Refuses) => Err(UploadFailure::Rejected),
                _ => self.stores.offer(hsdir, &text).then_some(()).ok_or(UploadFailure::Rejected),
            };
            Some(Input::Uploaded { tag, hsdir, result })
        };
        upload.hsdirs.iter().filter_map(answer).collect()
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

    /// What a client with `key` makes of each HSDir of its fetch walk that has anything.
    pub fn read(
        &self,
        key: Option<&Arc<ClientKey>>,
    ) -> impl Iterator<Item = Result<Descriptor, DescriptorError>> {
        let reader = DescriptorReader::new(&self.frontend(), self.view.current_ring().slot.period)
            .with_client_key(key.cloned());
        let held = self.fetch_set(self.frontend()).into_iter();
        held.filter_map(move |hsdir| {
            Some(reader.verify(self.stores.0.get(&(*reader.blinded(), hsdir))?, self.true_time()))
        })
    }

    /// What a client gets from the first of its HSDirs that has anything.
    pub fn listing(&self) -> Option<Listing> {
        self.read(None).next().map(|descriptor| descriptor.unwrap().listing)
    }

    /// Each backend's share of new visitors, worked out from what the HSDirs hold.
    pub fn shares(&self) -> Vec<f64> {
        let pages: Vec<_> = self.read(None).map(|descriptor| descriptor.unwrap().listing).collect();
        let on =
            |backend: &Backend, page: &Listing| backend.points_in(page) as f64 / page.points.len() as f64;
        self.backends
            .iter()
            .map(|backend| pages.iter().map(|page| on(backend, page)).sum::<f64>() / pages.len() as f64)
            .collect()
    }

    /// How many of each backend's present points a client finds.
    pub fn listed(&self) -> Vec<usize> {
        let listing = self.listing().unwrap_or_default();
        self.backends.iter().map(|backend| backend.points_in(&listing)).collect()
    }

    pub fn status(&self) -> ServiceSnapshot {
        self.balancers.values().next().unwrap().snapshot(self.now()).services.remove(0)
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

pub fn service(number: u64, backends: &[Backend]) -> Arc<WantedService> {
    Arc::new(WantedService::new(
        synthetic::key(1_000_000 + number),
        backends.iter().map(|backend| backend.address().into()).collect(),
    ))
}
