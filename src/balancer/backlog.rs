//! Whether work waits for so long that the operator should hear of it.

use std::time::Duration;

use super::context::Context;
use super::event::{Backlog, Event};
use super::requests::Priority;

const LONGEST_NORMAL_PROBE_DELAY: Duration = Duration::from_mins(1);
/// A backlog ends only well below where it begins, so that it is not reported again and again.
const END_OF_BACKLOG: f64 = 0.25;

#[derive(Default)]
pub(super) struct Backlogs {
    pub holding: Vec<Backlog>,
}

impl Backlogs {
    /// Reports each that has begun or ended.
    pub fn update(&mut self, probe_delay: Duration, cx: &mut Context) {
        let waits = cx.requests.waits(cx.now.moment);
        let lateness = waits.map(|(priority, wait)| wait.div_duration_f64(longest_normal_wait(priority)));
        let of_requests = lateness.fold(0.0, f64::max);
        self.follow(Backlog::Requests, of_requests, cx);
        self.follow(Backlog::Probes, probe_delay.div_duration_f64(LONGEST_NORMAL_PROBE_DELAY), cx);
    }

    /// `lateness` is the longest wait as a multiple of what is normal.
    fn follow(&mut self, backlog: Backlog, lateness: f64, cx: &mut Context) {
        let holds = self.holding.contains(&backlog);
        if !holds && lateness > 1.0 {
            self.holding.push(backlog);
            cx.report(Event::BacklogBegan(backlog));
        } else if holds && lateness < END_OF_BACKLOG {
            self.holding.retain(|other| *other != backlog);
            cx.report(Event::BacklogEnded(backlog));
        }
    }
}

fn longest_normal_wait(priority: Priority) -> Duration {
    match priority {
        Priority::Failover | Priority::Unpublished | Priority::Change => Duration::from_mins(1),
        Priority::Spare | Priority::Routine => Duration::from_mins(15),
    }
}
