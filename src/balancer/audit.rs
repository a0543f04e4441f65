//! Now and then, a fetch of the frontend's own descriptor from one HSDir that has confirmed it.
//!
//! An HSDir forgets everything when it restarts, and a replica may overwrite our descriptor with an outdated one
//! just before it dies. Neither would be noticed until the next renewal, up to two hours later.

use std::cmp::Ordering;
use std::time::Duration;

use rand::RngExt;

use super::context::Context;
use super::event::UploadReason;
use super::plan::Plan;
use super::publication::Publication;
use super::requests::Fetch;
use super::selection::ServiceBackends;
use crate::crypto::RelayId;
use crate::time::{Moment, UnixTime};

const INTERVAL: Duration = Duration::from_mins(10);
const AFTER_SILENCE: Duration = Duration::from_mins(1);
const SHORTEST_WAIT_TO_RECHECK: Duration = Duration::from_secs(30);

pub(super) struct Audit {
    /// `None` while its fetch is open.
    due: Option<Moment>,
    /// Counts through the HSDirs that clients ask.
    hsdir_index: usize,
    /// The last audit found a worse descriptor from another publisher. That publisher may know of a change that
    /// we had yet to fetch, so the same HSDir is asked once more before we overwrite it.
    is_recheck: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Finding {
    /// It serves our descriptor, or one that is as good.
    InOrder,
    /// It did not say, so the next is asked soon.
    Silence,
    /// It no longer has what it confirmed.
    Lost,
    /// It serves another publisher's descriptor, which is no fit substitute for ours.
    Worse,
}

impl Audit {
    pub fn new(cx: &mut Context) -> Self {
        Self { due: Some(next_regular(cx)), hsdir_index: cx.rng.random_range(0..6), is_recheck: false }
    }

    pub fn next_request_at(&self) -> Option<Moment> {
        self.due
    }

    /// Chooses the HSDir to ask, and then waits for [`Self::conclude`]. With none to choose from, it is put off.
    pub fn start(&mut self, hsdirs: &[RelayId], cx: &mut Context) -> Option<RelayId> {
        if hsdirs.is_empty() {
            self.due = Some(next_regular(cx));
            return None;
        }
        self.due = None;
        Some(hsdirs[self.hsdir_index % hsdirs.len()])
    }

    /// The answer to an open fetch will never come.
    pub fn forget_open_fetch(&mut self, now: Moment) {
        self.due.get_or_insert(now + AFTER_SILENCE);
    }

    /// Returns why to publish again, if there is a reason to.
    pub fn conclude(&mut self, finding: Finding, cx: &mut Context) -> Option<UploadReason> {
        let reason = match finding {
            Finding::Silence => {
                self.hsdir_index += 1;
                self.due = Some(cx.now.moment + AFTER_SILENCE);
                return None;
            }
            Finding::Worse if !self.is_recheck => {
                let until_backends_are_refetched = (2 * cx.refresh.interval()).max(SHORTEST_WAIT_TO_RECHECK);
                self.is_recheck = true;
                self.due = Some(cx.now.moment + until_backends_are_refetched);
                return None;
            }
            Finding::Worse => Some(UploadReason::Overwritten),
            Finding::Lost => Some(UploadReason::Lost),
            Finding::InOrder => None,
        };
        self.hsdir_index += 1;
        self.is_recheck = false;
        self.due = Some(next_regular(cx));
        reason
    }
}

/// Compares what an audited HSDir has served with what it had confirmed.
pub(super) fn judge(
    publication: &mut Publication,
    plan: &Plan,
    backends: ServiceBackends<'_>,
    fetch: &Fetch,
    text: Option<&[u8]>,
    now: UnixTime,
) -> Finding {
    let Some(confirmed) = publication.audited_revision(fetch.hsdir) else {
        // A new upload is on its way there.
        return Finding::InOrder;
    };
    let Some(served) = text.and_then(|text| publication.read_served(fetch.hsdir, text, now)) else {
        return Finding::Lost;
    };
    match served.revision.cmp(&confirmed) {
        Ordering::Less => Finding::Lost,
        Ordering::Equal => Finding::InOrder,
        Ordering::Greater => {
            publication.note_revision(served.revision);
            let is_as_good = served.listing.is_some_and(|theirs| backends.is_as_good(&theirs, plan));
            if is_as_good { Finding::InOrder } else { Finding::Worse }
        }
    }
}

fn next_regular(cx: &mut Context) -> Moment {
    cx.now.moment + INTERVAL.mul_f64(cx.rng.random_range(0.5..1.5))
}
