//! The release `edge` of the chart, as the tests of the chart install it and look at it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, Tenant, write_kubeconfig};
use crate::support::daemon::Install;
use crate::support::in_project;
use crate::support::process::run;

pub const NAME: &str = "edge-onionbraid";

pub struct Release<'a> {
    pub tenant: Tenant<'a>,
    pub chart: PathBuf,
    pub files: Install,
}

impl<'a> Release<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let chart = in_project("deploy/helm/onionbraid");
        Self { tenant: cluster.namespace(), chart, files: Install::empty() }
    }

    pub fn helm(&self, verb: &str, values: &Value) -> Command {
        self.files.write("values.json", &values.to_string());
        let mut helm = self.tenant.cluster.tool("helm");
        helm.args(verb.split(' ')).arg(&self.chart).args(["--namespace", &self.tenant.namespace]);
        helm.arg("--values").arg(self.files.path("values.json"));
        helm
    }

    /// Installs or upgrades, and returns the notes. No kubelet is here to run a hook's pod.
    #[track_caller]
    pub fn install(&self, values: &Value) -> String {
        let _turn = take_turn();
        run(&mut self.helm("upgrade --install --no-hooks edge", values))
    }

    #[track_caller]
    pub fn assert_refused(&self, values: &Value, cause: &str) {
        let _turn = take_turn();
        let output = self.helm("upgrade --install --no-hooks edge", values).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && complaint.contains(cause), "{values}: {complaint}");
    }

    /// Every object, those of hooks too, by `Kind/name`.
    #[track_caller]
    pub fn render(&self, values: &Value) -> Value {
        let _turn = take_turn();
        by_kind_and_name(&run(&mut self.helm("template edge", values)))
    }

    /// The installed object of that kind, whose name is the release's with `suffix`.
    pub fn get(&self, kind: &str, suffix: &str) -> Value {
        self.tenant.get(&format!("{kind}/{NAME}{suffix}"))
    }

    /// The namespace enforces the restricted profile on pods, and no controller runs here to make one.
    #[track_caller]
    pub fn assert_admitted(&self, spec: &Value) {
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "pod-"}, "spec": spec});
        if self.tenant.get("serviceaccount/default").is_null() {
            self.tenant.kubectl(&["create", "serviceaccount", "default"]);
        }
        self.tenant.create(&pod);
    }

    /// Writes a kubeconfig with the rights of the release's service account into `files`.
    pub fn kubeconfig(&self, files: &Install) -> PathBuf {
        let cluster = self.tenant.cluster;
        let server = format!("https://127.0.0.1:{}", cluster.port);
        let path = files.path("kubeconfig");
        let token = self.tenant.token(NAME);
        write_kubeconfig(&path, json!({"server": server, "certificate-authority": cluster.ca()}), &token);
        path
    }

    /// A path or an argument of a pod, moved into `files` and onto loopback.
    pub fn moved(files: &Install, text: &str) -> String {
        let here = files.path("").display().to_string();
        text.replace("/run/onionbalance/", &here)
            .replace("/etc/onionbraid/", &here)
            .replace("/run/tor/", &here)
            .replace("[::]:9036", "127.0.0.1:0")
    }

    /// A container's arguments, moved likewise. The test names tor's socket.
    pub fn arguments(files: &Install, container: &Value) -> Vec<String> {
        let arguments = container["args"].as_array().unwrap().iter().map(|each| each.as_str().unwrap());
        arguments.filter(|each| *each != "--socket=").map(|each| Self::moved(files, each)).collect()
    }

    /// Puts the entries of an installed ConfigMap where the moved pod looks for its config.
    pub fn mount_config(&self, files: &Install, suffix: &str) {
        for (name, text) in self.get("configmap", suffix)["data"].as_object().unwrap() {
            files.write(&format!("config/{name}"), &Self::moved(files, text.as_str().unwrap()));
        }
    }
}

/// All scenarios run side by side, and dozens of helms at once would starve the daemons of the others.
fn take_turn() -> MutexGuard<'static, ()> {
    static HELM: Mutex<()> = Mutex::new(());
    HELM.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn by_kind_and_name(manifest: &str) -> Value {
    let mut objects = json!({});
    for document in serde_yaml::Deserializer::from_str(manifest) {
        let object = Value::deserialize(document).unwrap();
        let Some(kind) = object["kind"].as_str() else { continue };
        let name = format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap());
        assert!(objects.get(&name).is_none(), "{name} is made twice");
        objects[name] = object;
    }
    objects
}

/// Adds the key's Secret to `values`, which makes the release a balancer.
pub fn with_key(mut values: Value) -> Value {
    values["key"] = json!({"existingSecret": "key"});
    values
}

pub fn pod_of(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

/// Null if the list has no item of that name.
pub fn named<'v>(list: &'v Value, name: &str) -> &'v Value {
    list.as_array().into_iter().flatten().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

/// Whether a mapping of labels that a selector asks for is a part of `labels`.
pub fn selects(wanted: &Value, labels: &Value) -> bool {
    wanted.as_object().unwrap().iter().all(|(name, value)| labels[name] == *value)
}
