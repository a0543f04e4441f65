//! The newest descriptor seen from one backend, and whether it shows the backend to be alive.

use std::time::Duration;

use super::failure::FetchFailure;
use crate::crypto::TimePeriod;
use crate::descriptor::{Descriptor, Listing};
use crate::time::{Moment, Now, UnixTime};

/// A live tor uploads at least every 120 minutes, while HSDirs serve a dead one's descriptor for up to 210.
pub(super) const STALE_AFTER: Duration = Duration::from_mins(150);
/// A descriptor that was first seen late in its life runs out on the HSDirs long before it counts as stale. This
/// is time for several lookups, so that between them they have asked every HSDir.
const GONE_AFTER: Duration = Duration::from_mins(5);

pub(super) struct KnownDescriptor {
    pub descriptor: Descriptor,
    pub period: TimePeriod,
    /// The latest time at which the backend can have signed it.
    pub renewed: Moment,
    pub received: UnixTime,
    pub points_changed: UnixTime,
    /// It has taken the place of another period's, whose points go on working for hours.
    pub follows_other_period: bool,
    /// It has not been renewed for too long.
    pub is_stale: bool,
    /// Since when the HSDirs have said that they have no descriptor.
    unserved_since: Option<Moment>,
    /// They have said so for too long.
    pub is_gone: bool,
}

impl KnownDescriptor {
    pub fn new(descriptor: Descriptor, period: TimePeriod, previous: Option<&Self>, now: Now) -> Self {
        let mut renewed = now.moment;
        let mut points_changed = now.wall;
        if let Some(previous) = previous {
            // A dead backend's descriptor for the next period is new to us but no sign of life. tor dates the
            // signing key's certificate from the upload, to the hour, which bounds how much younger it is.
            if previous.period != period {
                let rounding = if previous.is_stale { Duration::ZERO } else { Duration::from_hours(1) };
                let younger_by = (descriptor.signing_key_expires + rounding)
                    .since(previous.descriptor.signing_key_expires);
                renewed = renewed.min(previous.renewed + younger_by);
            }
            if has_same_auth_keys(&previous.descriptor.listing, &descriptor.listing) {
                points_changed = previous.points_changed;
            }
        }
        Self {
            descriptor,
            period,
            renewed,
            received: now.wall,
            points_changed,
            follows_other_period: previous.is_some_and(|previous| previous.period != period),
            is_stale: false,
            unserved_since: None,
            is_gone: false,
        }
    }

    /// Decides whether the backend looks dead, after a lookup that some HSDir has answered. Returns when that
    /// could next change with time alone.
    pub fn judge(&mut self, failure: Option<&FetchFailure>, now: Now) -> Option<Moment> {
        match failure {
            None => self.unserved_since = None,
            Some(FetchFailure::NotFound) => _ = self.unserved_since.get_or_insert(now.moment),
            Some(_) => {}
        }
        let stale_at = self.renewed + STALE_AFTER;
        let gone_at = self.unserved_since.map(|since| since + GONE_AFTER);
        self.is_stale = now.moment >= stale_at || now.wall > self.descriptor.expires;
        self.is_gone = gone_at.is_some_and(|gone_at| now.moment >= gone_at);
        let looks_alive = !self.is_stale && !self.is_gone;
        looks_alive.then(|| gone_at.map_or(stale_at, |gone_at| gone_at.min(stale_at)))
    }

    /// Whether `other` says anything else that matters to a frontend.
    pub fn differs_from(&self, other: &Descriptor) -> bool {
        self.descriptor.listing != other.listing || self.descriptor.restricted != other.restricted
    }
}

fn has_same_auth_keys(old: &Listing, new: &Listing) -> bool {
    let is_in_new = |auth_key| new.points.iter().any(|point| point.auth_key == auth_key);
    old.points.len() == new.points.len() && old.points.iter().all(|point| is_in_new(point.auth_key))
}
