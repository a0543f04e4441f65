//! The guards of the main pod's tor, kept by the chart's containers with the chart's rights. The test plays tor.

use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::chart_release::{NAME, Release, named, pod_of, with_key};
use crate::support::cluster::Cluster;
use crate::support::daemon::Install;
use crate::support::guards::{new_sample, relays_in};
use crate::support::process::{Process, Signal, run};

const SECRET: &str = "edge-onionbraid-guards";

struct Installed<'a> {
    release: Release<'a>,
    spec: Value,
    kubeconfig: PathBuf,
}

struct Pod {
    name: String,
    /// The init container, and later the one beside tor.
    container: Process,
    files: Install,
}

impl<'a> Installed<'a> {
    fn new(cluster: &'a Cluster, values: &Value) -> Self {
        let release = Release::new(cluster);
        release.install(values);
        let spec = pod_of(&release.get("deployment", "")).clone();
        Self { kubeconfig: release.kubeconfig(&release.files), spec, release }
    }

    fn run(&self, files: &Install, pod: &str, container: &Value) -> Process {
        let arguments = Release::arguments(files, container).into_iter();
        let mut command = files.command();
        command.args(arguments.map(|each| each.replace("$(POD_NAME)", pod)));
        files.spawn(command.env("KUBECONFIG", &self.kubeconfig))
    }

    fn create(&self, name: &str) -> Pod {
        self.release.tenant.run_pod(name, Ipv4Addr::LOCALHOST);
        self.initialize(name)
    }

    fn initialize(&self, name: &str) -> Pod {
        let files = Install::empty();
        let container = self.run(&files, name, named(&self.spec["initContainers"], "restore-guards"));
        Pod { name: name.to_owned(), container, files }
    }

    /// Returns the guards that its tor has, once they are kept.
    fn start_tor(&self, pod: &mut Pod) -> Vec<String> {
        assert!(pod.container.exit_status().success());
        let state = pod.files.path("data/state");
        if fs::read(&state).unwrap_or_default().is_empty() {
            pod.files.write("data/state", &new_sample());
        }
        pod.container = self.run(&pod.files, &pod.name, named(&self.spec["containers"], "keep-guards"));
        pod.container.await_log("guards are kept", 1, 90);
        relays_in(&fs::read_to_string(state).unwrap())
    }

    fn start(&self, name: &str) -> (Pod, Vec<String>) {
        let mut pod = self.create(name);
        let guards = self.start_tor(&mut pod);
        (pod, guards)
    }
}

pub fn ten_rollouts_use_the_guards_of_the_first(cluster: &Cluster) {
    let values = with_key(json!({}));
    let chart = Installed::new(cluster, &values);
    let (mut old, mut old_guards) = chart.start("pod-0");
    let mut seen = BTreeSet::from([old_guards.clone()]);
    for number in 1..=10 {
        if number == 4 {
            chart.release.install(&with_key(json!({"podAnnotations": {"round": "4"}})));
        } else if number == 7 {
            let mut helm = cluster.tool("helm");
            let namespace = &chart.release.tenant.namespace;
            run(helm.args(["uninstall", "edge", "--namespace", namespace]));
            chart.release.install(&values);
            chart.release.kubeconfig(&chart.release.files);
        }
        let (new, guards) = chart.start(&format!("pod-{number}"));
        assert_ne!(guards, old_guards);
        seen.insert(guards.clone());
        chart.release.tenant.remove_pod(&old.name);
        (old, old_guards) = (new, guards);
    }
    assert_eq!(seen.len(), 2);

    // tor saves its state as it stops.
    let last = new_sample();
    old.container.signal(Signal::STOP);
    old.files.write("data/state", &last);
    old.container.signal(Signal::TERM);
    old.container.signal(Signal::CONT);
    assert!(old.container.exit_status().success());
    assert_eq!(chart.release.tenant.places(SECRET)["0"], format!("Pod pod-10\n{last}"));
}

pub fn a_place_is_held_by_one_pod_until_that_has_ended(cluster: &Cluster) {
    let chart = Installed::new(cluster, &json!({}));
    let tenant = &chart.release.tenant;
    let names = ["a", "b", "c", "d"];
    names.iter().for_each(|name| tenant.run_pod(name, Ipv4Addr::LOCALHOST));
    let mut pods = names.map(|name| chart.initialize(name));
    let guards = pods.each_mut().map(|pod| chart.start_tor(pod));
    assert_eq!(tenant.places(SECRET).len(), 4);

    let evicted = json!({"status": {"phase": "Failed"}}).to_string();
    tenant.kubectl(&["patch", "pod/c", "--subresource=status", "--type=merge", "-p", &evicted]);
    let (_e, inherited) = chart.start("e");
    assert_eq!(inherited, guards[2]);

    tenant.kubectl(&["delete", "pod/b", "--wait=false"]);
    let mut next = chart.create("f");
    next.container.await_log("a pod that is leaving still uses them", 1, 90);
    tenant.remove_pod("b");
    assert_eq!(chart.start_tor(&mut next), guards[1]);
    assert_eq!(tenant.places(SECRET).len(), 4);
}

pub fn a_missing_secret_is_waited_for_and_a_damaged_one_is_mended(cluster: &Cluster) {
    let values = with_key(json!({}));
    let chart = Installed::new(cluster, &values);
    let tenant = &chart.release.tenant;
    tenant.kubectl(&["delete", "secret", SECRET]);
    let mut first = chart.create("first");
    first.container.await_log("`helm upgrade` makes it again", 1, 90);
    chart.release.install(&values);
    let guards = chart.start_tor(&mut first);
    tenant.remove_pod("first");
    drop(first);

    let cut = format!("Pod ../../secrets\n{}", &tenant.places(SECRET)["0"]["Pod first\n".len()..][..300]);
    let patch = json!({"stringData": {"0": cut, "note": "not a place"}}).to_string();
    tenant.kubectl(&["patch", "secret", SECRET, "-p", &patch]);
    let mut second = chart.create("second");
    second.container.await_log("is damaged", 1, 90);
    assert_eq!(chart.start_tor(&mut second), guards[..2]);
    assert_eq!(tenant.places(SECRET)["note"], "not a place");
}

pub fn a_balancer_gets_at_no_other_secret_and_only_its_keepers_have_a_token(cluster: &Cluster) {
    let Installed { release, spec, .. } = Installed::new(cluster, &with_key(json!({})));
    let account = format!("--as=system:serviceaccount:{}:{NAME}", release.tenant.namespace);
    for question in ["get secret/key", "list secrets", "create secrets", "list pods"] {
        let mut kubectl = release.tenant.command();
        let answer = kubectl.args(["auth", "can-i", &account]).args(question.split(' ')).output().unwrap();
        assert_eq!(answer.stdout, b"no\n", "{question}");
    }
    assert_eq!(spec["automountServiceAccountToken"], false);
    for (container, has_token) in [("onionbraid", false), ("tor", false), ("keep-guards", true)] {
        let mounts = &named(&spec["containers"], container)["volumeMounts"];
        assert_eq!(named(mounts, "guards-token").is_object(), has_token, "{container}");
    }
    for other in [json!({"persistence": {"enabled": true}}), json!({"tor": {"external": {"host": "tor"}}})] {
        let objects = release.render(&with_key(other)).to_string();
        assert!(!objects.contains("guards"), "{objects}");
    }
}
