//! The cluster, as far as we have seen it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::names::ServiceId;
use super::objects::{Deployment, JoinSecret, KeySecret, Pod, Secret};
use super::service::Service;

#[derive(Default)]
pub struct World {
    /// By `NAMESPACE/NAME`. The others are in our own namespace, and go by their names.
    pub services: Collection<Service>,
    pub secrets: Collection<Secret>,
    pub deployments: Collection<Deployment>,
    pub pods: Collection<Pod>,
    pub ownership: Ownership,
}

/// What the backends and the join secrets are to be deleted with.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Ownership {
    #[default]
    Unowned,
    NotYetKnown,
    Owned(Owner),
    /// With the reason.
    Unusable(String),
}

/// A ConfigMap in our own namespace.
#[derive(Clone, PartialEq, Eq)]
pub struct Owner {
    pub name: String,
    pub uid: String,
}

pub struct Collection<T> {
    pub objects: BTreeMap<String, Versioned<T>>,
    /// Until then, that an object is not here says nothing.
    pub has_been_listed: bool,
    /// The version up to which every change has been taken in.
    pub position: u64,
    /// Why it may be out of date.
    pub trouble: Option<String>,
}

pub struct Versioned<T> {
    /// Its `resourceVersion`, which grows.
    pub version: u64,
    pub object: Arc<T>,
}

impl World {
    pub fn has_been_listed(&self) -> bool {
        self.services.has_been_listed
            && self.secrets.has_been_listed
            && self.deployments.has_been_listed
            && self.pods.has_been_listed
    }

    pub fn trouble(&self) -> Option<&String> {
        let all =
            [&self.services.trouble, &self.secrets.trouble, &self.deployments.trouble, &self.pods.trouble];
        all.into_iter().flatten().next()
    }

    pub fn service(&self, id: &ServiceId) -> Option<&Arc<Service>> {
        self.services.get(&id.to_string())
    }

    pub fn key_secret(&self, id: &ServiceId) -> Option<&Arc<KeySecret>> {
        match self.secrets.get(&id.key_secret())?.as_ref() {
            Secret::Key(secret) => Some(secret),
            Secret::Join(_) => None,
        }
    }

    pub fn has_usable_key(&self, id: &ServiceId) -> bool {
        self.key_secret(id).is_some_and(|secret| secret.key.is_ok())
    }

    pub fn join_secret(&self, id: &ServiceId) -> Option<&JoinSecret> {
        match self.secrets.get(&id.join_secret())?.as_ref() {
            Secret::Join(secret) => Some(secret),
            Secret::Key(_) => None,
        }
    }

    pub fn deployment(&self, id: &ServiceId) -> Option<&Deployment> {
        self.deployments.get(&id.deployment()).map(Arc::as_ref)
    }

    pub fn pods_by_service(&self) -> BTreeMap<&ServiceId, Vec<Arc<Pod>>> {
        let mut by_service = BTreeMap::<_, Vec<_>>::new();
        for pod in self.pods.iter() {
            by_service.entry(&pod.made_for).or_default().push(pod.clone());
        }
        by_service
    }
}

impl<T> Collection<T> {
    pub fn get(&self, key: &str) -> Option<&Arc<T>> {
        self.objects.get(key).map(|entry| &entry.object)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.objects.values().map(|entry| &entry.object)
    }
}

// Deriving this would ask the same of `T`.
impl<T> Default for Collection<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), has_been_listed: false, position: 0, trouble: None }
    }
}
