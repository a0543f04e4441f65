//! Whose values stand in the ConfigMap when replicas differ. They have no Lease, and no way to reach each other.
//!
//! A replica writes its values when they change. One that merely finds other values there marks them as disputed, and
//! any replica that holds those values removes the mark. So a mark that stays shows that their writer is gone. Values
//! do not go back and forth between two live replicas, and nothing is written while all agree.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::time::Moment;

/// How often a replica reads the ConfigMap.
pub(super) const READ_INTERVAL: Duration = Duration::from_secs(10);
/// From the first read that shows the mark. A live replica has had at least two reads of its own by then.
const TIME_TO_ANSWER: Duration = Duration::from_secs(20);

pub(super) type Data = BTreeMap<String, String>;

/// This replica's values.
pub(super) struct Own<'a> {
    pub data: &'a Data,
    /// Since it last read the ConfigMap.
    pub has_changed: bool,
}

/// The ConfigMap as it stands.
pub(super) struct Stored<'a> {
    pub data: &'a Data,
    pub is_disputed: bool,
    pub version: &'a str,
}

pub(super) enum Step {
    Leave,
    Write,
    Dispute,
    /// Remove the mark.
    Confirm,
}

#[derive(Default)]
pub(super) struct Agreement {
    unanswered: Option<Dispute>,
}

struct Dispute {
    /// Of the ConfigMap, so that any write to it starts the wait anew.
    version: String,
    since: Moment,
}

impl Agreement {
    pub fn next_step(&mut self, own: &Own, stored: &Stored, now: Moment) -> Step {
        let unanswered = self.unanswered.take().filter(|dispute| dispute.version == stored.version);
        // One ready replica is enough for clients to find a descriptor, so its word counts for more.
        let is_ready = |data: &Data| data.get("ready").is_some_and(|ready| ready == "true");
        let overrules = is_ready(own.data) && !is_ready(stored.data);
        let is_overruled = !is_ready(own.data) && is_ready(stored.data);
        if overrules || (own.has_changed && !is_overruled) {
            return Step::Write;
        }
        if own.data == stored.data {
            return if stored.is_disputed { Step::Confirm } else { Step::Leave };
        }
        if !stored.is_disputed {
            return Step::Dispute;
        }
        let dispute = unanswered.unwrap_or(Dispute { version: stored.version.to_owned(), since: now });
        if now.since(dispute.since) >= TIME_TO_ANSWER {
            return Step::Write;
        }
        self.unanswered = Some(dispute);
        Step::Leave
    }
}
