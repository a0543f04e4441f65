//! The controller, as `helm install` sets it up in a namespace of its own.

use onionbraid::crypto::OnionAddress;
use serde_json::{Value, json};

use crate::changes::Deployment;
use crate::namespace::Namespace;
use crate::support::network::Network;
use crate::support::process::run;

pub struct Installation {
    pub namespace: Namespace,
    values: Value,
}

impl Installation {
    pub fn start(network: &Network, replicas: usize) -> Self {
        let values = json!({
            "replicaCount": replicas,
            "controller": {"backendTorrc": network.torrc()},
            "tor": {"extraConfig": network.torrc()},
        });
        let installation = Self { namespace: Namespace::create("onionbraid"), values };
        installation.install();
        installation
    }

    pub fn install(&self) {
        run(&mut self.namespace.helm_upgrade(&self.values));
    }

    pub fn upgrade_to_image(&self, tag: &str) {
        self.upgrade_with(&format!("image.tag={tag}"));
    }

    pub fn upgrade_with(&self, setting: &str) {
        run(self.namespace.helm_upgrade(&self.values).args(["--set", setting]));
    }

    pub fn uninstall(&self) {
        self.namespace.run("helm uninstall onionbraid");
    }

    pub fn replicas(&self) -> Deployment<'_> {
        Deployment::of(&self.namespace, &self.namespace.get("deployment/onionbraid"))
    }

    /// The name of the pod that holds the Lease.
    pub fn writer(&self) -> String {
        self.namespace.run("kubectl get lease/onionbraid-controller --output jsonpath={.spec.holderIdentity}")
    }

    /// Those of the one Service that it serves.
    pub fn backends(&self) -> Deployment<'_> {
        let found = self.namespace.get(&format!("deployments --selector {BACKENDS}"));
        assert_eq!(found["items"].as_array().unwrap().len(), 1, "{found}");
        Deployment::of(&self.namespace, &found["items"][0])
    }

    pub fn await_no_backends(&self) {
        self.namespace.await_pods(BACKENDS, 0);
        assert_eq!(self.namespace.run(&format!("kubectl get deployments --selector {BACKENDS}")), "");
    }
}

/// Deleting the namespace would leave the release's cluster-wide objects behind.
impl Drop for Installation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = self.namespace.command("kubectl get pods --output wide").status();
        }
        _ = self.namespace.command("helm uninstall onionbraid").output();
    }
}

/// Makes `service` one that asks the controller for an address.
pub fn with_the_class(mut service: Value) -> Value {
    service["spec"]["type"] = json!("LoadBalancer");
    service["spec"]["loadBalancerClass"] = json!("onionbraid/onion");
    service["spec"]["allocateLoadBalancerNodePorts"] = json!(false);
    service
}

/// Waits for an address in the status of a Service or an Ingress.
#[track_caller]
pub fn await_address(namespace: &Namespace, object: &str) -> OnionAddress {
    let hostname = "jsonpath={.status.loadBalancer.ingress[0].hostname}";
    namespace.run(&format!("kubectl wait {object} --for {hostname} --timeout 5m"));
    namespace.run(&format!("kubectl get {object} --output {hostname}")).parse().unwrap()
}

const BACKENDS: &str = "app.kubernetes.io/managed-by=onionbraid-controller";
