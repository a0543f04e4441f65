//! A one-node Kubernetes, in the namespaces and the root that `enter` has made.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use serde_json::Value;

use crate::support::process::{Process, Signal, run};
use crate::support::{in_project, wait_until};

/// That of the bridge, so that pods can reach it. The files in `config` name it too.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);
pub const KUBECONFIG: &str = "/etc/kubernetes/super-admin.conf";
const PODS: &str = "10.200.0.0/24";
const SERVICES: &str = "10.201.0.0/24";
const PKI: &str = "/etc/kubernetes/pki";

pub struct Node {
    daemons: Vec<Process>,
}

/// Gives the network namespace its addresses. Nothing leads out of it.
pub fn wire() {
    let links = output_of("ip -brief link");
    assert!(!links.contains("UP"), "this is not a new network namespace; run scripts/test-node\n{links}");
    output_of("hostname node");
    fs::write("/etc/hosts", format!("127.0.0.1 localhost\n{ADDRESS} node\n")).unwrap();
    output_of("ip link set lo up");
    // Without a hardware address of its own, a bridge takes that of one of its pods, which come and go.
    output_of("ip link add name pods address 02:00:00:00:02:00 type bridge");
    output_of(&format!("ip address add {ADDRESS}/24 dev pods"));
    output_of("ip link set pods up");
    output_of(&format!("ip route add {SERVICES} dev pods"));
}

impl Node {
    /// Returns once pods can run.
    pub fn start() -> Self {
        let mut node = Self { daemons: Vec::new() };
        run(Command::new("cp").arg("-r").arg(in_project("tests/tools/node/config")).arg("/etc/node"));
        node.spawn("containerd --config /etc/node/containerd.toml");
        node.start_control_plane();
        node.await_success("ctr version");
        for image in fs::read_dir("/opt/images").unwrap() {
            output_of(&format!("ctr --namespace k8s.io images import {}", image.unwrap().path().display()));
        }
        node.start_worker();
        node.await_success("kubectl wait node/node --for condition=Ready --timeout 2s");
        node.await_success("kubectl get serviceaccount default");
        std::thread::spawn(keep_pod_logs);
        node
    }

    fn start_control_plane(&mut self) {
        let version = output_of("kubeadm version --output short");
        let cluster = format!("--apiserver-advertise-address {ADDRESS} --kubernetes-version {version}");
        output_of(&format!("kubeadm init phase certs all {cluster} --service-cidr {SERVICES}"));
        output_of(&format!("kubeadm init phase kubeconfig super-admin {cluster}"));

        self.spawn("etcd --data-dir /run/etcd");
        self.spawn(&format!(
            "kube-apiserver --advertise-address {ADDRESS} --etcd-servers http://127.0.0.1:2379
             --service-cluster-ip-range {SERVICES} --authorization-mode RBAC --client-ca-file {PKI}/ca.crt
             --tls-cert-file {PKI}/apiserver.crt --tls-private-key-file {PKI}/apiserver.key
             --kubelet-client-certificate {PKI}/apiserver-kubelet-client.crt
             --kubelet-client-key {PKI}/apiserver-kubelet-client.key
             --service-account-issuer https://kubernetes.default.svc.cluster.local
             --service-account-key-file {PKI}/sa.pub --service-account-signing-key-file {PKI}/sa.key"
        ));
        self.await_success("kubectl get --raw /readyz");
        let alone = format!("--kubeconfig {KUBECONFIG} --leader-elect=false");
        self.spawn(&format!("kube-scheduler {alone}"));
        self.spawn(&format!(
            "kube-controller-manager {alone} --root-ca-file {PKI}/ca.crt
             --service-account-private-key-file {PKI}/sa.key"
        ));
    }

    fn start_worker(&mut self) {
        // Their defaults would ask for more than this process has, which the host may refuse.
        let oom_score = fs::read_to_string("/proc/self/oom_score_adj").unwrap();
        let open_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum.unwrap();
        self.spawn(&format!(
            "kubelet --kubeconfig {KUBECONFIG} --config /etc/node/kubelet.yaml --node-ip {ADDRESS}
             --max-open-files {open_files} --oom-score-adj {oom_score}"
        ));
        self.spawn("coredns -conf /etc/node/Corefile");
        self.await_success("kubectl get node/node");
        // The size of the connection table is a setting of the host.
        self.spawn(&format!(
            "kube-proxy --kubeconfig {KUBECONFIG} --cluster-cidr {PODS} --conntrack-max-per-core 0
             --oom-score-adj {oom_score}"
        ));
    }

    fn spawn(&mut self, line: &str) {
        let mut command = command(line);
        let log = Path::new("/var/log").join(command.get_program()).with_extension("log");
        self.daemons.push(Process::spawn(&mut command, &log));
    }

    #[track_caller]
    fn await_success(&mut self, line: &str) {
        wait_until(&format!("`{line}` to succeed"), 240, || {
            assert!(self.daemons.iter_mut().all(Process::is_running), "one of the node's daemons has ended");
            command(line).output().unwrap().status.success()
        });
    }
}

/// `line` is split at white space.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env("KUBECONFIG", KUBECONFIG);
    command
}

#[track_caller]
pub fn output_of(line: &str) -> String {
    run(&mut command(line))
}

/// Sends `signal` to the first process of each of the pod's containers.
pub fn signal_containers(pod: &Value, signal: Signal) {
    let tasks = output_of("ctr --namespace k8s.io tasks list");
    for status in pod["status"]["containerStatuses"].as_array().unwrap() {
        let id = status["containerID"].as_str().unwrap().trim_start_matches("containerd://");
        let task = tasks.lines().find_map(|line| line.strip_prefix(id)).unwrap();
        let pid = task.split_whitespace().next().unwrap().parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
    }
}

/// The kubelet deletes a container's log along with its pod, so each gets a second name in `/var/log/kept`.
fn keep_pod_logs() {
    let kept = Path::new("/var/log/kept");
    fs::create_dir_all(kept).unwrap();
    loop {
        for link in fs::read_dir("/var/log/containers").into_iter().flatten().flatten() {
            if let Ok(log) = fs::read_link(link.path()) {
                _ = fs::hard_link(log, kept.join(link.file_name()));
            }
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}
