//! The balancer as its caller sees it. It passes each input to the part that it concerns, and gives each part its
//! turn.

mod results;
mod services;
mod wanted;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;

use crate::balancer::backend::Backend;
use crate::balancer::backends::Backends;
use crate::balancer::backlog::Backlogs;
use crate::balancer::context::Context;
use crate::balancer::event::Event;
use crate::balancer::failure::{FetchFailure, UploadFailure};
use crate::balancer::health::HealthChecks;
use crate::balancer::newcomers::Newcomers;
use crate::balancer::ob_config::{Answer, ObConfigChecks, subjects_of};
use crate::balancer::pace::Refresh;
use crate::balancer::protocol::{Action, Input};
use crate::balancer::requests::{FetchPurpose, Queue, Requests, Turn};
use crate::balancer::service::Service;
use crate::balancer::snapshot;
use crate::balancer::snapshot::{LoadSnapshot, Snapshot, TorStatus};
use crate::balancer::timers::Timers;
use crate::config::{Generation, WantedState};
use crate::crypto::OnionAddress;
use crate::directory::NetworkView;
use crate::time::{Moment, Now};

const STEPS_PER_POLL: usize = 8;
/// After so long without tor, what is known of the backends is no older than it often is between two lookups.
const SHORT_OUTAGE: Duration = Duration::from_mins(1);
/// How often to see whether a wall clock that was far from the consensus has been put right.
const CLOCK_RECHECK: Duration = Duration::from_secs(10);

/// A state machine without IO. Its caller repeats these steps:
///
/// 1. Pass on whatever has happened: a new wanted state to [`configure`](Self::configure), and what tor or a probe
///    has reported to [`handle`](Self::handle). Neither gives anything back.
/// 2. Call [`poll`](Self::poll) and perform the action that it gives, until it gives `None`.
/// 3. Wait for something else to happen, but no longer than until [`deadline`](Self::deadline).
///
/// A call of `poll` does only a little work, so that the caller can attend to other things. If it gives `None` with
/// work left, the deadline has already passed.
///
/// Nothing is fetched or uploaded before the first [`Input::Network`], nor between an [`Input::Disconnected`] and
/// the next. An action may go unanswered, and answers may come late, twice or in any order. The monotonic clock in
/// `now` must never go back. [`snapshot`](Self::snapshot) changes nothing and may be called at any time.
pub struct Balancer {
    generation: Generation,
    services: BTreeMap<OnionAddress, Box<Service>>,
    /// The services as the wanted state orders them.
    order: Vec<OnionAddress>,
    /// When each service is to be woken.
    service_timers: Timers<OnionAddress>,
    backends: Backends,
    checks: HealthChecks,
    ob_config: ObConfigChecks,
    newcomers: Newcomers,
    network: Option<Arc<NetworkView>>,
    tor: TorStatus,
    /// When tor last became ready, or stopped being so.
    tor_changed: Now,
    backlogs: Backlogs,
    cx: Context,
}

impl Balancer {
    /// Signing keys come from `rng`, so outside tests it must be seeded by the operating system.
    pub fn new(wanted: &WantedState, now: Now, rng: StdRng) -> Self {
        let refresh = Refresh { configured: wanted.refresh_interval, backends: 0 };
        let mut balancer = Self {
            generation: wanted.generation,
            services: BTreeMap::new(),
            order: Vec::new(),
            service_timers: Timers::default(),
            backends: Backends::default(),
            checks: HealthChecks::default(),
            ob_config: ObConfigChecks::default(),
            newcomers: Newcomers::default(),
            network: None,
            tor: TorStatus::Disconnected,
            tor_changed: now,
            backlogs: Backlogs::default(),
            cx: Context {
                now,
                rng,
                refresh,
                services: 0,
                requests: Requests::default(),
                actions: VecDeque::new(),
            },
        };
        balancer.configure(wanted, now);
        balancer
    }

    /// Each open probe takes a file descriptor, and the process has so many for them.
    pub fn limit_open_probes(&mut self, most: usize) {
        self.checks.limit_connections(most);
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        self.cx.now = now;
        match input {
            Input::Network(network) => self.set_network(network),
            Input::Disconnected => self.suspend(TorStatus::Disconnected),
            Input::Fetched { address, hsdir, blinded, result } => {
                if let Some(service) = self.ob_config.using_cache_of(&address) {
                    self.update_ob_config(service, Some(Answer::CacheChanged));
                }
                let failure = result.as_ref().err();
                let fetches = self.cx.requests.close_fetches(&address, hsdir, blinded, failure, now.moment);
                for fetch in &fetches {
                    self.fetch_ended(fetch, result.as_deref());
                }
                let was_looked_for = fetches.iter().any(|open| open.request.purpose == FetchPurpose::Backend);
                if !was_looked_for && let Ok(text) = &result {
                    self.overhear(&address, text);
                }
            }
            Input::Uploaded { tag, hsdir, result } => {
                for upload in self.cx.requests.close_uploads(&tag, Some(hsdir), result, now.moment) {
                    self.upload_ended(&upload, result);
                }
            }
            Input::UploadRefused { tag, failure } => {
                for upload in self.cx.requests.close_uploads(&tag, None, Err(failure), now.moment) {
                    self.upload_ended(&upload, Err(failure));
                }
            }
            Input::ClientKeyAdded { address, client, result } => {
                self.update_ob_config(address, Some(Answer::ClientKeyAdded { client, result }));
            }
            Input::Visited { id, result } => {
                self.cx.requests.end_circuit(id.login);
                self.update_ob_config(id.service, Some(Answer::Visited { id, result: &result }));
            }
            Input::Probed { id, result } => self.probe_ended(id, result),
        }
    }

    pub fn poll(&mut self, now: Now) -> Option<Action> {
        self.cx.now = now;
        self.check_consensus();
        for _ in 0..STEPS_PER_POLL {
            if !self.cx.actions.is_empty() || !self.step() {
                break;
            }
        }
        if self.cx.actions.is_empty() && self.tor == TorStatus::Ready {
            self.backlogs.update(self.probe_delay(now.moment), &mut self.cx);
        }
        let action = self.cx.actions.pop_front();
        if let Some(Action::Fetch { .. }) = action {
            self.checks.fetch_sent(now.moment);
        }
        action
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self.tor {
            TorStatus::Disconnected => None,
            TorStatus::Outdated => Some(self.cx.now.moment + CLOCK_RECHECK),
            TorStatus::Ready => {
                let deadlines = [
                    self.cx.requests.deadline(),
                    self.checks.deadline(&self.cx.requests),
                    self.ob_config.deadline(),
                    self.service_timers.earliest(),
                ];
                deadlines.into_iter().flatten().min()
            }
        }
    }

    pub fn snapshot(&self, now: Now) -> Snapshot {
        let usable_network = self.network.as_ref().filter(|network| network.is_usable_at(now.wall));
        let current_period = usable_network.map(|network| network.current_ring().slot.period.number);
        let mut services = Vec::with_capacity(self.order.len());
        for service in self.order.iter().filter_map(|address| self.services.get(address)) {
            services.push(snapshot::of_service(
                service,
                &self.tables_for(service),
                self.tor,
                current_period,
                now,
            ));
        }
        let first_unconfirmed =
            self.services.values().filter_map(|service| service.rollout.unconfirmed_since()).min();
        Snapshot {
            taken: now.wall,
            tor: self.tor,
            consensus_valid_after: self.network.as_ref().map(|network| network.valid_after),
            generation: self.generation,
            confirmed_generation: match first_unconfirmed {
                Some(Generation(number)) => Generation(number.saturating_sub(1)),
                None => self.generation,
            },
            services,
            load: self.load(now.moment),
        }
    }

    fn load(&self, now: Moment) -> LoadSnapshot {
        let requests = &self.cx.requests;
        LoadSnapshot {
            queues: requests.queues(now),
            open_requests: requests.open_count(),
            window: requests.window_size(),
            probe_delay: self.probe_delay(now),
            backlogs: self.backlogs.holding.clone(),
        }
    }

    fn probe_delay(&self, now: Moment) -> Duration {
        let first_due = self.checks.first_due().filter(|_| self.tor == TorStatus::Ready);
        first_due.map(|due| now.since(due.max(self.tor_changed.moment))).unwrap_or_default()
    }

    /// Does one thing that is due, and returns whether there was any.
    fn step(&mut self) -> bool {
        let (TorStatus::Ready, Some(network)) = (self.tor, self.network.clone()) else { return false };
        let now = self.cx.now.moment;
        // Overdue requests come first, so that uploads which time out together are retried in one command.
        if let Some(upload) = self.cx.requests.close_overdue_upload(now) {
            self.upload_ended(&upload, Err(UploadFailure::Unanswered));
        } else if let Some(fetch) = self.cx.requests.close_overdue_fetch(now) {
            self.fetch_ended(&fetch, Err(&FetchFailure::Unanswered));
        } else if let Some(service) = self.ob_config.pop_overdue(now) {
            self.update_ob_config(service, Some(Answer::Overdue));
        } else if let Some(turn) = self.cx.requests.next_turn(now) {
            self.give_turn(turn, &network);
        } else if let Some(outcome) = self.checks.step(&self.backends, &mut self.cx) {
            self.follow_check(outcome);
        } else {
            let Some(address) = self.service_timers.pop_due(now) else { return false };
            self.wake_service(address, &network);
        }
        true
    }

    fn give_turn(&mut self, Turn { queue, priority, requester }: Turn, network: &Arc<NetworkView>) {
        match queue {
            Queue::Lookups => {
                let ring = network.current_ring();
                self.backends.update(requester, &mut self.cx, |backend, cx| backend.send_request(ring, cx));
            }
            // It has yet to see a change, which may alter what it should send. Then it takes its place again.
            Queue::Publishing if self.service_timers.is_due(&requester, self.cx.now.moment) => {
                self.service_timers.set(requester, None);
                self.wake_service(requester, network);
            }
            Queue::Publishing => {
                self.update_service(requester, |service, _, cx| service.send_request(priority, cx))
            }
            Queue::ObConfig => {
                let Some(service) = self.services.get(&requester) else { return };
                let subjects = subjects_of(service, &self.backends, &self.checks);
                let ring = network.current_ring();
                let consequences = self.ob_config.start_attempt(requester, &subjects, ring, &mut self.cx);
                self.follow_ob_config(requester, consequences);
            }
        }
    }

    fn set_network(&mut self, network: Arc<NetworkView>) {
        let now = self.cx.now.moment;
        let period_of = |view: &NetworkView| view.current_ring().slot.period;
        // Backends keep other points for each period, and only the current period's can be fetched.
        if self.network.as_ref().is_some_and(|old| period_of(old) != period_of(&network)) {
            self.backends.update_all(&mut self.cx, Backend::start_over);
        }
        self.ob_config.end_attempts(Some(period_of(&network)), &mut self.cx);
        self.network = Some(network);
        if self.tor == TorStatus::Disconnected {
            self.resume();
        }
        for &address in self.services.keys() {
            self.service_timers.set(address, Some(now));
        }
        // The hourly consensus is often enough for this.
        self.backends.forget_expired(now);
        self.checks.forget_expired(now);
        self.ob_config.forget_expired(now);
    }

    fn check_consensus(&mut self) {
        let Some(network) = &self.network else { return };
        let now = self.cx.now.wall;
        let is_usable = network.is_usable_at(now);
        if self.tor == TorStatus::Ready && !is_usable {
            let NetworkView { valid_after, valid_until, .. } = **network;
            self.cx.report(Event::ConsensusUnusable { valid_after, valid_until, now });
            self.suspend(TorStatus::Outdated);
        } else if self.tor == TorStatus::Outdated && is_usable {
            self.cx.report(Event::ConsensusUsable);
            self.resume();
        }
    }

    /// Drops all open requests, and leaves them due for when tor is ready again. Until then nothing counts as waiting.
    fn suspend(&mut self, tor: TorStatus) {
        let now = self.cx.now.moment;
        if self.tor == TorStatus::Ready {
            self.tor_changed = self.cx.now;
        }
        self.tor = tor;
        self.ob_config.end_attempts(None, &mut self.cx);
        self.cx.actions.retain(|action| matches!(action, Action::Report(_)));
        self.cx.requests.suspend();
        self.backlogs = Backlogs::default();
        self.checks.repeat_open_probes(now);
        self.backends.update_all(&mut self.cx, Backend::repeat_open_lookup);
        for (&address, service) in &mut self.services {
            service.forget_open_requests(now);
            self.service_timers.set(address, Some(now));
        }
    }

    fn resume(&mut self) {
        let now = self.cx.now;
        // A replica may have published newer points meanwhile, and ours must not take their place.
        if now.since(self.tor_changed) > SHORT_OUTAGE {
            self.backends.update_all(&mut self.cx, Backend::look_up_anew);
            for service in self.services.values_mut() {
                service.await_backends();
            }
        }
        self.tor = TorStatus::Ready;
        self.tor_changed = now;
        self.cx.requests.resume(now.moment);
    }
}
