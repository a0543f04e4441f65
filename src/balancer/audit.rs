//! Now and then, a look at what one HSDir serves for a frontend.
//!
//! An HSDir forgets everything when it restarts, and a replica may overwrite our descriptor with an outdated one
//! just before it dies. Neither would be noticed until the next renewal, up to two hours later.

use std::time::Duration;

use rand::RngExt;

use super::Context;
use super::publication::LOOK_TIMEOUT;
use crate::crypto::RelayId;
use crate::time::Moment;

pub(super) struct Audit {
    state: State,
    /// Counts through the HSDirs that clients ask.
    turn: usize,
    /// The last look found another's descriptor wanting, but that publisher may know of a change that we had yet
    /// to fetch.
    in_doubt: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Until(Moment),
    Queued,
    Asked(RelayId, Moment),
}

pub(super) enum Finding {
    Nothing,
    /// The HSDir did not say, so the next is asked soon.
    Silence,
    Lost,
    /// Another publisher's, and no fit substitute for ours.
    Wanting,
}

impl Audit {
    pub fn new(cx: &mut Context) -> Self {
        Self { state: Self::pause(cx), turn: cx.rng.random_range(0..6), in_doubt: false }
    }

    fn pause(cx: &mut Context) -> State {
        State::Until(cx.now.moment + INTERVAL.mul_f64(cx.rng.random_range(0.5..1.5)))
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self.state {
            State::Until(at) | State::Asked(_, at) => Some(at),
            State::Queued => None,
        }
    }

    pub fn wake(&mut self, cx: &mut Context) {
        match self.state {
            State::Until(at) if at <= cx.now.moment => self.state = State::Queued,
            State::Asked(_, until) if until <= cx.now.moment => _ = self.conclude(Finding::Silence, cx),
            _ => {}
        }
    }

    pub fn is_queued(&self) -> bool {
        self.state == State::Queued
    }

    pub fn asked(&self) -> Option<RelayId> {
        match self.state {
            State::Asked(hsdir, _) => Some(hsdir),
            _ => None,
        }
    }

    pub fn ask(&mut self, hsdirs: &[RelayId], cx: &mut Context) -> Option<RelayId> {
        self.state = match self.turn.checked_rem(hsdirs.len()) {
            Some(index) => State::Asked(hsdirs[index], cx.now.moment + LOOK_TIMEOUT),
            None => Self::pause(cx),
        };
        self.asked()
    }

    /// Returns whether to publish again.
    pub fn conclude(&mut self, finding: Finding, cx: &mut Context) -> bool {
        if matches!(finding, Finding::Wanting) && !std::mem::replace(&mut self.in_doubt, true) {
            self.state = State::Until(cx.now.moment + (2 * cx.refresh.interval()).max(SHORTEST_DOUBT));
            return false;
        }
        self.turn += 1;
        (self.state, self.in_doubt) = match finding {
            Finding::Silence => (State::Until(cx.now.moment + AFTER_SILENCE), self.in_doubt),
            _ => (Self::pause(cx), false),
        };
        matches!(finding, Finding::Lost | Finding::Wanting)
    }
}

const AFTER_SILENCE: Duration = Duration::from_mins(1);
const INTERVAL: Duration = Duration::from_mins(10);
const SHORTEST_DOUBT: Duration = Duration::from_secs(30);
