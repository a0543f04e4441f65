//! A real kube-apiserver and etcd on loopback, with the objects that tor-controller would make.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::daemon::Install;
use super::keys::KeyFile;
use super::process::{Process, free_port, run};
use super::{in_project, scratch, wait_until};

pub struct Cluster {
    pub server: Process,
    _etcd: Process,
    pub port: u16,
    etcd_url: String,
    namespaces: AtomicUsize,
    dir: TempDir,
}

/// A namespace with the OnionBalancedService `shop`, and its balancer's service account.
pub struct Tenant<'a> {
    pub cluster: &'a Cluster,
    pub namespace: String,
}

/// Records each write of a service account.
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, userGroups: ['system:serviceaccounts'], verbs: [create, update, patch, delete, deletecollection]}
";

/// Whether the programs are there. If not it says so loudly, and under CI it fails.
pub fn is_available() -> bool {
    let path = std::env::var_os("PATH").unwrap();
    let lacks = |program: &&str| !std::env::split_paths(&path).any(|folder| folder.join(program).exists());
    let missing: Vec<_> =
        ["etcd", "kube-apiserver", "kubectl", "helm", "openssl"].into_iter().filter(lacks).collect();
    if !missing.is_empty() {
        super::skip(&format!("every test against a Kubernetes API server needs {missing:?}"));
    }
    missing.is_empty()
}

impl Cluster {
    pub fn launch() -> Self {
        let dir = scratch();
        let port = free_port();
        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        run(Command::new("openssl").args(["genrsa", "-out", "sa.key", "2048"]).current_dir(&dir));
        fs::write(dir.path().join("tokens.csv"), "admin-token,admin,admin,system:masters\n").unwrap();
        fs::write(dir.path().join("audit.yaml"), AUDIT_POLICY).unwrap();
        let etcd = format!(
            "--data-dir etcd --listen-client-urls {etcd_url} --advertise-client-urls {etcd_url} --listen-peer-urls {peer_url}"
        );
        let _etcd = Process::spawn(
            Command::new("etcd").args(etcd.split(' ')).current_dir(&dir),
            &dir.path().join("etcd.log"),
        );
        let server = spawn_server(dir.path(), &etcd_url, port);
        let cluster = Self { server, _etcd, port, etcd_url, namespaces: 0.into(), dir };
        cluster.write_kubeconfig(&cluster.kubeconfig(), "admin-token");
        cluster.await_ready();
        // The variable lets the operator's own definition stand in for ours.
        let crd = std::env::var_os("ONIONBRAID_TEST_CRD")
            .map_or(in_project("fixtures/kubernetes/crd.yaml"), PathBuf::from);
        run(cluster.tool("kubectl").args(["create", "-f"]).arg(crd));
        wait_until("the resource to be served", 60, || cluster.succeeds(&["get", "onionbalancedservices"]));
        cluster
    }

    pub fn restart(&mut self) {
        self.server.kill();
        self.server = spawn_server(self.dir.path(), &self.etcd_url, self.port);
        self.await_ready();
    }

    fn await_ready(&self) {
        wait_until("the API server", 180, || {
            self.ca().exists() && self.succeeds(&["get", "--raw", "/readyz"])
        });
    }

    fn succeeds(&self, args: &[&str]) -> bool {
        self.tool("kubectl").args(args).output().unwrap().status.success()
    }

    /// kubectl or helm, as the administrator of this cluster and of no other.
    pub fn tool(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("KUBECONFIG", self.kubeconfig()).env("HOME", self.dir.path());
        command
    }

    pub fn ca(&self) -> PathBuf {
        self.dir.path().join("certs/apiserver.crt")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    pub fn write_kubeconfig(&self, path: &Path, token: &str) {
        write_kubeconfig(
            path,
            json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": self.ca()}),
            token,
        );
    }

    /// The audit records of all that the service accounts of a namespace have tried to write.
    pub fn writes_from(&self, namespace: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.dir.path().join("audit.log")).unwrap_or_default();
        let account = format!("\"username\":\"system:serviceaccount:{namespace}:");
        let lines = log.lines().filter(|line| line.contains(&account));
        // The last may be half written.
        lines.filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// An empty namespace that enforces the restricted Pod Security profile.
    pub fn namespace(&self) -> Tenant<'_> {
        let tenant = Tenant {
            cluster: self,
            namespace: format!("n{}", self.namespaces.fetch_add(1, Ordering::Relaxed)),
        };
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        tenant.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": tenant.namespace, "labels": labels}}));
        tenant
    }

    pub fn tenant(&self, backends: usize) -> Tenant<'_> {
        let tenant = self.namespace();
        tenant.apply("fixtures/kubernetes/access.yaml");
        tenant.create_shop(backends);
        tenant
    }
}

impl Tenant<'_> {
    pub fn command(&self) -> Command {
        let mut kubectl = self.cluster.tool("kubectl");
        kubectl.args(["--namespace", &self.namespace]);
        kubectl
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        run(self.command().args(args))
    }

    /// Null if it is not there.
    pub fn get(&self, what: &str) -> Value {
        let text = self.kubectl(&["get", what, "-o", "json", "--ignore-not-found", "--show-managed-fields"]);
        serde_json::from_str(&text).unwrap_or_default()
    }

    pub fn apply(&self, project_file: &str) {
        run(self.command().args(["apply", "-f"]).arg(in_project(project_file)));
    }

    pub fn create(&self, object: &Value) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, object.to_string()).unwrap();
        run(self.command().args(["create", "-f"]).arg(file.path()));
    }

    pub fn create_shop(&self, backends: usize) {
        self.create(&json!({
            "apiVersion": "tor.k8s.torproject.org/v1alpha2", "kind": "OnionBalancedService",
            "metadata": {"name": "shop"}, "spec": {"backends": backends},
        }));
    }

    pub fn patch_status(&self, status: Value) {
        let patch = json!({"status": status}).to_string();
        self.kubectl(&["patch", "obs/shop", "--subresource=status", "--type=merge", "-p", &patch]);
    }

    /// Gives `shop-tor-obb-1` and so on these hostnames.
    pub fn set_backends(&self, hostnames: impl IntoIterator<Item = impl ToString>) {
        let mut backends = json!({});
        for (number, hostname) in (1..).zip(hostnames) {
            backends[format!("shop-tor-obb-{number}")] = json!({"hostname": hostname.to_string()});
        }
        self.patch_status(json!({"backends": backends}));
    }

    pub fn annotate(&self, config: &str) {
        self.kubectl(&["annotate", "--overwrite", "obs/shop", &format!("onionbraid/config={config}")]);
    }

    /// Waits until Events of that reason, with `text` in their message, add up to `count`.
    #[track_caller]
    pub fn await_event(&self, reason: &str, text: &str, count: u64) {
        wait_until(&format!("{count} of the Event {reason} with {text:?}"), 90, || {
            self.events(reason, text).iter().map(|event| event["count"].as_u64().unwrap()).sum::<u64>()
                >= count
        });
    }

    pub fn events(&self, reason: &str, text: &str) -> Vec<Value> {
        let all = self.get("events")["items"].as_array().cloned().unwrap_or_default();
        all.into_iter()
            .filter(|event| event["reason"] == reason && event["message"].as_str().unwrap().contains(text))
            .collect()
    }

    pub fn token(&self, account: &str) -> String {
        self.kubectl(&["create", "token", account]).trim().to_owned()
    }

    /// The daemon with the operator's arguments and the account's token, and all else inside `install`.
    pub fn pod(&self, account: &str, install: &Install, tor_socket: &Path) -> Command {
        self.cluster.write_kubeconfig(&install.path("kubeconfig"), &self.token(account));
        pod(install, &self.namespace, tor_socket)
    }
}

/// Expects `kubeconfig` and `key/privateKeyFile` in `install`.
pub fn pod(install: &Install, namespace: &str, tor_socket: &Path) -> Command {
    let mut command = install.daemon(tor_socket);
    command.args([
        "-name",
        "shop",
        "-namespace",
        namespace,
        "--key",
        "key/privateKeyFile",
        "--listen",
        "127.0.0.1:0",
    ]);
    command.env("KUBECONFIG", install.path("kubeconfig"));
    command.env("ONIONBALANCE_STATUS_SOCKET_LOCATION", install.path("status"));
    command
}

/// Fills the folder `key` as the kubelet does: a new hidden folder, and then one link is swapped.
pub fn mount_secret(install: &Install, key: &KeyFile, others: &[(&str, &str)]) {
    use std::os::unix::fs::symlink;
    let version = format!("..{:08x}", rand::random::<u32>());
    let files = others
        .iter()
        .map(|(name, text)| (*name, text.as_bytes()))
        .chain([("privateKeyFile", &key.bytes[..])]);
    fs::create_dir_all(install.path("key").join(&version)).unwrap();
    for (name, bytes) in files.clone() {
        fs::write(install.path("key").join(&version).join(name), bytes).unwrap();
    }
    symlink(&version, install.path("key/..data_tmp")).unwrap();
    fs::rename(install.path("key/..data_tmp"), install.path("key/..data")).unwrap();
    for (name, _) in files {
        _ = symlink(format!("..data/{name}"), install.path("key").join(name));
    }
}

pub fn write_kubeconfig(path: &Path, cluster: Value, token: &str) {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    super::keys::write_private(path, config.to_string().as_bytes());
}

fn spawn_server(dir: &Path, etcd_url: &str, port: u16) -> Process {
    let args = format!(
        "--etcd-servers={etcd_url} --bind-address=127.0.0.1 --secure-port={port} --advertise-address=127.0.0.1 \
         --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/20 --cert-dir=certs \
         --audit-policy-file=audit.yaml --audit-log-path=audit.log \
         --authorization-mode=RBAC --token-auth-file=tokens.csv --service-account-issuer=https://kubernetes.default.svc \
         --service-account-key-file=sa.key --service-account-signing-key-file=sa.key"
    );
    Process::spawn(
        Command::new("kube-apiserver").args(args.split(' ')).current_dir(dir),
        &dir.join("server.log"),
    )
}
