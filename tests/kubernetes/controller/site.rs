//! One installation of the controller, with the rights that the docs give it, and the Services of its tenants.

use std::path::Path;
use std::process::Command;

use data_encoding::BASE64;
use onionbraid::crypto::{FrontendKey, OnionAddress};
use serde_json::{Value, json};

use super::api::Api;
use crate::support::cluster::{Cluster, Tenant};
use crate::support::daemon::{Http, Install};
use crate::support::process::Process;
use crate::support::scripted::ScriptedTor;
use crate::support::{wait_for, wait_until};

pub const IMAGE: &str = "registry.invalid/onionbraid:1";
pub const PATIENCE: u64 = 90;

pub struct Site<'a> {
    pub api: Api,
    /// The controller's namespace.
    pub own: Tenant<'a>,
    /// The one namespace that it may serve, unless it is given more.
    pub tenant: Tenant<'a>,
    pub tor: ScriptedTor,
}

pub struct Replica {
    pub process: Process,
    pub http: Http,
    pub install: Install,
}

impl<'a> Site<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let site = Self {
            api: Api::new(cluster),
            own: cluster.namespace(),
            tenant: cluster.namespace(),
            tor: ScriptedTor::start(100, &[]),
        };
        for name in ["default", "controller"] {
            site.api.create(&site.own_path("serviceaccounts"), &json!({"metadata": {"name": name}}));
        }
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        let in_cluster = [
            rule("", "services", "list watch"),
            rule("", "services/status", "patch"),
            rule("", "events", "create"),
        ];
        site.grant(rbac, "ClusterRole", json!(in_cluster));
        site.grant(&format!("{rbac}/namespaces/{}", site.own.namespace), "Role", own_rules());
        site
    }

    fn grant(&self, path: &str, kind: &str, rules: Value) {
        let name = &self.own.namespace;
        let resource = kind.to_lowercase();
        self.api.create(&format!("{path}/{resource}s"), &json!({"metadata": {"name": name}, "rules": rules}));
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": "controller", "namespace": name}],
        });
        self.api.create(&format!("{path}/{resource}bindings"), &binding);
    }

    pub fn own_path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.own.namespace)
    }

    pub fn deployments_path(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments", self.own.namespace)
    }

    pub fn start(&self, args: &[&str]) -> Replica {
        self.start_on(Install::empty(), &self.tor.socket(), args)
    }

    pub fn start_on(&self, install: Install, tor: &Path, args: &[&str]) -> Replica {
        let process = install.spawn(self.command(&install, tor).args(args));
        Replica { http: Http::of(&process), process, install }
    }

    pub fn command(&self, install: &Install, tor: &Path) -> Command {
        self.own.cluster.write_kubeconfig(&install.path("kubeconfig"), &self.own.token("controller"));
        let mut command = install.command();
        command.args(["controller", "--namespace", &self.own.namespace, "--listen", "127.0.0.1:0"]);
        command.args(["--allow-namespace", &self.tenant.namespace, "-p", "0", "-s"]).arg(tor);
        command.env("ONIONBRAID_BACKEND_IMAGE", IMAGE).env("ONIONBRAID_IDENTITY", "only");
        command.env("KUBECONFIG", install.path("kubeconfig"));
        command.env("ONIONBALANCE_STATUS_SOCKET_LOCATION", install.path("status"));
        command
    }

    pub fn service(&self, name: &str) -> Service<'_> {
        self.service_in(&self.tenant.namespace, name)
    }

    pub fn service_in(&self, namespace: &str, name: &str) -> Service<'_> {
        Service { site: self, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// All that the controller has tried to write but the Lease, as "patch services/status web".
    pub fn writes(&self) -> Vec<String> {
        let describe = |record: &Value| {
            let [resource, part, name] = ["resource", "subresource", "name"]
                .map(|key| record["objectRef"][key].as_str().unwrap_or_default());
            format!("{} {resource}/{part} {name}", record["verb"].as_str().unwrap())
        };
        let records = self.own.cluster.writes_from(&self.own.namespace);
        records.iter().filter(|record| !is_of_lease(record)).map(describe).collect()
    }

    /// Lets time pass by the controller's own clock: a renewal takes longer than a pass over every Service.
    pub fn await_renewals(&self, count: usize) {
        let renewals = || {
            let records = self.own.cluster.writes_from(&self.own.namespace);
            records.iter().filter(|record| is_of_lease(record)).count()
        };
        let before = renewals();
        wait_until("the Lease to be renewed", PATIENCE + 5 * count as u64, || renewals() >= before + count);
    }

    #[track_caller]
    pub fn assert_at_rest(&self) {
        self.await_renewals(1);
        let before = self.writes().len();
        self.await_renewals(2);
        assert_eq!(self.writes()[before..], [""; 0], "writes at rest");
    }
}

pub fn own_rules() -> Value {
    json!([
        rule("", "secrets", "get list watch create patch delete"),
        rule("apps", "deployments", "list watch create patch delete"),
        rule("apps", "deployments/scale", "patch"),
        rule("", "pods", "get list watch deletecollection"),
        rule("coordination.k8s.io", "leases", "get create update"),
        rule("", "configmaps", "get"),
    ])
}

fn rule(group: &str, resource: &str, verbs: &str) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs.split(' ').collect::<Vec<_>>()})
}

fn is_of_lease(record: &Value) -> bool {
    record["objectRef"]["resource"] == "leases"
}

/// The spec of a Service of our class, on port 80.
pub fn of_our_class() -> Value {
    json!({
        "type": "LoadBalancer",
        "loadBalancerClass": "onionbraid/onion",
        "allocateLoadBalancerNodePorts": false,
        "ports": [{"port": 80}],
    })
}

pub fn exposed() -> Value {
    json!({"onionbraid/expose": "true"})
}

/// A Service, whether or not it exists, and the controller's objects for it.
pub struct Service<'a> {
    pub site: &'a Site<'a>,
    pub namespace: String,
    pub name: String,
}

impl Service<'_> {
    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/services/{}", self.namespace, self.name)
    }

    pub fn create(self) -> Self {
        self.create_with(json!({}), of_our_class())
    }

    pub fn create_with(self, annotations: Value, spec: Value) -> Self {
        let object = json!({"metadata": {"name": self.name, "annotations": annotations}, "spec": spec});
        self.site.api.create(&format!("/api/v1/namespaces/{}/services", self.namespace), &object);
        self
    }

    pub fn get(&self) -> Value {
        self.site.api.get(&self.path())
    }

    pub fn patch(&self, patch: Value) {
        self.site.api.patch(&self.path(), &patch);
    }

    pub fn configure(&self, config: &str) {
        self.annotate("config", Some(config));
    }

    /// Sets or removes the annotation `onionbraid/NAME`.
    pub fn annotate(&self, name: &str, value: Option<&str>) {
        self.patch(json!({"metadata": {"annotations": {format!("onionbraid/{name}"): value}}}));
    }

    pub fn delete(&self) {
        self.site.api.delete(&self.path());
    }

    /// What `kubectl get svc` shows as EXTERNAL-IP, or null.
    pub fn hostname(&self) -> Value {
        self.get()["status"]["loadBalancer"]["ingress"][0]["hostname"].clone()
    }

    /// Null if it has none of that type.
    pub fn condition(&self, kind: &str) -> Value {
        let service = self.get();
        let mut conditions = service["status"]["conditions"].as_array().into_iter().flatten();
        conditions
            .find(|condition| condition["type"] == format!("onionbraid/{kind}"))
            .cloned()
            .unwrap_or_default()
    }

    /// Waits for that reason in the condition and in an Event, with `text` in the message.
    #[track_caller]
    pub fn await_reason(&self, reason: &str, text: &str) {
        let condition = wait_for(&format!("{} to be {reason} with {text:?}", self.name), PATIENCE, || {
            Some(self.condition("Ready")).filter(|condition| says(condition, reason, text))
        });
        assert_eq!(condition["status"], if reason == "Published" { "True" } else { "False" });
        self.await_event(reason, text);
    }

    #[track_caller]
    pub fn await_event(&self, reason: &str, text: &str) {
        wait_until(&format!("the Event {reason} with {text:?}"), PATIENCE, || {
            self.events().iter().any(|event| says(event, reason, text))
        });
    }

    /// As `kubectl describe` finds them.
    pub fn events(&self) -> Vec<Value> {
        let uid = self.get()["metadata"]["uid"].as_str().unwrap().to_owned();
        let path =
            format!("/api/v1/namespaces/{}/events?fieldSelector=involvedObject.uid={uid}", self.namespace);
        self.site.api.list(&path)
    }

    pub fn selector(&self) -> String {
        format!("onionbraid/service-namespace={},onionbraid/service-name={}", self.namespace, self.name)
    }

    /// Null if it has none.
    pub fn deployment(&self) -> Value {
        let path = format!("{}?labelSelector={}", self.site.deployments_path(), self.selector());
        self.site.api.list(&path).pop().unwrap_or_default()
    }

    pub fn deployment_path(&self) -> String {
        format!(
            "{}/{}",
            self.site.deployments_path(),
            self.deployment()["metadata"]["name"].as_str().unwrap()
        )
    }

    /// Waits for a Deployment that has its first size.
    #[track_caller]
    pub fn await_deployment(&self) -> Value {
        self.await_deployment_where("two backends", |deployment| deployment["spec"]["replicas"] == 2)
    }

    #[track_caller]
    pub fn await_deployment_where(&self, what: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("a Deployment for {} with {what}", self.name), PATIENCE, || {
            Some(self.deployment()).filter(|deployment| !deployment.is_null() && is_so(deployment))
        })
    }

    pub fn key_name(&self) -> String {
        format!("onion-key.{}.{}", self.namespace, self.name)
    }

    pub fn record_name(&self) -> String {
        format!("onion-record.{}.{}", self.namespace, self.name)
    }

    pub fn key_path(&self) -> String {
        self.site.own_path(&format!("secrets/{}", self.key_name()))
    }

    pub fn join_path(&self) -> String {
        self.site.own_path(&format!("secrets/onion-join.{}.{}", self.namespace, self.name))
    }

    /// As an administrator would.
    pub fn put_key(&self, bytes: &[u8]) {
        let secret =
            json!({"metadata": {"name": self.key_name()}, "data": {"privateKeyFile": BASE64.encode(bytes)}});
        self.site.api.create(&self.site.own_path("secrets"), &secret);
    }

    /// That of the key in its Secret.
    #[track_caller]
    pub fn address(&self) -> OnionAddress {
        let key =
            wait_for("a key", PATIENCE, || entry(&self.site.api.get(&self.key_path()), "privateKeyFile"));
        FrontendKey::from_file_bytes(&key).unwrap().address()
    }

    pub fn pods(&self) -> Vec<Value> {
        self.site.api.list(&self.site.own_path(&format!("pods?labelSelector={}", self.selector())))
    }

    /// Waits until nothing is left but the key and the record.
    #[track_caller]
    pub fn await_swept(&self) {
        wait_until(&format!("the backends of {} to go", self.name), PATIENCE, || {
            self.deployment().is_null()
                && self.pods().is_empty()
                && self.site.api.get(&self.join_path()).is_null()
        });
    }
}

fn says(statement: &Value, reason: &str, text: &str) -> bool {
    statement["reason"] == reason && statement["message"].as_str().unwrap().contains(text)
}

pub fn entry(secret: &Value, name: &str) -> Option<Vec<u8>> {
    Some(BASE64.decode(secret["data"][name].as_str()?.as_bytes()).unwrap())
}

/// The values that a Deployment's backends get for that flag.
pub fn flag(deployment: &Value, name: &str) -> Vec<String> {
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let prefix = format!("--{name}=");
    args.iter().filter_map(|arg| arg.as_str().unwrap().strip_prefix(&prefix)).map(str::to_owned).collect()
}
