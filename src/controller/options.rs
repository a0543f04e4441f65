//! What the administrator has chosen.

use std::collections::BTreeSet;

use super::template::Template;

#[derive(Default)]
pub struct Options {
    /// Where the keys, the backends and the Lease are.
    pub namespace: String,
    /// This replica's name in the Lease.
    pub identity: String,
    /// The ConfigMap with which the backends are to be deleted.
    pub owner: Option<String>,
    pub backend_image: String,
    pub backend_torrc: Option<String>,
    pub template: Template,
    pub initial_backends: i32,
    pub limits: Limits,
}

#[derive(Default)]
pub struct Limits {
    /// Empty to allow all.
    pub namespaces: BTreeSet<String>,
    pub services: Option<usize>,
    pub services_per_namespace: Option<usize>,
    pub keys_per_namespace: Option<usize>,
}

impl Limits {
    pub(super) fn allows(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }
}
