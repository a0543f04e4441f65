//! A namespace of the node, and what an operator does in it with kubectl and helm.

use std::fs::File;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::node::{command, output_of};
use crate::support::daemon::Install;
use crate::support::keys::KeyFile;
use crate::support::process::run;
use crate::support::{in_project, wait_until};

/// What the application serves.
pub const PAGE: &str = "the shop";
/// Each look starts a kubectl, which would otherwise take the processor from the node.
pub const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub struct Namespace {
    pub name: String,
    pub files: Install,
}

impl Namespace {
    /// It enforces the restricted Pod Security profile.
    pub fn create(name: &str) -> Self {
        output_of(&format!("kubectl create namespace {name}"));
        output_of(&format!("kubectl label namespace {name} pod-security.kubernetes.io/enforce=restricted"));
        Self { name: name.to_owned(), files: Install::empty() }
    }

    /// `line` starts with kubectl or helm, and is split at white space.
    pub fn command(&self, line: &str) -> Command {
        let (program, arguments) = line.split_once(' ').unwrap();
        command(&format!("{program} --namespace {} {arguments}", self.name))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        run(&mut self.command(line))
    }

    /// Null if it is not there.
    pub fn get(&self, what: &str) -> Value {
        let text = self.run(&format!("kubectl get {what} --output json --ignore-not-found"));
        serde_json::from_str(&text).unwrap_or_default()
    }

    pub fn apply(&self, object: &Value) {
        self.files.write("object.json", &object.to_string());
        run(self.command("kubectl apply --filename").arg(self.files.path("object.json")));
    }

    /// Puts the key in the Secret `key`.
    pub fn add_key(&self, key: &KeyFile) {
        key.write(&self.files.path("privateKeyFile"));
        run(self
            .command("kubectl create secret generic key --from-file")
            .arg(self.files.path("privateKeyFile")));
    }

    /// Installs or upgrades the release `onionbraid`, and waits for it.
    pub fn helm_upgrade(&self, values: &Value) -> Command {
        self.files.write("values.json", &values.to_string());
        let mut helm = self.command(
            "helm upgrade --install onionbraid --wait --timeout 8m --set image.repository=localhost/onionbraid",
        );
        helm.arg(in_project("deploy/helm/onionbraid")).arg("--values").arg(self.files.path("values.json"));
        helm
    }

    /// Starts the Deployment `web`, which serves [`PAGE`] on port 8080.
    pub fn start_application(&self) {
        self.apply(&json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"index.html": PAGE},
        }));
        let container = json!({
            "image": "localhost/busybox", "args": ["httpd", "-f", "-p", "8080", "-h", "/site"],
            "volumeMounts": [{"name": "site", "mountPath": "/site"}],
        });
        self.deploy("web", container, json!({"volumes": [{"name": "site", "configMap": {"name": "web"}}]}));
    }

    /// Makes a Deployment of one restricted pod with the label `app: NAME`, and waits for it.
    pub fn deploy(&self, name: &str, mut container: Value, mut pod: Value) {
        container["name"] = json!(name);
        container["imagePullPolicy"] = json!("Never");
        container["securityContext"] = json!({
            "runAsNonRoot": true, "runAsUser": 2000, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        });
        pod["containers"] = json!([container]);
        pod["terminationGracePeriodSeconds"] = json!(1);
        let labels = json!({"app": name});
        self.apply(&json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        }));
        self.run(&format!("kubectl rollout status deployment/{name} --timeout 3m"));
    }

    /// Those that are terminating count too.
    pub fn pods(&self, selector: &str) -> Vec<Value> {
        self.get(&format!("pods --selector {selector}"))["items"].as_array().cloned().unwrap_or_default()
    }

    /// Waits until there are exactly `count` such pods, and all are ready.
    #[track_caller]
    pub fn await_pods(&self, selector: &str, count: usize) {
        wait_until(&format!("exactly {count} pods with {selector}, all ready"), 480, || {
            sleep(BETWEEN_LOOKS);
            let pods = self.pods(selector);
            pods.len() == count && pods.iter().all(is_ready)
        });
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = self.command("kubectl get pods,services,deployments").status();
        }
        if let Ok(events) = File::create(format!("/var/log/events-{}.log", self.name)) {
            _ = self.command("kubectl get events --sort-by lastTimestamp").stdout(events).status();
        }
        _ = command(&format!("kubectl delete namespace {} --timeout 3m", self.name)).output();
    }
}

/// The Service `web`, whose port 80 leads to the application.
pub fn web_service() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"},
        "spec": {"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]},
    })
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}
