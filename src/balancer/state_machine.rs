//! The balancer as its caller sees it. It passes each input to the part that it concerns, and gives each part its
//! turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;

use super::backend::{Backend, LookupOutcome};
use super::backends::{Backends, ServiceChange};
use super::context::Context;
use super::event::Event;
use super::failure::{FetchFailure, ProbeFailure, UploadFailure};
use super::health::{HealthChecks, ProbeOutcome};
use super::ob_config::{Answer, Consequences, ObConfigChecks};
use super::pace::{Refresh, Urgency};
use super::protocol::{Action, Input, ProbeId, UploadPurpose};
use super::requests::{Fetch, FetchPurpose, Open, Queue, Requests, Turn, UploadToHsDir};
use super::selection::ServiceBackends;
use super::service::Service;
use super::snapshot::{Snapshot, TorStatus};
use super::timers::Timers;
use super::{ob_config_subjects, service_snapshot};
use crate::config::{Generation, WantedState};
use crate::crypto::OnionAddress;
use crate::directory::NetworkView;
use crate::time::{Moment, Now};

const STEPS_PER_POLL: usize = 8;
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
    network: Option<Arc<NetworkView>>,
    tor: TorStatus,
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
            network: None,
            tor: TorStatus::Disconnected,
            cx: Context { now, rng, refresh, requests: Requests::default(), actions: VecDeque::new() },
        };
        balancer.configure(wanted, now);
        balancer
    }

    /// Applies the difference from the wanted state in force, and keeps all that is known of what stays.
    pub fn configure(&mut self, wanted: &WantedState, now: Now) {
        self.cx.now = now;
        self.generation = wanted.generation;
        let changes = self.changes_to(wanted);
        self.order = wanted.services.iter().map(|service| service.key.address()).collect();
        self.backends.apply(&changes, &mut self.cx);
        for change in changes {
            self.checks.apply(&change, &mut self.cx);
            self.ob_config.apply(&change, &mut self.cx);
            self.apply_to_service(change);
        }

        let has_shorter_interval = wanted.refresh_interval < self.cx.refresh.configured;
        self.cx.refresh = Refresh { configured: wanted.refresh_interval, backends: self.backends.len() };
        if has_shorter_interval {
            self.backends.update_all(&mut self.cx, Backend::start_over);
        }
    }

    fn changes_to(&self, wanted: &WantedState) -> Vec<ServiceChange> {
        let mut changes = Vec::new();
        let mut displaced = BTreeSet::from_iter(self.order.iter().skip(wanted.services.len()).copied());
        for (position, new) in wanted.services.iter().enumerate() {
            let address = new.key.address();
            let old = self.services.get(&address).map(|service| &service.wanted);
            let was_here = self.order.get(position).copied();
            if was_here != Some(address) {
                displaced.extend(was_here);
            } else if old.is_some_and(|old| Arc::ptr_eq(old, new)) {
                continue;
            }
            changes.push(ServiceChange { address, old: old.cloned(), new: Some(new.clone()), position });
        }
        // A service that has lost its place and found no other is gone.
        for change in &changes {
            displaced.remove(&change.address);
        }
        for address in displaced {
            let old = self.services.get(&address).map(|service| service.wanted.clone());
            changes.push(ServiceChange { address, old, new: None, position: 0 });
        }
        changes
    }

    fn apply_to_service(&mut self, change: ServiceChange) {
        let address = change.address;
        let now = self.cx.now.moment;
        let Some(wanted) = change.new else {
            self.services.remove(&address);
            self.service_timers.set(address, None);
            self.cx.requests.schedule(Queue::Publishing, address, None);
            return;
        };
        match self.services.get_mut(&address) {
            Some(service) => service.reconfigure(wanted, self.generation, now),
            None => {
                let service = Service::new(wanted, self.generation, &mut self.cx);
                self.services.insert(address, Box::new(service));
            }
        }
        self.service_timers.set(address, Some(now));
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
                for fetch in self.cx.requests.close_fetches(&address, hsdir, blinded) {
                    self.fetch_ended(&fetch, result.as_deref());
                }
            }
            Input::Uploaded { tag, hsdir, result } => {
                for upload in self.cx.requests.close_uploads(&tag, Some(hsdir)) {
                    self.upload_ended(&upload, result);
                }
            }
            Input::UploadRefused { tag, failure } => {
                for upload in self.cx.requests.close_uploads(&tag, None) {
                    self.upload_ended(&upload, Err(failure));
                }
            }
            Input::ClientKeyAdded { address, client, result } => {
                self.update_ob_config(address, Some(Answer::ClientKeyAdded { client, result }));
            }
            Input::Visited { id, result } => {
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
                    self.checks.deadline(),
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
            let backends = ServiceBackends {
                service: &service.wanted,
                backends: &self.backends,
                checks: &self.checks,
                ob_config: &self.ob_config,
            };
            services.push(service_snapshot::take(service, backends, current_period, now));
        }
        let first_unconfirmed =
            self.services.values().filter_map(|service| service.unconfirmed_since()).min();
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
        }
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

    fn give_turn(&mut self, Turn { queue, requester }: Turn, network: &Arc<NetworkView>) {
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
            Queue::Publishing => self.update_service(requester, |service, _, cx| service.send_request(cx)),
            Queue::ObConfig => {
                let Some(service) = self.services.get(&requester) else { return };
                let subjects = ob_config_subjects::of(service, &self.backends, &self.checks);
                let ring = network.current_ring();
                let consequences = self.ob_config.start_attempt(requester, &subjects, ring, &mut self.cx);
                self.follow_ob_config(requester, consequences);
            }
        }
    }

    fn wake_service(&mut self, address: OnionAddress, network: &Arc<NetworkView>) {
        self.update_service(address, |service, backends, cx| service.wake(backends, network, cx));
        self.update_ob_config(address, None);
    }

    /// Lets a service's `ob_config` checks see its backends as they are now, and passes on an answer if there is one.
    fn update_ob_config(&mut self, address: OnionAddress, answer: Option<Answer<'_>>) {
        let Some(service) = self.services.get(&address).filter(|_| self.ob_config.covers(address)) else {
            return;
        };
        let subjects = ob_config_subjects::of(service, &self.backends, &self.checks);
        let consequences = self.ob_config.update(address, &subjects, answer, &mut self.cx);
        self.follow_ob_config(address, consequences);
    }

    fn follow_ob_config(&mut self, address: OnionAddress, consequences: Consequences) {
        let now = self.cx.now.moment;
        if let Some(backend) = consequences.needs_lookup {
            self.backends.update(backend, &mut self.cx, |backend, _| backend.look_up_soon(now));
        }
        if consequences.has_new_state {
            self.update_service(address, |service, _, _| service.reselect_soon(Urgency::Urgent, now));
            self.service_timers.set(address, Some(now));
        }
    }

    fn fetch_ended(&mut self, open: &Open<Fetch>, answer: Result<&[u8], &FetchFailure>) {
        let fetch = &open.request;
        if !answer.is_err_and(FetchFailure::is_silence) {
            self.checks.fetch_answered(open.sent, self.cx.now.moment);
        }
        match fetch.purpose {
            FetchPurpose::Backend => {
                let ended = |backend: &mut Backend, cx: &mut Context| backend.fetch_ended(open, answer, cx);
                if let Some(Some(outcome)) = self.backends.update(fetch.address, &mut self.cx, ended) {
                    self.lookup_ended(fetch.address, outcome);
                }
            }
            FetchPurpose::AfterRejection => self.update_service(fetch.address, |service, _, cx| {
                service.fetch_after_rejection_ended(fetch, answer.ok(), cx.now);
            }),
            FetchPurpose::Audit => self.update_service(fetch.address, |service, backends, cx| {
                service.audit_ended(backends, fetch, answer, cx);
            }),
            FetchPurpose::ObConfig => {
                self.update_ob_config(fetch.address, Some(Answer::Fetched(answer.map(|_| ()))));
            }
            // A survey has a table of its own.
            FetchPurpose::Survey => {}
        }
    }

    fn lookup_ended(&mut self, backend: OnionAddress, outcome: LookupOutcome) {
        let now = self.cx.now.moment;
        for address in self.backends.services_of(backend) {
            if let LookupOutcome::Changed(urgency) = outcome
                && let Some(service) = self.services.get_mut(&address)
            {
                service.reselect_soon(urgency, now);
            }
            self.checks.backend_looked_up(address, backend, now);
            // It may have been waiting for this backend, changed or not.
            self.service_timers.set(address, Some(now));
        }
    }

    fn upload_ended(&mut self, upload: &Open<UploadToHsDir>, result: Result<(), UploadFailure>) {
        let address = upload.request.attempt.service;
        match upload.request.purpose {
            UploadPurpose::Publication => {
                self.update_service(address, |service, _, cx| service.upload_ended(upload, result, cx));
            }
            UploadPurpose::ObConfig => {
                self.update_ob_config(
                    address,
                    Some(Answer::Uploaded { tag: upload.request.attempt.tag, result }),
                );
            }
        }
    }

    fn probe_ended(&mut self, probe: ProbeId, result: Result<(), ProbeFailure>) {
        let outcome = self.checks.attempt_ended(probe, result, &mut self.cx);
        self.follow_check(outcome);
    }

    fn follow_check(&mut self, outcome: ProbeOutcome) {
        let now = self.cx.now.moment;
        if let Some(backend) = outcome.backend_to_look_up {
            self.backends.update(backend, &mut self.cx, |backend, _| backend.look_up_soon(now));
        }
        if let Some(address) = outcome.service_to_reselect {
            self.update_service(address, |service, _, _| service.reselect_soon(Urgency::Urgent, now));
        }
        if let Some(address) = outcome.service_to_wake {
            self.service_timers.set(address, Some(now));
        }
    }

    /// Changes a service, and then sets its timer and tells the request table when it wants its next turn.
    fn update_service(
        &mut self,
        address: OnionAddress,
        change: impl FnOnce(&mut Service, ServiceBackends<'_>, &mut Context),
    ) {
        let Some(service) = self.services.get_mut(&address) else { return };
        let wanted = service.wanted.clone();
        let backends = ServiceBackends {
            service: &wanted,
            backends: &self.backends,
            checks: &self.checks,
            ob_config: &self.ob_config,
        };
        change(service, backends, &mut self.cx);
        // A timer that is due stays so, since it may stand for a change that the service has yet to see.
        if !self.service_timers.is_due(&address, self.cx.now.moment) {
            self.service_timers.set(address, service.next_wake_at());
        }
        self.cx.requests.schedule(Queue::Publishing, address, service.next_request_at());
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
            self.tor = TorStatus::Ready;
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
            self.tor = TorStatus::Ready;
        }
    }

    /// Drops all open requests and leaves everything due, for when tor is ready again.
    fn suspend(&mut self, tor: TorStatus) {
        let now = self.cx.now.moment;
        self.tor = tor;
        self.ob_config.end_attempts(None, &mut self.cx);
        self.cx.actions.retain(|action| matches!(action, Action::Report(_)));
        self.cx.requests.cancel_open_requests();
        self.checks.repeat_open_probes(now);
        self.backends.update_all(&mut self.cx, |backend, cx| {
            backend.start_over(cx);
            backend.is_looked_up = false;
        });
        for (&address, service) in &mut self.services {
            service.suspend(now);
            self.service_timers.set(address, Some(now));
        }
    }
}
