//! The balancer's state as plain data, from which status, metrics and readiness are all drawn.

use std::sync::Arc;
use std::time::Duration;

use super::condition::ServiceCondition;
use super::event::Backlog;
use super::failure::FetchFailure;
use super::health::Health;
use super::ob_config::ObConfigState;
use super::outstanding::Outstanding;
use super::plan::Allotment;
use super::reachability::Reachability;
use super::requests::{Priority, QueueSnapshot};
use super::status::{BackendState, BackendStatus};
use crate::config::{AdminState, Generation, JoinState, Named, Overridden};
use crate::time::UnixTime;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub taken: UnixTime,
    pub tor: TorStatus,
    pub consensus_valid_after: Option<UnixTime>,
    /// That of the wanted state in force.
    pub generation: Generation,
    /// The latest whose changes, and all before them, every HSDir that clients ask has confirmed.
    pub confirmed_generation: Generation,
    /// In the order of the wanted state.
    pub services: Vec<ServiceSnapshot>,
    pub load: LoadSnapshot,
}

/// How well tor and the checks keep up.
#[derive(Clone, Debug)]
pub struct LoadSnapshot {
    pub queues: [QueueSnapshot; Priority::ALL.len()],
    /// The fetches and uploads that await an answer.
    pub open_requests: usize,
    /// How many circuits tor is given to build at once.
    pub window: usize,
    /// How long the most overdue probe has been waiting to start.
    pub probe_delay: Duration,
    pub backlogs: Vec<Backlog>,
}

/// Whether there is a tor to work through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TorStatus {
    /// It is not connected, or has not bootstrapped.
    Disconnected,
    /// It is there, but its consensus is too far from the wall clock to use.
    Outdated,
    Ready,
}

#[derive(Clone, Debug)]
pub struct ServiceSnapshot {
    pub frontend: Named,
    /// Clients can find a current descriptor.
    pub ready: bool,
    /// Whether a new visitor can get a page.
    pub reachability: Reachability,
    /// The first and the second descriptor, once the consensus is known.
    pub periods: Vec<PeriodSnapshot>,
    /// The number of the period that clients ask for.
    pub current_period: Option<u64>,
    pub last_confirmed: Option<UnixTime>,
    pub backends: Vec<BackendSnapshot>,
    /// How many different descriptors the HSDirs of one period get.
    pub descriptors: usize,
    /// How many clients may read them, if not everyone.
    pub clients: Option<usize>,
    pub delegation_runs_out: Option<UnixTime>,
    pub is_withdrawn: bool,
    pub outstanding: Outstanding,
    /// Those that hold now. A cause comes before its effects.
    pub conditions: Vec<ServiceCondition>,
}

impl ServiceSnapshot {
    pub fn backends_in(&self, state: BackendState) -> usize {
        self.backends.iter().filter(|backend| backend.status.state() == state).count()
    }
}

#[derive(Clone, Debug)]
pub struct PeriodSnapshot {
    pub period: u64,
    pub hsdirs: usize,
    /// The HSDirs that hold what we list now.
    pub confirmed: usize,
    /// An HSDir that clients ask holds an unexpired descriptor of ours.
    pub findable: bool,
    pub last_attempt: Option<UnixTime>,
}

#[derive(Clone, Debug)]
pub struct BackendSnapshot {
    pub named: Named,
    pub status: BackendStatus,
    /// Why the last lookup of its descriptor failed, if it did.
    pub failure: Option<FetchFailure>,
    pub descriptor: Option<DescriptorSnapshot>,
    /// It keeps this while it is drained.
    pub weight: u32,
    pub overridden: Option<Arc<Overridden>>,
    /// `None` if it is not checked.
    pub health: Option<Health>,
    pub ob_config: ObConfigState,
    pub allotment: Allotment,
    /// `None` unless it has joined.
    pub join: Option<JoinState>,
    /// It serves both a public and a private service.
    pub is_barred: bool,
}

impl BackendSnapshot {
    /// Its weight, or zero while it is drained.
    pub fn effective_weight(&self) -> u32 {
        match self.status.admin {
            AdminState::Active => self.weight,
            AdminState::Drained => 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct DescriptorSnapshot {
    pub points: usize,
    /// Time since this revision was first seen.
    pub age: Duration,
    pub received: UnixTime,
    pub points_changed: UnixTime,
}
