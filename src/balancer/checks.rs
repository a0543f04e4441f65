//! Health checks: when to probe each backend of each service, and what a run of results amounts to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::timers::Timers;
use super::{Action, BackendNotice, Backends, Context, Notice, Probe, ProbeFailure, ProbeId, Target};
use crate::config::{HealthCheck, Via, WantedBackend, WantedState};
use crate::crypto::OnionAddress;
use crate::time::Moment;

pub(super) struct Checks {
    all: BTreeMap<Member, Check>,
    due: Timers<Member>,
    /// The probes under way, each with the time at which it is given up.
    running: Timers<Member>,
    serial: u64,
}

/// A service and one of its backends.
type Member = (OnionAddress, OnionAddress);

struct Check {
    rule: Arc<HealthCheck>,
    backend: WantedBackend,
    health: Health,
    /// Passes or failures in a row.
    streak: u32,
    started: Moment,
    serial: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// It has failed `fall` times running, and not passed `rise` times running since. A new backend is trusted.
    pub is_failing: bool,
    /// That of the latest probe that said anything about the backend.
    pub last: Option<Result<(), ProbeFailure>>,
    /// The latest probe could not be made.
    pub is_blind: bool,
}

/// What the balancer has to do after a probe.
#[derive(Default)]
pub(super) struct Consequence {
    /// The backend may only have restarted, and have new points.
    pub refetch: bool,
    pub review: bool,
}

impl Checks {
    pub fn new() -> Self {
        Self { all: BTreeMap::new(), due: Timers::new(), running: Timers::new(), serial: 0 }
    }

    /// A backend whose check changes keeps its verdict until the new check says otherwise.
    pub fn configure(&mut self, settings: &WantedState, cx: &mut Context) {
        let mut old = std::mem::take(&mut self.all);
        for service in &settings.services {
            let Some(rule) = &service.health_check else { continue };
            for backend in service
                .backends
                .iter()
                .filter(|backend| rule.via == Via::Tor || backend.check_address.is_some())
            {
                let (member, rule, backend) =
                    ((service.key.address(), backend.address), rule.clone(), backend.clone());
                let check = match old.remove(&member) {
                    Some(check) => {
                        if check.rule != rule && self.due.get(&member).is_some() {
                            self.due.set(member, Some(cx.now.moment));
                        }
                        Check { rule, backend, ..check }
                    }
                    None => {
                        self.due.set(member, Some(cx.now.moment + rule.interval.mul_f64(cx.rng.random())));
                        Check {
                            rule,
                            backend,
                            health: Health::default(),
                            streak: 0,
                            started: cx.now.moment,
                            serial: 0,
                        }
                    }
                };
                self.all.insert(member, check);
            }
        }
        for member in old.into_keys() {
            self.due.set(member, None);
            self.running.set(member, None);
        }
    }

    pub fn health(&self, service: OnionAddress, backend: OnionAddress) -> Option<&Health> {
        self.all.get(&(service, backend)).map(|check| &check.health)
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.due
            .earliest()
            .filter(|_| self.running.len() < MAX_PROBES)
            .into_iter()
            .chain(self.running.earliest())
            .min()
    }

    /// What open probes report from now on may be our tor's fault, so they are made again.
    pub fn forget_probes(&mut self, now: Moment) {
        while let Some(member) = self.running.pop_due(Moment(Duration::MAX)) {
            self.due.set(member, Some(now));
        }
    }

    /// Starts one probe, or gives one up. Returns false if there is nothing to do.
    pub fn step(&mut self, backends: &Backends, cx: &mut Context) -> bool {
        let now = cx.now.moment;
        if let Some(lost) = self.running.pop_due(now) {
            self.due.set(lost, Some(now));
            return true;
        }
        let member = if self.running.len() < MAX_PROBES { self.due.pop_due(now) } else { None };
        let Some((member, check)) = member.and_then(|member| Some((member, self.all.get_mut(&member)?)))
        else {
            return false;
        };
        let (rule, backend) = (&check.rule, &check.backend);
        let target = match (rule.via, &backend.check_address) {
            (Via::Direct, Some(address)) => Target::Direct(address.clone()),
            _ if backends.get(&backend.address).is_some_and(|known| known.held.is_some()) => {
                Target::Onion(backend.address, backend.client_key.clone())
            }
            // It is not listed anyway, and tor would ask every HSDir each time.
            _ => {
                self.due.set(member, Some(now + rule.interval));
                return true;
            }
        };
        self.serial += 1;
        (check.started, check.serial) = (now, self.serial);
        self.running.set(member, Some(now + rule.timeout + GRACE));
        let id = ProbeId { service: member.0, backend: member.1, serial: self.serial };
        cx.actions.push_back(Action::Probe(Probe { id, target, rule: rule.clone() }));
        true
    }

    pub fn settle(&mut self, id: ProbeId, result: Result<(), ProbeFailure>, cx: &mut Context) -> Consequence {
        let member = (id.service, id.backend);
        let open = self
            .all
            .get_mut(&member)
            .filter(|check| check.serial == id.serial && self.running.get(&member).is_some());
        let Some(check) = open else { return Consequence::default() };
        self.running.set(member, None);
        self.due.set(member, Some(check.started + check.rule.interval));
        let mut notices =
            vec![BackendNotice::Probe { result: result.clone(), took: cx.now.moment.since(check.started) }];
        let consequence = check.count(result, &mut notices);
        notices.into_iter().for_each(|notice| cx.report(Notice::Backend(check.backend.named(), notice)));
        consequence
    }
}

impl Check {
    fn count(&mut self, result: Result<(), ProbeFailure>, notices: &mut Vec<BackendNotice>) -> Consequence {
        let health = &mut self.health;
        health.is_blind = result == Err(ProbeFailure::NotMade);
        if health.is_blind {
            return Consequence::default();
        }
        let continues =
            health.last.replace(result.clone()).is_some_and(|last| last.is_ok() == result.is_ok());
        self.streak = if continues { self.streak.saturating_add(1) } else { 1 };
        let (refetch, needed) = match result {
            Ok(()) => (health.is_failing && self.streak == 1, self.rule.rise),
            Err(_) => (self.streak <= self.rule.fall, self.rule.fall),
        };
        let review = health.is_failing != result.is_err() && self.streak >= needed;
        if review {
            health.is_failing = result.is_err();
            notices.push(result.map_or_else(BackendNotice::Unhealthy, |()| BackendNotice::Healthy));
        }
        Consequence { refetch, review }
    }
}

/// Enough for 120 backends that are all silent.
const MAX_PROBES: usize = 128;
/// Whoever makes a probe keeps its deadline. This is for a result that gets lost.
const GRACE: Duration = Duration::from_secs(5);
