//! All backends, and the services that list each. One that several services list is looked up once for them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::backend::Backend;
use super::context::Context;
use super::known_descriptor::KnownDescriptor;
use super::recently_removed::RecentlyRemoved;
use super::requests::{Demand, FetchPurpose, Queue};
use crate::config::{Joined, WantedService};
use crate::crypto::{ClientKey, OnionAddress};
use crate::time::Moment;

#[derive(Default)]
pub(super) struct Backends {
    all: BTreeMap<OnionAddress, Box<Entry>>,
    removed: RecentlyRemoved<OnionAddress, Box<KnownDescriptor>>,
}

struct Entry {
    backend: Backend,
    /// In the order of the wanted state.
    wanted_by: Vec<WantedBy>,
}

/// What one service says of a backend.
struct WantedBy {
    service: OnionAddress,
    position: usize,
    name: Option<Arc<str>>,
    client_key: Option<Arc<ClientKey>>,
    joined: Option<Arc<Joined>>,
}

/// A service that is new, has changed or has gone.
pub(super) struct ServiceChange {
    pub address: OnionAddress,
    pub old: Option<Arc<WantedService>>,
    pub new: Option<Arc<WantedService>>,
    /// Its place among the services that are wanted now.
    pub position: usize,
}

impl Backends {
    /// Adds and removes backends. It costs work only for those of the services that changed.
    pub fn apply(&mut self, changes: &[ServiceChange], cx: &mut Context) {
        let changed_services: BTreeSet<_> = changes.iter().map(|change| change.address).collect();
        let old_services = changes.iter().filter_map(|change| change.old.as_ref());
        let mut affected: BTreeSet<_> =
            old_services.flat_map(|old| &old.backends).map(|backend| backend.address).collect();
        for address in &affected {
            if let Some(entry) = self.all.get_mut(address) {
                entry.wanted_by.retain(|wanted| !changed_services.contains(&wanted.service));
            }
        }

        for change in changes {
            for wanted in change.new.iter().flat_map(|new| &new.backends) {
                let entry = self.all.entry(wanted.address).or_insert_with(|| {
                    let remembered = self.removed.recall(wanted.address, cx.now.moment);
                    let backend = Backend::new(wanted.named(), remembered, cx.now.moment);
                    Box::new(Entry { backend, wanted_by: Vec::with_capacity(1) })
                });
                entry.wanted_by.push(WantedBy {
                    service: change.address,
                    position: change.position,
                    name: wanted.name.clone(),
                    client_key: wanted.client_key.clone(),
                    joined: wanted.joined().cloned(),
                });
                affected.insert(wanted.address);
            }
        }

        for address in affected {
            self.update_or_remove(address, cx);
        }
    }

    /// The first service that lists a backend gives it its name, and the first that has a client key gives that.
    fn update_or_remove(&mut self, address: OnionAddress, cx: &mut Context) {
        let Some(entry) = self.all.get_mut(&address) else { return };
        entry.wanted_by.sort_by_key(|wanted| wanted.position);
        let Some(first) = entry.wanted_by.first() else {
            return self.remove(address, cx);
        };
        let name = first.name.clone();
        let position = first.position;
        let client_key = entry.wanted_by.iter().find_map(|wanted| wanted.client_key.clone());
        // A service that only lists it counts on the usual lookups.
        let has_joined_all = entry.wanted_by.iter().all(|wanted| wanted.joined.is_some());
        let joined = first.joined.clone().filter(|_| has_joined_all);
        self.update(address, cx, |backend, cx| {
            backend.set_joined(joined.as_deref(), cx.now.moment);
            backend.named.name = name;
            backend.position = position;
            backend.set_client_key(client_key, cx);
        });
    }

    fn remove(&mut self, address: OnionAddress, cx: &mut Context) {
        cx.requests.schedule(Queue::Lookups, address, Demand::NONE);
        cx.requests.cancel_fetches(FetchPurpose::Backend, address);
        if let Some(descriptor) = self.all.remove(&address).and_then(|entry| entry.backend.into_descriptor())
        {
            self.removed.remember(address, descriptor, cx.now.moment);
        }
    }

    pub fn forget_expired(&mut self, now: Moment) {
        self.removed.forget_expired(now);
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, address: OnionAddress) -> Option<&Backend> {
        self.all.get(&address).map(|entry| &entry.backend)
    }

    /// The backend whose address has this key.
    pub fn with_key(&self, key: &[u8; 32]) -> Option<OnionAddress> {
        self.all.get_key_value(key).map(|(address, _)| *address)
    }

    pub fn services_of(&self, backend: OnionAddress) -> Vec<OnionAddress> {
        let wanted_by = self.all.get(&backend).into_iter().flat_map(|entry| &entry.wanted_by);
        wanted_by.map(|wanted| wanted.service).collect()
    }

    /// Changes a backend, and then tells the request table when it wants its next turn.
    pub fn update<T>(
        &mut self,
        address: OnionAddress,
        cx: &mut Context,
        change: impl FnOnce(&mut Backend, &mut Context) -> T,
    ) -> Option<T> {
        let backend = &mut self.all.get_mut(&address)?.backend;
        let result = change(backend, cx);
        cx.requests.schedule(Queue::Lookups, address, backend.demand());
        Some(result)
    }

    /// As [`Self::update`], for every backend.
    pub fn update_all(&mut self, cx: &mut Context, change: impl Fn(&mut Backend, &mut Context)) {
        for (&address, entry) in &mut self.all {
            change(&mut entry.backend, cx);
            cx.requests.schedule(Queue::Lookups, address, entry.backend.demand());
        }
    }
}
