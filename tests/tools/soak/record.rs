//! What happened in a soak. Times are in seconds from its start.

use std::ops::Range;

#[derive(Default)]
pub struct Record {
    pub clients: Vec<Client>,
    pub faults: Vec<Fault>,
    /// Anonymous memory in MiB, since the daemon last started. The kernel may drop pages of code at any time, which
    /// would hide a leak in the resident size.
    pub heap: Vec<f64>,
}

/// A new tor, which asks for both services at the same moment.
pub struct Client {
    pub balanced: Visit,
    pub plain: Visit,
}

pub struct Visit {
    /// That of its first request.
    pub span: Range<f64>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Served,
    /// The first request failed, and so did the visit.
    ServedOnReload,
    Failed,
}

pub struct Fault {
    pub victim: Victim,
    /// From the kill to the restart.
    pub span: Range<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    TwoBackends,
    /// Any relay but an authority. It may be an HSDir, a guard, an introduction point or a rendezvous point.
    Relay,
    DaemonsTor,
    Daemon,
    OneBackend,
}

/// What else was going on when a visit failed. It is no proof of the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Circumstance {
    /// The request broke as a backend was killed, and a reload was served.
    CutOff,
    /// A relay was down for some of the request.
    RelayDown,
    Neither,
}

impl Visit {
    pub fn is_served(&self) -> bool {
        self.outcome == Outcome::Served
    }

    pub fn seconds(&self) -> f64 {
        self.span.end - self.span.start
    }
}

impl Victim {
    pub fn is_backend(self) -> bool {
        matches!(self, Self::OneBackend | Self::TwoBackends)
    }
}

impl Record {
    pub fn down_at(&self, time: f64) -> Option<Victim> {
        self.faults.iter().find(|fault| fault.span.contains(&time)).map(|fault| fault.victim)
    }

    /// `None` if the client was served.
    pub fn balanced_failure(&self, client: &Client) -> Option<Circumstance> {
        if self.was_cut_off(&client.balanced) {
            return Some(Circumstance::CutOff);
        }
        self.failure(&client.balanced)
    }

    /// The plain service's tor is never killed, so none of its visits is cut off.
    pub fn plain_failure(&self, client: &Client) -> Option<Circumstance> {
        self.failure(&client.plain)
    }

    fn failure(&self, visit: &Visit) -> Option<Circumstance> {
        if visit.is_served() {
            return None;
        }
        let overlaps = |fault: &Fault| fault.span.start < visit.span.end && visit.span.start < fault.span.end;
        if self.faults.iter().any(|fault| fault.victim == Victim::Relay && overlaps(fault)) {
            return Some(Circumstance::RelayDown);
        }
        Some(Circumstance::Neither)
    }

    fn was_cut_off(&self, visit: &Visit) -> bool {
        let broke_at = |kill: f64| visit.span.contains(&kill) && visit.span.end < kill + BREAKS_WITHIN;
        visit.outcome == Outcome::ServedOnReload
            && self.faults.iter().any(|fault| fault.victim.is_backend() && broke_at(fault.span.start))
    }

    /// In MiB.
    pub fn heap_growth(&self) -> Option<f64> {
        match self.heap[..] {
            [first, .., last] => Some(last - first),
            _ => None,
        }
    }
}

/// The seconds that it may take for a client to hear that the other end of its circuit has died.
const BREAKS_WITHIN: f64 = 2.0;
