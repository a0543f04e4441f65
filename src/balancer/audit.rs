//! Now and then, a fetch of the frontend's own descriptor from one HSDir that has confirmed it.
//!
//! An HSDir forgets everything when it restarts, and a replica may overwrite our descriptor with an outdated one
//! just before it dies. Neither would be noticed until the next renewal, up to two hours later.
//!
//! Audits are frequent at first, since a tor that has served the address until now may upload once more.

use std::cmp::Ordering;
use std::time::Duration;

use rand::RngExt;

use super::context::Context;
use super::event::UploadReason;
use super::plan::Plan;
use super::publication::Publication;
use super::requests::{Fetch, Priority};
use super::selection::ServiceBackends;
use crate::crypto::RelayId;
use crate::descriptor::ServedDescriptor;
use crate::time::{Moment, Now};

const INTERVAL: Duration = Duration::from_mins(10);
const AFTER_SILENCE: Duration = Duration::from_mins(1);
/// How long after a service's first upload its audits are frequent.
const TAKEOVER: Duration = Duration::from_mins(15);
const INTERVAL_IN_TAKEOVER: Duration = Duration::from_secs(40);
const AFTER_SILENCE_IN_TAKEOVER: Duration = Duration::from_secs(2);
const SHORTEST_WAIT_TO_RECHECK: Duration = Duration::from_secs(30);

pub(super) struct Audit {
    /// `None` while its fetch is open.
    due: Option<Moment>,
    /// Counts through the HSDirs that clients ask.
    hsdir_index: usize,
    /// The last audit found a worse descriptor from another publisher. That publisher may know of a change that
    /// we had yet to fetch, so the same HSDir is asked once more before we overwrite it.
    is_recheck: bool,
    /// `None` before the first upload.
    takeover_ends: Option<Moment>,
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
    /// It serves another publisher's descriptor, which has no point of any backend of ours.
    Foreign,
}

impl Audit {
    pub fn new(cx: &mut Context) -> Self {
        let hsdir_index = cx.rng.random_range(0..6);
        Self { due: Some(next_regular(cx)), hsdir_index, is_recheck: false, takeover_ends: None }
    }

    pub fn note_upload(&mut self, cx: &mut Context) {
        if self.takeover_ends.is_none() {
            self.takeover_ends = Some(cx.now.moment + TAKEOVER);
            self.due = Some(self.next(cx));
        }
    }

    fn next(&self, cx: &mut Context) -> Moment {
        let regular = next_regular(cx);
        if !self.is_in_takeover(cx.now.moment) {
            return regular;
        }
        regular.min(cx.now.moment + interval_in_takeover(cx))
    }

    fn is_in_takeover(&self, now: Moment) -> bool {
        self.takeover_ends.is_some_and(|end| now < end)
    }

    pub fn next_request_at(&self) -> Option<Moment> {
        self.due
    }

    pub fn priority(&self) -> Priority {
        if self.is_recheck { Priority::Change } else { Priority::Routine }
    }

    /// Chooses the HSDir to ask, and then waits for [`Self::conclude`]. With none to choose from, it is put off.
    pub fn start(&mut self, hsdirs: &[RelayId], cx: &mut Context) -> Option<RelayId> {
        if hsdirs.is_empty() {
            self.due = Some(self.next(cx));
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
                let wait = if self.is_in_takeover(cx.now.moment) {
                    interval_in_takeover(cx) - INTERVAL_IN_TAKEOVER + AFTER_SILENCE_IN_TAKEOVER
                } else {
                    AFTER_SILENCE
                };
                self.due = Some(cx.now.moment + wait.min(INTERVAL));
                return None;
            }
            Finding::Worse if !self.is_recheck => {
                let until_backends_are_refetched = (2 * cx.refresh.interval()).max(SHORTEST_WAIT_TO_RECHECK);
                self.is_recheck = true;
                self.due = Some(cx.now.moment + until_backends_are_refetched);
                return None;
            }
            Finding::Worse | Finding::Foreign => Some(UploadReason::Overwritten),
            Finding::Lost => Some(UploadReason::Lost),
            Finding::InOrder => None,
        };
        self.hsdir_index += 1;
        self.is_recheck = false;
        self.due = Some(self.next(cx));
        reason
    }
}

/// Compares what an audited HSDir has served with what it had confirmed.
pub(super) fn judge(
    publication: &mut Publication,
    plan: &Plan,
    backends: ServiceBackends<'_>,
    fetch: &Fetch,
    served: Option<ServedDescriptor>,
    now: Now,
) -> Finding {
    let Some(confirmed) = publication.audited_revision(fetch.hsdir) else {
        // A new upload is on its way there.
        return Finding::InOrder;
    };
    let Some(served) = served else { return Finding::Lost };
    publication.note_revision(served.revision);
    let finding = match (served.revision.cmp(&confirmed), served.listing) {
        (Ordering::Less, _) => Finding::Lost,
        (Ordering::Equal, _) => Finding::InOrder,
        (Ordering::Greater, None) if backends.service.audience.is_nobody() => Finding::Foreign,
        (Ordering::Greater, Some(_)) if backends.service.audience.is_nobody() => Finding::InOrder,
        (Ordering::Greater, theirs) if backends.service.is_withdrawn => {
            if theirs.is_some_and(|theirs| theirs.points.is_empty()) {
                Finding::InOrder
            } else {
                Finding::Worse
            }
        }
        (Ordering::Greater, Some(theirs)) if backends.is_as_good(&theirs, plan) => Finding::InOrder,
        (Ordering::Greater, Some(theirs)) if backends.have_a_point_in(&theirs) => Finding::Worse,
        (Ordering::Greater, _) => Finding::Foreign,
    };
    if let Finding::InOrder = finding {
        publication.last_sighting = Some(now.moment);
    }
    finding
}

/// Stretches with the number of services, to hold the total near one fetch a second.
fn interval_in_takeover(cx: &Context) -> Duration {
    INTERVAL_IN_TAKEOVER.max(Duration::from_secs(cx.services as u64))
}

fn next_regular(cx: &mut Context) -> Moment {
    cx.now.moment + INTERVAL.mul_f64(cx.rng.random_range(0.5..1.5))
}
