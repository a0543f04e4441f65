//! What was known of backends that have been removed, in case they are soon added again.
//!
//! A list that is being rewritten, or a name that is being resolved, can lack a backend for a moment. It must not
//! come back as a stranger: trusted although it fails its check, or with an older descriptor than we had.

use std::collections::BTreeMap;
use std::time::Duration;

use super::timers::Timers;
use crate::time::Moment;

pub const REMOVED_BACKEND_RETENTION: Duration = Duration::from_hours(1);

/// Beyond this, those that were removed first are forgotten early.
const MAX_ENTRIES: usize = 4096;

pub(super) struct RecentlyRemoved<K, V> {
    entries: BTreeMap<K, V>,
    expiry: Timers<K>,
}

impl<K, V> Default for RecentlyRemoved<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), expiry: Timers::default() }
    }
}

impl<K: Copy + Ord, V> RecentlyRemoved<K, V> {
    pub fn remember(&mut self, key: K, value: V, now: Moment) {
        self.entries.insert(key, value);
        self.expiry.set(key, Some(now + REMOVED_BACKEND_RETENTION));
        if self.entries.len() > MAX_ENTRIES
            && let Some(oldest) = self.expiry.pop_earliest()
        {
            self.entries.remove(&oldest);
        }
    }

    pub fn recall(&mut self, key: K, now: Moment) -> Option<V> {
        self.forget_expired(now);
        self.expiry.set(key, None);
        self.entries.remove(&key)
    }

    pub fn forget_expired(&mut self, now: Moment) {
        while let Some(key) = self.expiry.pop_due(now) {
            self.entries.remove(&key);
        }
    }
}
