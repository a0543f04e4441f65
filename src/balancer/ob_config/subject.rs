//! A backend whose `ob_config` can be checked now: it has introduction points, and answers at its own address.

use crate::config::WantedBackend;
use crate::descriptor::IntroPoint;
use crate::time::UnixTime;

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub wanted: &'a WantedBackend,
    pub points: &'a [IntroPoint],
    /// When an HSDir last served those points.
    pub fetched: UnixTime,
    pub is_listed: bool,
    /// Its points are new because the time period is, and not because it has restarted.
    pub follows_other_period: bool,
}

/// The auth keys of the introduction points that a backend had at some time.
#[derive(Clone, Default)]
pub(super) struct AuthKeys(Vec<[u8; 32]>);

impl AuthKeys {
    pub fn of(points: &[IntroPoint]) -> Self {
        Self(points.iter().map(|point| point.auth_key).collect())
    }

    /// A tor that restarts keeps none of its points, and a new `ob_config` takes a restart.
    pub fn are_all_gone_from(&self, points: &[IntroPoint]) -> bool {
        !points.iter().any(|point| self.0.contains(&point.auth_key))
    }
}
