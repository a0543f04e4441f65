//! What visitors lose while a request waits.

use crate::time::Moment;

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Visitors are being sent to introduction points that are dead, or that may be.
    Failover,
    /// Visitors may find no descriptor.
    Unpublished,
    /// Visitors get a page, but perhaps not from the backends that the operator wants.
    Change,
    /// Few visitors ask there: it is a spare HSDir, one of the other time period, or one that keeps failing.
    Spare,
    /// Nobody loses anything for a long time.
    Routine,
}

impl Priority {
    pub const ALL: [Self; 5] = [Self::Failover, Self::Unpublished, Self::Change, Self::Spare, Self::Routine];
}

/// For each priority, from when one requester wants a turn.
#[derive(Clone, Copy, Default)]
pub struct Demand([Option<Moment>; Priority::ALL.len()]);

impl Demand {
    pub const NONE: Self = Self([None; Priority::ALL.len()]);

    pub fn of(priority: Priority, from: Option<Moment>) -> Self {
        let mut demand = Self::NONE;
        demand.add(priority, from);
        demand
    }

    pub fn add(&mut self, priority: Priority, from: Option<Moment>) {
        let wanted = &mut self.0[priority as usize];
        *wanted = wanted.iter().copied().chain(from).min();
    }

    pub fn at(&self, priority: Priority) -> Option<Moment> {
        self.0[priority as usize]
    }
}
