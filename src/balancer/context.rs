//! What every step of the balancer needs: the time, randomness, and somewhere to put its results.

use std::collections::VecDeque;
use std::sync::Arc;

use rand::rngs::StdRng;

use super::event::Event;
use super::pace::Refresh;
use super::protocol::{Action, UnsignedUpload};
use super::requests::UploadAttempt;
use super::requests::{Fetch, Requests};
use crate::crypto::OnionAddress;
use crate::time::Now;

pub(super) struct Context {
    pub now: Now,
    pub rng: StdRng,
    pub refresh: Refresh,
    /// How many are wanted.
    pub services: usize,
    pub requests: Requests,
    /// Those that the caller has yet to take.
    pub actions: VecDeque<Action>,
}

impl Context {
    pub fn report(&mut self, event: Event) {
        self.actions.push_back(Action::Report(event));
    }

    /// Call this only on a turn that the table has given, or for work that such a turn has begun.
    pub fn fetch(&mut self, fetch: Fetch) {
        if self.requests.hold_back(fetch) {
            return;
        }
        self.requests.open_fetch(fetch, self.now.moment);
        self.actions.push_back(Action::Fetch { address: fetch.address, hsdir: fetch.hsdir });
    }

    /// Sends the audits of this frontend that the table has held back.
    pub fn release_audits(&mut self, frontend: OnionAddress) {
        for fetch in self.requests.release_audits(frontend) {
            self.fetch(fetch);
        }
    }

    /// Call this only on a turn that the table has given.
    pub fn upload(&mut self, attempt: UploadAttempt, upload: UnsignedUpload) {
        self.requests.open_upload(&Arc::new(attempt), upload.purpose, &upload.hsdirs, self.now.moment);
        self.actions.push_back(Action::Upload(upload));
    }
}
