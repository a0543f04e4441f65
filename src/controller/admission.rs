//! Which of the Services that ask for an address are served.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::names::KEY_PREFIX;
use super::options::Limits;
use super::reason::{Reason, Verdict};
use super::service::{Service, Target};
use super::world::World;

pub struct Admission<'a> {
    pub service: &'a Arc<Service>,
    pub outcome: Result<&'a Target, Verdict>,
}

/// Services that have backends come first, so that a newcomer pushes none out. Then the oldest do.
pub fn admit<'a>(world: &'a World, limits: &Limits) -> Vec<Admission<'a>> {
    let asks = |service: &&Arc<Service>| service.claim.is_some() && limits.allows(&service.id.namespace);
    let mut services: Vec<_> = world.services.iter().filter(asks).collect();
    services.sort_by_cached_key(|service| {
        let is_newcomer = world.deployment(&service.id).is_none();
        (is_newcomer, &service.created, &service.id)
    });

    let mut counts = Counts::default();
    for name in world.secrets.objects.keys() {
        let namespace = name.strip_prefix(KEY_PREFIX).and_then(|rest| rest.split('.').next());
        if let Some(namespace) = namespace {
            counts.namespaces.entry(namespace).or_default().keys += 1;
        }
    }
    let mut admissions = Vec::new();
    for service in services {
        let outcome = match &service.target {
            Ok(target) => counts.add(service, world, limits).map(|()| target),
            Err(why) => Err(Reason::Unsupported.because(*why)),
        };
        admissions.push(Admission { service, outcome });
    }
    admissions
}

#[derive(Default)]
struct Counts<'a> {
    services: usize,
    namespaces: BTreeMap<&'a str, NamespaceCounts>,
}

#[derive(Default)]
struct NamespaceCounts {
    services: usize,
    keys: usize,
}

impl<'a> Counts<'a> {
    fn add(&mut self, service: &'a Service, world: &World, limits: &Limits) -> Result<(), Verdict> {
        let namespace = self.namespaces.entry(&service.id.namespace).or_default();
        let is_new = world.key_secret(&service.id).is_none() && world.deployment(&service.id).is_none();
        check(namespace.services, limits.services_per_namespace, "Services in one namespace")?;
        check(self.services, limits.services, "Services in all")?;
        if is_new {
            let what = "keys for one namespace, those of deleted Services included";
            check(namespace.keys, limits.keys_per_namespace, what)?;
            namespace.keys += 1;
        }
        namespace.services += 1;
        self.services += 1;
        Ok(())
    }
}

fn check(count: usize, limit: Option<usize>, what: &str) -> Result<(), Verdict> {
    match limit {
        Some(limit) if count >= limit => Err(Reason::OverLimit
            .because(format!("the limit on {what} is {limit}, and has been reached; ask the administrator"))),
        _ => Ok(()),
    }
}
