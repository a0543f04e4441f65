//! What a Service's status says while this replica cannot tell whether it is published.

use std::time::Duration;

use super::verdict::{Reason, Verdict};
use crate::time::Moment;

/// It covers a tor's start and a round of uploads.
const BENEFIT_OF_THE_DOUBT: Duration = Duration::from_mins(3);

pub enum Finding {
    Certain(Verdict),
    /// This replica does not know yet, as after its start. Another may have published the Service.
    Doubtful(Verdict),
}

#[derive(Default)]
pub struct Doubt {
    since: Option<Moment>,
}

impl Doubt {
    /// `None` if the status is to go on saying that the Service is published.
    pub fn settle(&mut self, finding: Finding, shown_reason: Option<&str>, now: Moment) -> Option<Verdict> {
        match finding {
            Finding::Certain(verdict) => {
                self.since = None;
                Some(verdict)
            }
            Finding::Doubtful(verdict) => {
                let is_recent = now < *self.since.get_or_insert(now) + BENEFIT_OF_THE_DOUBT;
                let is_shown_as_published = shown_reason == Some(Reason::Published.name());
                if is_shown_as_published && is_recent { None } else { Some(verdict) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    fn without_tor() -> Finding {
        Finding::Doubtful(Reason::TorUnavailable.because(""))
    }

    #[test]
    fn a_published_service_stays_so_through_three_minutes_of_each_doubt() {
        let mut doubt = Doubt::default();
        let mut is_kept = |finding, seconds| doubt.settle(finding, Some("Published"), at(seconds)).is_none();
        assert_eq!([100, 279, 280].map(|seconds| is_kept(without_tor(), seconds)), [true, true, false]);
        assert!(!is_kept(Finding::Certain(Reason::BackendsDown.because("")), 281));
        assert!(is_kept(without_tor(), 282));
    }

    #[test]
    fn doubt_makes_no_service_look_published() {
        for shown in [None, Some("BackendsDown")] {
            assert!(Doubt::default().settle(without_tor(), shown, at(0)).is_some());
        }
    }
}
