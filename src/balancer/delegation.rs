//! Whether a delegation lets a service sign, and for how much longer.

use std::time::Duration;

use super::ServiceNotice;
use crate::crypto::{Delegation, TimePeriod};
use crate::time::UnixTime;

/// What the operator should hear, and how long that holds unless the period changes. `is_covered` says whether the
/// delegation has a key for the `current` period.
pub(super) fn assess(
    delegation: &Delegation,
    current: TimePeriod,
    is_covered: bool,
    now: UnixTime,
) -> (Option<ServiceNotice>, Option<Duration>) {
    let (at, left) = (delegation.runs_out, delegation.runs_out.since(now).as_secs());
    let Some(whole_days) = left.checked_sub(1).map(|left| left / DAY) else {
        return (Some(ServiceNotice::DelegationOver { at }), None);
    };
    let notice = if delegation.period_minutes != current.minutes {
        Some(ServiceNotice::DelegationForOtherPeriods {
            file: delegation.period_minutes,
            network: current.minutes,
        })
    } else if !is_covered {
        Some(ServiceNotice::DelegationLacks { period: current.number })
    } else {
        (whole_days < WARNING_DAYS).then_some(ServiceNotice::DelegationEnding { days: whole_days + 1, at })
    };
    (notice, Some(Duration::from_secs(left - whole_days * DAY)))
}

const DAY: u64 = 86_400;
const WARNING_DAYS: u64 = 7;
