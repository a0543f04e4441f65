//! Many deadlines, with the earliest always at hand.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::Moment;

/// At most one deadline for each key.
pub(super) struct Timers<K> {
    by_time: BTreeSet<(Moment, K)>,
    by_key: BTreeMap<K, Moment>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: BTreeMap::new() }
    }
}

impl<K: Copy + Ord> Timers<K> {
    /// Replaces the key's deadline, or clears it.
    pub fn set(&mut self, key: K, deadline: Option<Moment>) {
        let old = match deadline {
            Some(deadline) => self.by_key.insert(key, deadline),
            None => self.by_key.remove(&key),
        };
        if old == deadline {
            return;
        }
        if let Some(old) = old {
            self.by_time.remove(&(old, key));
        }
        if let Some(deadline) = deadline {
            self.by_time.insert((deadline, key));
        }
        // A map keeps its first node when it is emptied.
        if self.by_key.is_empty() {
            *self = Self::default();
        }
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.by_key.keys().copied()
    }

    pub fn is_due(&self, key: &K, now: Moment) -> bool {
        self.by_key.get(key).is_some_and(|deadline| *deadline <= now)
    }

    pub fn count_due(&self, now: Moment) -> usize {
        self.by_time.iter().take_while(|(deadline, _)| *deadline <= now).count()
    }

    pub fn earliest(&self) -> Option<Moment> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<K> {
        if self.earliest()? > now {
            return None;
        }
        self.pop_earliest()
    }

    pub fn pop_earliest(&mut self) -> Option<K> {
        let &(_, key) = self.by_time.first()?;
        self.set(key, None);
        Some(key)
    }
}
