//! Whether a delegation lets a service sign, and for how much longer.

use std::time::Duration;

use super::condition::ServiceCondition;
use crate::crypto::{Delegation, TimePeriod};
use crate::time::UnixTime;

const DAY: u64 = 86_400;
const WARNING_DAYS: u64 = 7;

/// `lacks` is the current period, if the delegation gave no key for it.
pub(super) fn condition(
    delegation: &Delegation,
    lacks: Option<TimePeriod>,
    now: UnixTime,
) -> Option<ServiceCondition> {
    let at = delegation.runs_out;
    let days = at.since(now).as_secs().div_ceil(DAY);
    if days == 0 {
        return Some(ServiceCondition::DelegationOver { at });
    }
    match lacks {
        Some(period) if period.minutes != delegation.period_minutes => {
            let file = delegation.period_minutes;
            Some(ServiceCondition::DelegationForOtherPeriods { file, network: period.minutes })
        }
        Some(period) => Some(ServiceCondition::DelegationLacks { period: period.number }),
        None if days <= WARNING_DAYS => Some(ServiceCondition::DelegationEnding { days, at }),
        None => None,
    }
}

/// How long until it has a day less left, which may change its condition. `None` once it has run out.
pub(super) fn until_next_day(delegation: &Delegation, now: UnixTime) -> Option<Duration> {
    let seconds_left = delegation.runs_out.since(now).as_secs();
    let whole_days = seconds_left.checked_sub(1)? / DAY;
    Some(Duration::from_secs(seconds_left - whole_days * DAY))
}
