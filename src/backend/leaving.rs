//! The steps between SIGTERM and the end of tor, in the order that costs no visit.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::balancers::Balancers;
use super::facts::Facts;
use crate::clock::Clock;
use crate::control::CircuitId;

/// The time for requests to end, unless the balancers have been quick and left more.
pub const TIME_TO_FINISH: Duration = Duration::from_secs(5);
/// An introduction that had passed its point before that was closed may take this long to get here.
const INTRODUCTIONS_UNDER_WAY: Duration = Duration::from_secs(1);
/// Each circuit's DESTROY cell is to have left a link before the next gets there, or that one would be held back.
const BETWEEN_CLOSINGS: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct LeaveTimes {
    /// For all the steps together. It is at least `grace` and [`TIME_TO_FINISH`].
    pub limit: Duration,
    pub grace: Duration,
}

pub(super) struct Leaving {
    pub facts: watch::Sender<Facts>,
    pub to_close: mpsc::UnboundedSender<CircuitId>,
    pub clock: Clock,
}

impl Leaving {
    /// For a backend that balancers join.
    pub async fn after_release(&self, balancers: watch::Receiver<Balancers>, times: LeaveTimes) {
        let end = Instant::now() + times.limit;
        self.facts.send_modify(|facts| facts.is_leaving = true);
        if !self.facts.borrow().tor.has_had_points() {
            return;
        }
        info!("leaving, which takes at most {:?}; a second signal stops this backend at once", times.limit);
        let patience = times.limit.saturating_sub(times.grace + TIME_TO_FINISH);
        let is_released = || balancers.borrow().have_all_released(self.clock.now().moment);
        match timeout(patience, until(is_released)).await {
            Ok(()) => info!("no connected balancer lists this backend; serving for {:?} more", times.grace),
            Err(_) => warn!(
                "a balancer has not reported in time that the HSDirs no longer list this backend, which is normal \
                 for the last backend; serving for {:?} more",
                times.grace
            ),
        }
        sleep(times.grace).await;
        self.finish_by(end).await;
    }

    /// For one that is only in a list.
    pub async fn unannounced(&self) {
        self.facts.send_modify(|facts| facts.is_leaving = true);
        if self.facts.borrow().tor.has_had_points() {
            self.finish_by(Instant::now() + TIME_TO_FINISH).await;
        }
    }

    async fn finish_by(&self, end: Instant) {
        info!("closing the introduction points");
        let points = self.facts.borrow().tor.introduction_circuits().clone();
        let requests_have_ended = async {
            for &circuit in &points {
                _ = self.to_close.send(circuit);
                sleep(BETWEEN_CLOSINGS).await;
            }
            info!("letting requests end");
            sleep(INTRODUCTIONS_UNDER_WAY).await;
            until(|| self.facts.borrow().tor.is_quiet(self.clock.now().moment)).await;
        };
        tokio::select! {
            never = self.close_points_other_than(points.clone()) => match never {},
            outcome = timeout_at(end, requests_have_ended) => if outcome.is_err() {
                warn!("the time is up, so connections that are still in use are cut");
            },
        }
    }

    /// A returning visitor is refused at once by a closed point, and goes on to another backend's. tor tries to
    /// open each again, and has no way to be told not to.
    async fn close_points_other_than(&self, mut closed: BTreeSet<CircuitId>) -> Infallible {
        let mut facts = self.facts.subscribe();
        loop {
            for &circuit in facts.borrow_and_update().tor.introduction_circuits() {
                if closed.insert(circuit) {
                    _ = self.to_close.send(circuit);
                }
            }
            _ = facts.changed().await;
        }
    }
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(POLL).await;
    }
}
