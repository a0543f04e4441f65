//! The answer to "can a new visitor get a page?".

use std::time::Duration;

use crate::time::Moment;

/// Audits are at most 15 minutes apart. This leaves time for one that gets no answer.
pub(super) const SIGHTING_COUNTS_FOR: Duration = Duration::from_mins(17);
/// A change of points takes some seconds to be tested and confirmed, and the points before it mostly still work.
const BENEFIT_OF_THE_DOUBT: Duration = Duration::from_mins(2);
/// The longest that the answer can stay yes when every HSDir has lost the descriptor: the two times above, and a
/// minute for the last sighting to have been on its way.
pub const DETECTION_OF_LOST_DESCRIPTORS: Duration = Duration::from_mins(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reachability {
    Yes,
    No(Outage),
    Unknown(Doubt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Withdrawn,
    NoClients,
    /// Every backend fails its check, is taken for dead, or has no descriptor.
    NoBackendWorks,
    /// Nothing is being published, or what was has run out.
    NoDescriptor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    NoTor,
    Unchecked,
    /// A direct check does not pass through the backend's tor.
    CheckedDirectly,
    CannotBeChecked,
    /// No backend has passed both its check and the visit under the frontend's address.
    NotYetChecked,
    /// No HSDir has lately shown that it holds a point of such a backend.
    Unconfirmed,
}

/// The answer that was last reported.
#[derive(Clone, Copy)]
pub(super) struct ReportedReachability {
    answer: Reachability,
    /// Since when the evidence for a yes has been lacking.
    doubted_since: Option<Moment>,
}

impl ReportedReachability {
    pub const AT_START: Self = Self { answer: Reachability::Unknown(Doubt::NoTor), doubted_since: None };

    /// The answer to give, when the evidence alone says `found`.
    pub fn answer(self, found: Reachability, now: Moment) -> Reachability {
        let is_passing_doubt =
            matches!(found, Reachability::Unknown(Doubt::NotYetChecked | Doubt::Unconfirmed));
        let is_recent = self.doubted_since.is_none_or(|since| now < since + BENEFIT_OF_THE_DOUBT);
        if self.answer == Reachability::Yes && is_passing_doubt && is_recent {
            Reachability::Yes
        } else {
            found
        }
    }

    /// Returns the answer if it has changed between yes, no and unknown.
    pub fn update(&mut self, found: Reachability, now: Moment) -> Option<Reachability> {
        let answer = self.answer(found, now);
        let has_changed = std::mem::discriminant(&answer) != std::mem::discriminant(&self.answer);
        self.doubted_since = (answer != found).then(|| self.doubted_since.unwrap_or(now));
        self.answer = answer;
        has_changed.then_some(answer)
    }
}
