//! The cluster, as far as we have seen it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::names::ServiceId;
use super::objects::{Deployment, JoinSecret, KeySecret, Pod, Record, Secret};
use super::owner::Ownership;
use super::ports::Choice;
use super::service::Service;
use crate::discovery::api_server::{Collection, EVERYWHERE};

#[derive(Default)]
pub struct World {
    /// One for each namespace that is served, or only that for [`EVERYWHERE`]. In it they go by `NAMESPACE/NAME`.
    /// The others are in our own namespace, and go by their names.
    pub services: BTreeMap<String, Collection<Service>>,
    /// The namespaces whose Services we have lost the right to read, so that they count as empty.
    pub denied: BTreeSet<String>,
    pub secrets: Collection<Secret>,
    pub deployments: Collection<Deployment>,
    pub pods: Collection<Pod>,
    pub ownership: Ownership,
}

impl World {
    /// A namespace that cannot be read holds up no other.
    pub fn has_been_listed(&self) -> bool {
        self.services.values().any(|services| services.has_been_listed)
            && self.services.values().all(|services| services.has_been_listed || services.trouble.is_some())
            && self.secrets.has_been_listed
            && self.deployments.has_been_listed
            && self.pods.has_been_listed
    }

    pub fn trouble(&self) -> Option<&String> {
        self.services.values().find_map(|services| services.trouble.as_ref()).or(self.own_trouble())
    }

    fn own_trouble(&self) -> Option<&String> {
        [&self.secrets.trouble, &self.deployments.trouble, &self.pods.trouble].into_iter().flatten().next()
    }

    /// Whether all is up to date that bears on the Services of that namespace.
    pub fn is_current(&self, namespace: &str) -> bool {
        let is_current = |it: &Collection<Service>| {
            self.denied.contains(namespace) || (it.has_been_listed && it.trouble.is_none())
        };
        self.own_trouble().is_none() && self.services_around(namespace).is_none_or(is_current)
    }

    /// Our rights in a namespace go when it is deleted, perhaps before we have seen its Services go. Their backends
    /// must not stay, since others will get their cluster IPs. If we are refused at home too, the fault is ours.
    pub fn note_lasting_denial(&mut self, namespace: &str) {
        if self.own_trouble().is_none()
            && let Some(services) = self.services.get_mut(namespace)
        {
            services.assume_empty();
            self.denied.insert(namespace.to_owned());
        }
    }

    fn services_around(&self, namespace: &str) -> Option<&Collection<Service>> {
        self.services.get(namespace).or(self.services.get(EVERYWHERE))
    }

    pub fn all_services(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.services.values().flat_map(Collection::iter)
    }

    pub fn service(&self, id: &ServiceId) -> Option<&Arc<Service>> {
        self.services_around(&id.namespace)?.get(&id.to_string())
    }

    pub fn key_secret(&self, id: &ServiceId) -> Option<&Arc<KeySecret>> {
        if let Secret::Key(secret) = self.secrets.get(&id.key_secret())?.as_ref() {
            Some(secret)
        } else {
            None
        }
    }

    pub fn record(&self, id: &ServiceId) -> Option<&Record> {
        if let Secret::Record(_, record) = self.secrets.get(&id.record())?.as_ref() {
            Some(record)
        } else {
            None
        }
    }

    pub fn recorded_services(&self) -> impl Iterator<Item = &ServiceId> {
        self.secrets
            .iter()
            .filter_map(|secret| if let Secret::Record(id, _) = &**secret { Some(id) } else { None })
    }

    /// Backends that run show most of what a record would.
    pub fn record_or_backends(&self, id: &ServiceId) -> Option<Record> {
        self.record(id).cloned().or_else(|| {
            let deployment = self.deployment(id)?;
            let forwarded = deployment.target.as_ref().map(|target| target.ports.clone()).unwrap_or_default();
            Some(Record {
                address: Some(deployment.address?),
                ports: Choice { forwarded, is_fixed: false },
                is_private: deployment.is_private,
            })
        })
    }

    pub fn has_usable_key(&self, id: &ServiceId) -> bool {
        self.key_secret(id).is_some_and(|secret| secret.key.is_ok())
    }

    pub fn join_secret(&self, id: &ServiceId) -> Option<&JoinSecret> {
        if let Secret::Join(secret) = self.secrets.get(&id.join_secret())?.as_ref() {
            Some(secret)
        } else {
            None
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
