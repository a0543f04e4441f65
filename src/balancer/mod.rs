//! Every decision: what to fetch, whom to list, when and where to upload, what to retry.
//!
//! A descriptor is uploaded when gathering ends, when the selection of points changes, for a new period, to a
//! newly responsible HSDir, before it expires, and again to each HSDir that did not confirm. Never otherwise.

mod backend;
mod notice;
mod pace;
mod protocol;
mod publication;
mod select;
mod service;
mod snapshot;
mod timers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub use notice::{BackendNotice, Notice, Reason, ServiceNotice};
pub use protocol::{Action, FetchFailure, Input, Upload, UploadFailure};
use rand::rngs::StdRng;
pub use snapshot::{BackendSnapshot, BackendState, HeldSnapshot, PeriodSnapshot, ServiceSnapshot, Snapshot};

use self::backend::{Backend, Step};
use self::pace::{Cause, Refresh};
use self::publication::Flight;
use self::service::Service;
use self::timers::Timers;
use crate::config::Settings;
use crate::crypto::{OnionAddress, RelayId};
use crate::directory::NetworkView;
use crate::time::{Moment, Now};

/// A state machine without IO. After [`configure`](Self::configure) or [`handle`](Self::handle), and when
/// [`deadline`](Self::deadline) comes, call [`poll`](Self::poll) until it gives `None`.
pub struct Balancer {
    services: BTreeMap<OnionAddress, Box<Service>>,
    /// The services as the settings order them.
    order: Vec<OnionAddress>,
    backends: Backends,
    refresh: Refresh,
    network: Option<Arc<NetworkView>>,
    link: Link,
    timers: Timers<Timer>,
    fetch_queue: VecDeque<OnionAddress>,
    fetches_in_flight: usize,
    upload_queue: VecDeque<OnionAddress>,
    uploads_in_flight: usize,
    /// By tag.
    flights: BTreeMap<OnionAddress, Flight>,
    cx: Context,
}

/// Whether there is a tor to work through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Down,
    /// tor is there, but its consensus is too far from the wall clock to use.
    Outdated,
    Up,
}

type Backends = BTreeMap<OnionAddress, Box<Backend>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Backend(OnionAddress),
    Service(OnionAddress),
    Flight(OnionAddress),
}

/// What every step needs: the time, randomness, and somewhere to put its results.
struct Context {
    now: Now,
    rng: StdRng,
    actions: VecDeque<Action>,
}

impl Context {
    fn report(&mut self, notice: Notice) {
        self.actions.push_back(Action::Report(notice));
    }
}

impl Balancer {
    /// Signing keys come from `rng`, so outside tests it must be seeded by the operating system.
    pub fn new(settings: &Settings, now: Now, rng: StdRng) -> Self {
        let mut balancer = Self {
            services: BTreeMap::new(),
            order: Vec::new(),
            backends: BTreeMap::new(),
            refresh: Refresh { configured: settings.refresh_interval, backends: 0 },
            network: None,
            link: Link::Down,
            timers: Timers::new(),
            fetch_queue: VecDeque::new(),
            fetches_in_flight: 0,
            upload_queue: VecDeque::new(),
            uploads_in_flight: 0,
            flights: BTreeMap::new(),
            cx: Context { now, rng, actions: VecDeque::new() },
        };
        balancer.configure(settings, now);
        balancer
    }

    /// Applies the difference from the settings in force, and keeps all that is known of what stays.
    pub fn configure(&mut self, settings: &Settings, now: Now) {
        self.cx.now = now;
        self.backends.values_mut().for_each(|backend| backend.services.clear());
        self.order = settings.services.iter().map(|service| service.key.address()).collect();
        for (wanted, &address) in settings.services.iter().zip(&self.order) {
            for named in &wanted.backends {
                let backend = self.backends.entry(named.address).or_insert_with(|| {
                    self.timers.set(Timer::Backend(named.address), Some(now.moment));
                    Box::new(Backend::new(named.clone(), now.moment))
                });
                if backend.services.is_empty() {
                    backend.named = named.clone();
                }
                backend.services.push(address);
            }
            match self.services.get_mut(&address) {
                Some(service) => service.reconfigure(wanted.clone(), now.moment),
                None => {
                    let service =
                        self.services.entry(address).or_insert(Box::new(Service::new(wanted.clone())));
                    self.network.iter().for_each(|network| service.follow(network, &mut self.cx));
                }
            }
            self.timers.set(Timer::Service(address), Some(now.moment));
        }

        // Timers and queue entries of what is gone find nothing when their turn comes.
        let wanted = BTreeSet::from_iter(&self.order);
        self.services.retain(|address, _| wanted.contains(address));
        self.backends.retain(|_, backend| !backend.services.is_empty());
        self.fetches_in_flight = self.backends.values().map(|backend| backend.requests_in_flight()).sum();
        let shorter = settings.refresh_interval < self.refresh.configured;
        self.refresh = Refresh { configured: settings.refresh_interval, backends: self.backends.len() };
        if shorter {
            self.refetch_all();
        }
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        self.cx.now = now;
        match input {
            Input::Network(network) => self.set_network(network),
            Input::Disconnected => self.suspend(Link::Down),
            Input::Fetched { address, hsdir, blinded, result } => {
                let refresh = self.refresh;
                self.step_backend(&address, |backend, cx| {
                    backend.answer(hsdir, blinded, result, refresh, cx)
                });
            }
            Input::Uploaded { tag, hsdir, result } => self.settle(&tag, Some(hsdir), result),
            Input::UploadRefused { tag, failure } => self.settle(&tag, None, Err(failure)),
        }
    }

    /// The next thing to do. Each call signs at most one descriptor, so the caller can attend to other work.
    pub fn poll(&mut self, now: Now) -> Option<Action> {
        self.cx.now = now;
        self.check_consensus();
        while self.cx.actions.is_empty() && self.link == Link::Up {
            let network = self.network.clone()?;
            if self.fetches_in_flight < MAX_FETCHES
                && let Some(address) = self.fetch_queue.pop_front()
            {
                self.step_backend(address.as_bytes(), |backend, cx| {
                    backend.ask(cx);
                    Step::Nothing
                });
            } else if self.uploads_in_flight < MAX_UPLOADS
                && let Some(address) = self.upload_queue.pop_front()
            {
                self.start_upload(address, &network);
            } else {
                match self.timers.pop_due(now.moment)? {
                    Timer::Backend(address) => {
                        let refresh = self.refresh;
                        self.step_backend(address.as_bytes(), |backend, cx| {
                            backend.wake(network.current_ring(), refresh, cx)
                        });
                    }
                    Timer::Service(address) => self.wake_service(address, &network),
                    Timer::Flight(tag) => self.settle(tag.as_bytes(), None, Err(UploadFailure::Unanswered)),
                }
            }
        }
        self.cx.actions.pop_front()
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self.link {
            Link::Down => None,
            // The wall clock may be put right at any time.
            Link::Outdated => Some(self.cx.now.moment + CLOCK_RECHECK),
            Link::Up => self.timers.earliest(),
        }
    }

    fn set_network(&mut self, network: Arc<NetworkView>) {
        let (now, old) = (self.cx.now.moment, self.network.replace(network.clone()));
        if self.link == Link::Down {
            self.link = Link::Up;
        }
        for (&address, service) in &mut self.services {
            service.follow(&network, &mut self.cx);
            if old.as_ref().is_some_and(|old| old.params != network.params) {
                service.review(Cause::Backend, now);
            }
            self.timers.set(Timer::Service(address), Some(now));
        }
        // Backends keep other points for each period, and only the current period's can be fetched.
        if old.is_some_and(|old| old.current_ring().slot.period != network.current_ring().slot.period) {
            self.refetch_all();
        }
    }

    fn check_consensus(&mut self) {
        let Some(network) = &self.network else { return };
        match (self.link, network.is_usable_at(self.cx.now.wall)) {
            (Link::Up, false) => {
                let (valid_after, valid_until) = (network.valid_after, network.valid_until);
                self.cx.report(Notice::ConsensusUnusable { valid_after, valid_until, now: self.cx.now.wall });
                self.suspend(Link::Outdated);
            }
            (Link::Outdated, true) => {
                self.cx.report(Notice::ConsensusUsable);
                self.link = Link::Up;
            }
            _ => {}
        }
    }

    /// Drops all requests and leaves everything due, for when the link is up again.
    fn suspend(&mut self, link: Link) {
        self.link = link;
        self.cx.actions.retain(|action| matches!(action, Action::Report(_)));
        self.flights.clear();
        self.uploads_in_flight = 0;
        self.upload_queue.clear();
        self.refetch_all();
        self.backends.values_mut().for_each(|backend| backend.settled = false);
        for (&address, service) in &mut self.services {
            service.suspend(self.cx.now.moment);
            self.timers.set(Timer::Service(address), Some(self.cx.now.moment));
        }
    }

    fn refetch_all(&mut self) {
        self.fetch_queue.clear();
        self.fetches_in_flight = 0;
        for (&address, backend) in &mut self.backends {
            backend.refetch(self.cx.now.moment);
            self.timers.set(Timer::Backend(address), backend.deadline());
        }
    }

    /// Runs one step of a backend, and keeps the timers, the queue and its services in line with the result.
    fn step_backend(&mut self, key: &[u8; 32], step: impl FnOnce(&mut Backend, &mut Context) -> Step) {
        let Some(backend) = self.backends.get_mut(key) else { return };
        let (address, now) = (backend.named.address, self.cx.now.moment);
        self.fetches_in_flight -= backend.requests_in_flight();
        let step = step(backend, &mut self.cx);
        self.fetches_in_flight += backend.requests_in_flight();
        self.timers.set(Timer::Backend(address), backend.deadline());
        match step {
            Step::Nothing => {}
            Step::WantsToAsk => self.fetch_queue.push_back(address),
            Step::Ended(change) => {
                for address in &backend.services {
                    if let Some((service, cause)) = self.services.get_mut(address).zip(change) {
                        service.review(cause, now);
                    }
                    self.timers.set(Timer::Service(*address), Some(now));
                }
            }
        }
    }

    fn wake_service(&mut self, address: OnionAddress, network: &NetworkView) {
        let Some(service) = self.services.get_mut(&address) else { return };
        if service.wake(&self.backends, network, &mut self.cx) {
            self.upload_queue.push_back(address);
        }
        self.timers.set(Timer::Service(address), service.deadline());
    }

    fn start_upload(&mut self, address: OnionAddress, network: &NetworkView) {
        let service = self.services.get_mut(&address);
        let Some((upload, flight)) = service.and_then(|service| service.upload(network, &mut self.cx)) else {
            return;
        };
        self.upload_queue.push_front(address);
        self.timers.set(Timer::Flight(upload.tag), Some(flight.sent.moment + UPLOAD_TIMEOUT));
        self.uploads_in_flight += flight.waiting.len();
        self.flights.insert(upload.tag, flight);
        self.cx.actions.push_back(Action::Upload(upload));
    }

    /// Ends one HSDir's part of a flight, or with `None` that of all which have not answered.
    fn settle(&mut self, tag: &[u8; 32], hsdir: Option<RelayId>, result: Result<(), UploadFailure>) {
        let Some(flight) = self.flights.get_mut(tag) else { return };
        let ended: Vec<_> =
            flight.waiting.extract_if(.., |waiting| hsdir.is_none_or(|hsdir| hsdir == *waiting)).collect();
        self.uploads_in_flight -= ended.len();
        if let Some(service) = self.services.get_mut(&flight.service) {
            ended.into_iter().for_each(|hsdir| service.settle(flight, hsdir, result, &mut self.cx));
            self.timers.set(Timer::Service(flight.service), service.deadline());
        }
        if flight.waiting.is_empty() {
            self.timers.set(Timer::Flight(flight.tag), None);
            self.flights.remove(tag);
        }
    }
}

/// tor builds 32 circuits at a time, and each request needs its own.
const MAX_FETCHES: usize = 32;
/// Counted per HSDir, so that a silent one holds a single place.
const MAX_UPLOADS: usize = 128;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(45);
const CLOCK_RECHECK: Duration = Duration::from_secs(10);
