//! Asks given HSDirs for given descriptors, once each, and keeps every answer. `check --live` shows the result.

use std::collections::BTreeMap;

use super::failure::FetchFailure;
use super::protocol::{Action, Input};
use super::requests::{Demand, Fetch, FetchPurpose, Priority, Queue, Requests};
use crate::crypto::{OnionAddress, RelayId};
use crate::descriptor::{Descriptor, DescriptorReader};
use crate::time::{Moment, Now};

/// What each HSDir that was asked about one address had to say.
pub type SurveyAnswers = BTreeMap<RelayId, Result<Descriptor, FetchFailure>>;

/// It is driven as a `Balancer` is, and has finished when it has no deadline.
#[derive(Default)]
pub struct Survey {
    requests: Requests,
    subjects: BTreeMap<OnionAddress, Subject>,
}

struct Subject {
    reader: DescriptorReader,
    unasked: Vec<RelayId>,
    answers: SurveyAnswers,
}

impl Survey {
    pub fn add(&mut self, address: OnionAddress, reader: DescriptorReader, hsdirs: Vec<RelayId>, now: Now) {
        self.subjects.insert(address, Subject { reader, unasked: hsdirs, answers: SurveyAnswers::new() });
        self.requests.schedule(Queue::Lookups, address, Demand::of(Priority::Routine, Some(now.moment)));
    }

    pub fn poll(&mut self, now: Now) -> Option<Action> {
        // They are on record as unanswered from the start.
        while self.requests.close_overdue_fetch(now.moment).is_some() {}
        loop {
            let address = self.requests.next_turn(now.moment)?.requester;
            let subject = self.subjects.get_mut(&address)?;
            let Some(hsdir) = subject.unasked.pop() else { continue };
            subject.answers.insert(hsdir, Err(FetchFailure::Unanswered));
            let fetch =
                Fetch { purpose: FetchPurpose::Survey, address, blinded: *subject.reader.blinded(), hsdir };
            self.requests.open_fetch(fetch, now.moment);
            self.requests.schedule(Queue::Lookups, address, Demand::of(Priority::Routine, Some(now.moment)));
            return Some(Action::Fetch { address, hsdir });
        }
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        let Input::Fetched { address, hsdir, blinded, result } = input else { return };
        let mut closed =
            self.requests.close_fetches(&address, hsdir, blinded, result.as_ref().err(), now.moment);
        let Some(fetch) = closed.pop() else { return };
        let Some(subject) = self.subjects.get_mut(&fetch.request.address) else { return };
        let verified =
            result.and_then(|text| subject.reader.verify(&text, now.wall).map_err(FetchFailure::Invalid));
        subject.answers.insert(hsdir, verified);
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.requests.deadline()
    }

    pub fn take_answers(&mut self, address: OnionAddress) -> SurveyAnswers {
        self.subjects.remove(&address).map(|subject| subject.answers).unwrap_or_default()
    }
}
