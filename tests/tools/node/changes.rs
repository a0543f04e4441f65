//! What an operator does to a running site.

use std::collections::BTreeSet;
use std::thread::sleep;

use serde_json::Value;

use crate::namespace::{BETWEEN_LOOKS, Namespace, name_of};
use crate::support::wait_until;
use crate::visitors::Visitors;

pub struct Deployment<'a> {
    namespace: &'a Namespace,
    /// As kubectl takes it.
    name: String,
    selector: String,
}

impl<'a> Deployment<'a> {
    pub fn of(namespace: &'a Namespace, deployment: &Value) -> Self {
        let labels = deployment["spec"]["selector"]["matchLabels"].as_object().unwrap();
        let terms: Vec<_> =
            labels.iter().map(|(name, value)| format!("{name}={}", value.as_str().unwrap())).collect();
        Self { namespace, name: format!("deployment/{}", name_of(deployment)), selector: terms.join(",") }
    }

    pub fn get(&self) -> Value {
        self.namespace.get(&self.name)
    }

    /// Returns once the new pods are ready, or the surplus ones have gone.
    pub fn scale(&self, count: usize) {
        self.namespace.run(&format!("kubectl scale {} --replicas {count}", self.name));
        self.await_pods(count);
    }

    /// Returns once the rollout that `start` causes has replaced every pod with a new one, and the old have gone.
    pub fn roll(&self, start: impl FnOnce()) {
        let old = self.pod_names();
        start();
        wait_until(&format!("{old:?} to be replaced"), 600, || {
            sleep(BETWEEN_LOOKS);
            self.pod_names().is_disjoint(&old)
        });
        self.await_pods(old.len());
    }

    #[track_caller]
    pub fn await_pods(&self, count: usize) {
        self.namespace.await_pods(&self.selector, count);
    }

    /// For backends, whose balancer is in the same namespace.
    pub fn await_listed(&self) {
        let pods = self.pod_names();
        wait_until(&format!("the HSDirs to list {pods:?}"), 180, || {
            sleep(BETWEEN_LOOKS);
            let log = self.namespace.run("kubectl logs deployment/onionbraid --container onionbraid");
            pods.iter().all(|pod| log.contains(&format!("the HSDirs have confirmed that backend {pod} ")))
        });
    }

    pub fn pod_names(&self) -> BTreeSet<String> {
        self.namespace.pods(&self.selector).iter().map(|pod| name_of(pod).to_owned()).collect()
    }
}

/// Scales from 3 to 6 and back. Kubernetes removes the newest pods, so the returning visitor is first told of them.
pub fn scale_up_and_down(backends: &Deployment, visitors: &mut Visitors) {
    visitors.during("Scaling from 3 to 6", || {
        backends.scale(6);
        backends.await_listed();
    });
    visitors.refresh();
    visitors.during("Scaling from 6 to 3", || backends.scale(3));
}

/// Deletes the Service, and makes it again with another cluster address.
pub fn recreate(namespace: &Namespace, service: &Value) {
    let name = format!("service/{}", name_of(service));
    let old = namespace.get(&name)["spec"]["clusterIP"].clone();
    namespace.run(&format!("kubectl delete {name}"));
    // Kubernetes hands out the lowest addresses last, so these are free.
    let new = if old == "10.201.0.9" { "10.201.0.8" } else { "10.201.0.9" };
    let mut service = service.clone();
    service["spec"]["clusterIP"] = new.into();
    namespace.apply(&service);
}
