//! The balancers that have joined this backend, and what each has reported.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::config::Standing;
use crate::guards::Guards;
use crate::time::Moment;

/// A balancer whose connection has ended may be about to make another, or may be restarting. It has not stopped
/// listing us for that.
const TIME_TO_COME_BACK: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Balancers {
    /// By their numbers.
    connections: BTreeMap<u64, Connection>,
    /// By the balancer, when a connection of it ended that had not released us.
    departed: BTreeMap<u64, Moment>,
    has_been_accepted: bool,
    /// What one of them has last said that it keeps for this backend.
    pub kept_guards: Option<Guards>,
}

struct Connection {
    balancer: u64,
    standing: Standing,
}

impl Balancers {
    pub fn report(&mut self, connection: u64, balancer: u64, standing: Standing) {
        self.connections.insert(connection, Connection { balancer, standing });
        self.departed.remove(&balancer);
        self.has_been_accepted |= standing == Standing::Accepted;
    }

    pub fn disconnected(&mut self, connection: u64, now: Moment) {
        self.departed.retain(|_, at| now < *at + TIME_TO_COME_BACK);
        if let Some(Connection { balancer, standing }) = self.connections.remove(&connection)
            && standing != Standing::Released
        {
            self.departed.insert(balancer, now);
        }
    }

    pub fn is_any_connected(&self) -> bool {
        !self.connections.is_empty()
    }

    /// It stays so, since a backend serves just as well while its balancers are away.
    pub fn has_been_accepted(&self) -> bool {
        self.has_been_accepted
    }

    pub fn have_all_released(&self, now: Moment) -> bool {
        let may_come_back = self.departed.values().any(|at| now < *at + TIME_TO_COME_BACK);
        !may_come_back
            && self.connections.values().all(|connection| connection.standing == Standing::Released)
    }
}
