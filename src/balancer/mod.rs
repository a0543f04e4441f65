//! Every decision: what to fetch, whom to list, when and where to upload, what to retry.
//!
//! A descriptor is uploaded when gathering ends, when the plan, the key file or the audience changes, for a new
//! period, to a newly responsible HSDir, before it expires, again to each HSDir that did not confirm, to bring
//! distinct pages level, and when an audit finds it lost or overwritten. Never otherwise.

mod audit;
mod backend;
mod checks;
mod choice;
mod delegation;
mod delivery;
mod notice;
mod pace;
mod plan;
mod protocol;
mod publication;
mod service;
mod snapshot;
mod timers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub use checks::Health;
pub use notice::{BackendNotice, Notice, Reason, ServiceNotice};
pub use plan::{Allotment, Remedy};
pub use protocol::{
    Action, FetchFailure, Input, Order, Probe, ProbeFailure, ProbeId, Target, Upload, UploadFailure,
};
use rand::rngs::StdRng;
pub use snapshot::{BackendSnapshot, BackendState, HeldSnapshot, PeriodSnapshot, ServiceSnapshot, Snapshot};

use self::backend::{Backend, Step};
use self::checks::Checks;
use self::choice::Fleet;
use self::pace::{Cause, Refresh};
use self::publication::{Flight, Request};
use self::service::Service;
use self::timers::Timers;
use crate::config::{WantedService, WantedState};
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
    checks: Checks,
    network: Option<Arc<NetworkView>>,
    link: Link,
    timers: Timers<Timer>,
    fetch_queue: VecDeque<OnionAddress>,
    fetches_in_flight: usize,
    /// The services that have uploads or looks waiting.
    upload_queue: VecDeque<OnionAddress>,
    uploads_in_flight: usize,
    looks_in_flight: usize,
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
    refresh: Refresh,
    actions: VecDeque<Action>,
}

impl Context {
    fn report(&mut self, notice: Notice) {
        self.actions.push_back(Action::Report(notice));
    }
}

impl Balancer {
    /// Signing keys come from `rng`, so outside tests it must be seeded by the operating system.
    pub fn new(settings: &WantedState, now: Now, rng: StdRng) -> Self {
        let mut balancer = Self {
            services: BTreeMap::new(),
            order: Vec::new(),
            backends: BTreeMap::new(),
            checks: Checks::new(),
            network: None,
            link: Link::Down,
            timers: Timers::new(),
            fetch_queue: VecDeque::new(),
            fetches_in_flight: 0,
            upload_queue: VecDeque::new(),
            uploads_in_flight: 0,
            looks_in_flight: 0,
            flights: BTreeMap::new(),
            cx: Context {
                now,
                rng,
                refresh: Refresh { configured: settings.refresh_interval, backends: 0 },
                actions: VecDeque::new(),
            },
        };
        balancer.configure(settings, now);
        balancer
    }

    /// Applies the difference from the settings in force, and keeps all that is known of what stays.
    pub fn configure(&mut self, settings: &WantedState, now: Now) {
        self.cx.now = now;
        self.backends.values_mut().for_each(|backend| backend.services.clear());
        self.order = settings.services.iter().map(|service| service.key.address()).collect();
        let mut client_keys = BTreeMap::new();
        for (wanted, &address) in settings.services.iter().zip(&self.order) {
            for listed in &wanted.backends {
                let backend = self
                    .backends
                    .entry(listed.address)
                    .or_insert_with(|| Box::new(Backend::new(listed.named(), now.moment)));
                if backend.services.is_empty() {
                    backend.named = listed.named();
                }
                backend.services.push(address);
                if let Some(key) = &listed.client_key {
                    client_keys.entry(listed.address).or_insert(key);
                }
            }
            let service =
                self.services.entry(address).and_modify(|service| service.reconfigure(wanted, now.moment));
            service.or_insert_with(|| Box::new(Service::new(WantedService::clone(wanted), &mut self.cx)));
            self.timers.set(Timer::Service(address), Some(now.moment));
        }

        // Timers and queue entries of what is gone find nothing when their turn comes.
        let wanted = BTreeSet::from_iter(&self.order);
        self.services.retain(|address, _| wanted.contains(address));
        self.backends.retain(|_, backend| !backend.services.is_empty());
        for (address, backend) in &mut self.backends {
            backend.set_client_key(client_keys.get(address).copied().cloned(), now.moment);
            self.timers.set(Timer::Backend(*address), backend.deadline());
        }
        self.checks.configure(settings, &mut self.cx);
        self.fetches_in_flight = self.backends.values().map(|backend| backend.requests_in_flight()).sum();
        self.looks_in_flight = self.services.values().map(|service| service.looks_in_flight()).sum();
        let shorter = settings.refresh_interval < self.cx.refresh.configured;
        self.cx.refresh = Refresh { configured: settings.refresh_interval, backends: self.backends.len() };
        if shorter {
            self.refetch_all();
        }
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        self.cx.now = now;
        match input {
            Input::Network(network) => self.set_network(network),
            Input::Disconnected => self.suspend(Link::Down),
            // One service's frontend may be another's backend.
            Input::Fetched { address, hsdir, blinded, result } => {
                self.step_service(&address, |service, fleet, cx| {
                    service.looked(fleet, hsdir, blinded, result.as_deref(), cx)
                });
                self.step_backend(&address, |backend, cx| backend.answer(hsdir, blinded, result, cx));
            }
            Input::Uploaded { tag, hsdir, result } => self.settle(&tag, Some(hsdir), result),
            Input::UploadRefused { tag, failure } => self.settle(&tag, None, Err(failure)),
            Input::Probed { id, result } => {
                let consequence = self.checks.settle(id, result, &mut self.cx);
                if consequence.refetch {
                    self.step_backend(id.backend.as_bytes(), |backend, _| {
                        backend.hurry(now.moment);
                        Step::Nothing
                    });
                }
                if consequence.review {
                    self.step_service(id.service.as_bytes(), |service, _, _| {
                        service.review(Cause::Operator, now.moment)
                    });
                }
            }
        }
    }

    /// The next thing to do. Each call takes only a few steps, so the caller can attend to other work; if more are
    /// due, [`deadline`](Self::deadline) has passed.
    pub fn poll(&mut self, now: Now) -> Option<Action> {
        self.cx.now = now;
        self.check_consensus();
        for _ in 0..STEPS_PER_POLL {
            if !self.cx.actions.is_empty() || self.step().is_none() {
                break;
            }
        }
        self.cx.actions.pop_front()
    }

    /// `None` if there is nothing to do.
    fn step(&mut self) -> Option<()> {
        let network = self.network.clone().filter(|_| self.link == Link::Up)?;
        if self.may_fetch() {
            let address = self.fetch_queue.pop_front()?;
            self.step_backend(address.as_bytes(), |backend, cx| {
                backend.ask(cx);
                Step::Nothing
            });
        } else if self.may_upload() {
            let address = self.upload_queue.pop_front()?;
            self.start_request(address);
        } else if !self.checks.step(&self.backends, &mut self.cx) {
            match self.timers.pop_due(self.cx.now.moment)? {
                Timer::Backend(address) => self
                    .step_backend(address.as_bytes(), |backend, cx| backend.wake(network.current_ring(), cx)),
                Timer::Service(address) => {
                    let has_queued = self.step_service(address.as_bytes(), |service, fleet, cx| {
                        service.wake(fleet, &network, cx);
                        service.has_queued()
                    });
                    self.upload_queue.extend((has_queued == Some(true)).then_some(address));
                }
                Timer::Flight(tag) => self.settle(tag.as_bytes(), None, Err(UploadFailure::Unanswered)),
            }
        }
        Some(())
    }

    fn may_fetch(&self) -> bool {
        self.fetches_in_flight < MAX_FETCHES && !self.fetch_queue.is_empty()
    }

    fn may_upload(&self) -> bool {
        self.uploads_in_flight + self.looks_in_flight < MAX_UPLOADS && !self.upload_queue.is_empty()
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self.link {
            Link::Down => None,
            // The wall clock may be put right at any time.
            Link::Outdated => Some(self.cx.now.moment + CLOCK_RECHECK),
            Link::Up if self.may_fetch() || self.may_upload() => Some(self.cx.now.moment),
            Link::Up => self.timers.earliest().into_iter().chain(self.checks.deadline()).min(),
        }
    }

    fn set_network(&mut self, network: Arc<NetworkView>) {
        let old = self.network.replace(network.clone());
        if self.link == Link::Down {
            self.link = Link::Up;
        }
        for &address in self.services.keys() {
            self.timers.set(Timer::Service(address), Some(self.cx.now.moment));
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
        (self.uploads_in_flight, self.looks_in_flight) = (0, 0);
        self.checks.forget_probes(self.cx.now.moment);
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

    /// Runs one step of a service, and keeps its timer and the count of requests in line with the result. The step
    /// never puts off a wake that is due, since that may be for news that the service has yet to look at.
    fn step_service<T>(
        &mut self,
        key: &[u8; 32],
        step: impl FnOnce(&mut Service, Fleet<'_>, &mut Context) -> T,
    ) -> Option<T> {
        let service = self.services.get_mut(key)?;
        self.looks_in_flight -= service.looks_in_flight();
        let result = step(service, Fleet { backends: &self.backends, checks: &self.checks }, &mut self.cx);
        self.looks_in_flight += service.looks_in_flight();
        let timer = Timer::Service(service.settings.key.address());
        let due = self.timers.get(&timer).filter(|at| *at <= self.cx.now.moment);
        self.timers.set(timer, due.or(service.deadline()));
        Some(result)
    }

    fn start_request(&mut self, address: OnionAddress) {
        let Some(request) =
            self.step_service(address.as_bytes(), |service, _, cx| service.request(cx)).flatten()
        else {
            return;
        };
        self.upload_queue.push_front(address);
        self.cx.actions.push_back(match request {
            Request::Look(hsdir) => Action::Fetch { address, hsdir },
            Request::Upload(order, flight) => {
                self.timers.set(Timer::Flight(flight.tag), Some(self.cx.now.moment + UPLOAD_TIMEOUT));
                self.uploads_in_flight += flight.waiting.len();
                self.flights.insert(flight.tag, *flight);
                Action::Upload(order)
            }
        });
    }

    /// Ends one HSDir's part of a flight, or with `None` that of all which have not answered.
    fn settle(&mut self, tag: &[u8; 32], hsdir: Option<RelayId>, result: Result<(), UploadFailure>) {
        let Some(mut flight) = self.flights.remove(tag) else { return };
        let ended: Vec<_> =
            flight.waiting.extract_if(.., |waiting| hsdir.is_none_or(|hsdir| hsdir == *waiting)).collect();
        self.uploads_in_flight -= ended.len();
        self.step_service(flight.service.as_bytes(), |service, _, cx| {
            ended.into_iter().for_each(|hsdir| service.settle(&flight, hsdir, result, cx));
        });
        match flight.waiting.is_empty() {
            true => self.timers.set(Timer::Flight(flight.tag), None),
            false => _ = self.flights.insert(flight.tag, flight),
        }
    }
}

const STEPS_PER_POLL: usize = 8;
/// tor builds 32 circuits at a time, and each request needs its own.
const MAX_FETCHES: usize = 32;
/// Counted per HSDir, so that a silent one holds a single place.
const MAX_UPLOADS: usize = 128;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(45);
const CLOCK_RECHECK: Duration = Duration::from_secs(10);
