//! Which of a backend's frontends are private, by the word of their balancers.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::Frontends;
use crate::crypto::OnionAddress;

#[derive(Default)]
pub(super) struct Privacy {
    /// The last word on each frontend, which stands while its balancers are away.
    last: BTreeMap<OnionAddress, Option<bool>>,
    /// By connection. Each counts, so that no replica can hide what another says.
    current: BTreeMap<u64, (OnionAddress, bool)>,
}

impl Privacy {
    pub fn new(frontends: &[OnionAddress]) -> Self {
        Self { last: frontends.iter().map(|&frontend| (frontend, None)).collect(), current: BTreeMap::new() }
    }

    pub fn report(&mut self, connection: u64, frontend: OnionAddress, is_private: bool) {
        self.last.insert(frontend, Some(is_private));
        self.current.insert(connection, (frontend, is_private));
    }

    pub fn disconnected(&mut self, connection: u64) {
        self.current.remove(&connection);
    }

    /// `None` if there is only one.
    pub fn frontends(&self) -> Option<Frontends> {
        let current = self.current.values().map(|&(_, is_private)| Some(is_private));
        let words: BTreeSet<_> = self.last.values().copied().chain(current).collect();
        let verdict = match [None, Some(false), Some(true)].map(|word| words.contains(&word)) {
            [_, true, true] => Frontends::Mixed,
            [true, ..] => Frontends::Unknown,
            [_, _, true] => Frontends::Private,
            _ => Frontends::Public,
        };
        (self.last.len() > 1).then_some(verdict)
    }
}
