//! One responsible HSDir of one publication: what it has confirmed, and what is to be sent to it next.

use std::sync::Arc;

use super::failure::UploadFailure;
use super::pace::ROUND_SPACING;
use super::requests::Priority;
use super::requests::SentDescriptor;
use crate::crypto::{OnionAddress, RelayId};
use crate::descriptor::LIFETIME;
use crate::time::{Moment, Now};

/// After so many in a row, it is more likely down than unlucky.
pub(super) const FAILURES_TO_WARN: u32 = 3;

pub(super) struct HsDir {
    pub id: RelayId,
    /// It is among those that clients fetch from (`hsdir_spread_fetch`), and does not only store a spare copy.
    pub is_asked_by_clients: bool,
    /// Its place among those, or the place of the one that it stands in for. It says which descriptor it gets.
    pub place: usize,
    /// What it has confirmed.
    pub stored: Option<Arc<SentDescriptor>>,
    /// It is known to reject this revision and any below.
    pub rejects_up_to: u64,
    pub state: UploadState,
    /// How much it matters that it gets this round's upload, if clients ask it.
    pub priority: Priority,
    /// Uploads in a row that it has not confirmed.
    pub failures: u32,
    /// How the last of those failed, if that was in this round, and since another HSDir last recovered.
    pub last_failure: Option<UploadFailure>,
    /// It gets an `HSPOST` command of its own, because tor refused one that named it among others.
    pub needs_own_command: bool,
    last_overwrite: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UploadState {
    /// It has confirmed this round's upload, or there is nothing to upload.
    Idle,
    UploadDue(Moment),
    Uploading {
        tag: OnionAddress,
    },
    /// It has rejected an upload, and what it holds instead will show why. If that fetch shows nothing, the upload
    /// is made again at `retry`.
    FetchDue {
        since: Moment,
        retry: Moment,
    },
    Fetching {
        retry: Moment,
    },
}

impl HsDir {
    pub fn new(id: RelayId, state: UploadState) -> Self {
        Self {
            id,
            is_asked_by_clients: false,
            place: 0,
            stored: None,
            rejects_up_to: 0,
            state,
            priority: Priority::Unpublished,
            failures: 0,
            last_failure: None,
            needs_own_command: false,
            last_overwrite: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.state == UploadState::Idle
    }

    /// One that rejects uploads is up, and goes on serving something else.
    pub fn seems_down(&self) -> bool {
        self.failures >= FAILURES_TO_WARN
            && self.last_failure.is_some_and(|failure| failure != UploadFailure::Rejected)
    }

    pub fn stored_revision(&self) -> Option<u64> {
        self.stored.as_ref().map(|stored| stored.revision)
    }

    /// What it has confirmed, unless that has outlived its lifetime.
    pub fn unexpired(&self, now: Now) -> Option<&SentDescriptor> {
        self.stored.as_deref().filter(|stored| now.since(stored.sent) < LIFETIME)
    }

    pub fn next_request_at(&self) -> Option<Moment> {
        match self.state {
            UploadState::UploadDue(due) | UploadState::FetchDue { since: due, .. } => Some(due),
            UploadState::Idle | UploadState::Uploading { .. } | UploadState::Fetching { .. } => None,
        }
    }

    /// `is_current` says whether its period is the one that clients with our consensus ask for.
    pub fn priority_in(&self, is_current: bool) -> Priority {
        let serves_most_visitors = is_current && self.is_asked_by_clients && self.failures < FAILURES_TO_WARN;
        if serves_most_visitors { self.priority } else { self.priority.max(Priority::Spare) }
    }

    pub fn is_due_for_upload(&self, now: Moment) -> bool {
        matches!(self.state, UploadState::UploadDue(due) if due <= now)
    }

    /// It has answered an upload of this revision, with a yes or a no. Either way it will not take that one again.
    pub fn note_answered(&mut self, revision: u64) {
        self.rejects_up_to = self.rejects_up_to.max(revision);
    }

    /// Confirmations can overtake each other, and the HSDir keeps the highest revision.
    pub fn note_confirmed(&mut self, descriptor: &Arc<SentDescriptor>) {
        if self.stored_revision().is_none_or(|stored| stored <= descriptor.revision) {
            self.stored = Some(descriptor.clone());
        }
    }

    /// Uploads again over what it holds: at once, but two publishers must not chase each other faster than
    /// rounds of uploads may go out.
    pub fn overwrite(&mut self, now: Moment) {
        let due = self.last_overwrite.map_or(now, |last| now.max(last + ROUND_SPACING));
        self.state = UploadState::UploadDue(due);
        self.last_overwrite = Some(due);
    }
}
