use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::start;
use crate::support::cluster::{Cluster, Tenant, mount_secret};
use crate::support::process::{Process, Signal};
use crate::support::scene::Scene;
use crate::support::wait_until;

fn refuse_uploads(scene: &Scene) {
    scene.tor.script(|line| line.starts_with("+HSPOST").then(|| "554 Invalid descriptor\r\n".to_owned()));
}

pub fn events_tell_only_what_has_happened_and_fold(cluster: &Cluster) {
    let tenant = cluster.tenant(2);
    let scene = Scene::new(2);
    tenant.set_backends(scene.addresses());
    let version = || tenant.get("obs/shop")["metadata"]["resourceVersion"].clone();
    let before = version();
    refuse_uploads(&scene);
    let _daemon = start(&tenant, &scene);
    tenant.await_event("PublishFailed", "", 16);
    assert_eq!((tenant.events("PublishFailed", "").len(), tenant.events("Published", "").len()), (1, 0));

    scene.tor.script(|_| None);
    tenant.await_event("Published", "backends: 2", 2);
    let described = tenant.kubectl(&["describe", "obs/shop"]);
    assert!(described.contains("BackendAdded") && described.contains("Published"), "{described}");
    assert_eq!((tenant.events("Published", "").len(), version()), (1, before));
    assert!(!tenant.get("events").to_string().contains(&scene.addresses()[0].bare()));

    // An Event that has expired is made again.
    tenant.kubectl(&["delete", "events", "--all"]);
    tenant.set_backends([scene.addresses()[0].to_string(), String::new()]);
    tenant.await_event("BackendRemoved", "obb-2", 1);
    tenant.set_backends(scene.addresses());
    tenant.await_event("BackendAdded", "obb-2", 2);
}

pub fn the_config_map_follows_confirmations_and_takes_nobody_elses_place(cluster: &Cluster) {
    let tenant = cluster.tenant(2);
    let scene = Scene::new(2);
    tenant.apply("deploy/tor-controller/status-role.yaml");
    tenant.set_backends(&scene.addresses()[..1]);
    tenant.annotate("status-configmap: shop-onion");
    refuse_uploads(&scene);
    let daemon = start(&tenant, &scene);
    tenant.await_event("PublishFailed", "", 1);
    let map = || tenant.get("configmap/shop-onion");
    assert!(map().is_null());

    tenant.kubectl(&["create", "configmap", "shop-onion", "--from-literal=theirs=1"]);
    scene.tor.script(|_| None);
    daemon.await_log("it belongs to something else", 1, 60);
    assert_eq!(map()["data"], json!({"theirs": "1"}));

    tenant.kubectl(&["delete", "configmap/shop-onion"]);
    let hostname = scene.key.address.to_string();
    let data = |count: &str| json!({"hostname": hostname, "ready": "true", "reachable": "unknown", "backends": count, "backendsUp": count});
    wait_until("the ConfigMap", 30, || map()["data"] == data("1"));
    let metadata = map()["metadata"].clone();
    assert_eq!(metadata["ownerReferences"][0]["uid"], tenant.get("obs/shop")["metadata"]["uid"]);
    assert_eq!(
        [&metadata["managedFields"][0]["manager"], &metadata["managedFields"][0]["operation"]],
        ["onionbraid", "Apply"]
    );

    // Changes to other things write nothing, and an edit is put right.
    for (number, name) in [(1, "one"), (2, "two")] {
        tenant.annotate(&format!("status-configmap: shop-onion\nstray-{name}: {number}"));
        tenant.await_event("InvalidConfig", name, 1);
    }
    let reads = config_map_requests(&tenant).dry_runs;
    wait_until("two more reads", 60, || config_map_requests(&tenant).dry_runs >= reads + 2);
    assert_eq!(config_map_requests(&tenant).writes, 1);
    tenant.kubectl(&["patch", "configmap/shop-onion", "-p", r#"{"data": {"ready": "edited"}}"#]);
    wait_until("the edit to be undone", 60, || map()["data"] == data("1"));
    tenant.set_backends(scene.addresses());
    wait_until("the new counts", 30, || map()["data"] == data("2"));

    // A drained backend is not up, here as in the metrics.
    tenant.annotate("status-configmap: shop-onion\nbackends: {shop-tor-obb-1: {drain: true}}");
    wait_until("the drained backend to leave the count", 30, || map()["data"]["backendsUp"] == "1");
    assert_eq!(map()["data"]["backends"], "2");
}

pub fn events_name_a_wrong_ob_config(cluster: &Cluster) {
    let tenant = cluster.tenant(2);
    let scene = Scene::new(2);
    scene.tor.open_socks(&scene.backends[1..]);
    tenant.set_backends(scene.addresses());
    tenant.annotate("health-check: {interval: 1s}");
    let _daemon = start(&tenant, &scene);
    tenant.await_event("WrongObConfig", "ob_config", 1);
    tenant.await_event("BackendUnhealthy", "obb-2 is down: its ob_config", 1);
    assert!(!tenant.get("events").to_string().contains(&scene.addresses()[1].bare()));
}

pub fn events_and_the_config_map_say_whether_visitors_get_a_page(cluster: &Cluster) {
    let tenant = cluster.tenant(2);
    let scene = Scene::new(2);
    scene.tor.open_socks(&[]);
    tenant.apply("deploy/tor-controller/status-role.yaml");
    tenant.set_backends(scene.addresses());
    tenant.annotate("status-configmap: shop-onion\nhealth-check: {interval: 1s}");
    let _daemon = start(&tenant, &scene);
    let data = || tenant.get("configmap/shop-onion")["data"].clone();
    tenant.await_event("Reachable", "new visitors get a page", 1);
    wait_until("a yes in the ConfigMap", 30, || data()["reachable"] == "yes");

    scene.tor.state().client.is_every_backend_dead = true;
    tenant.await_event("Unreachable", "no backend works", 1);
    wait_until("a no in the ConfigMap", 30, || data()["reachable"] == "no");
    assert_eq!(data()["ready"], "true");
}

pub fn replicas_count_each_occurrence_once(cluster: &Cluster) {
    let tenant = cluster.tenant(2);
    let scenes = two_replicas(2);
    tenant.set_backends(scenes[0].addresses());
    let _daemons = scenes.each_ref().map(|scene| start(&tenant, scene));
    let await_both = |indices: &[usize]| scenes.iter().for_each(|scene| scene.await_only(indices));
    await_both(&[0, 1]);
    for round in 1..=2 {
        tenant.await_event("BackendAdded", "obb-2", round);
        tenant.set_backends([scenes[0].addresses()[0].to_string(), String::new()]);
        await_both(&[0]);
        tenant.await_event("BackendRemoved", "obb-2", round);
        tenant.set_backends(scenes[0].addresses());
        await_both(&[0, 1]);
    }

    // A replica writes its Events in order, so one that only it can raise shows that the rest are written.
    tenant.annotate("authorized-clients: .");
    for (scene, file) in scenes.iter().zip(["first.auth", "second.auth"]) {
        mount_secret(&scene.install, &scene.key, &[(file, "")]);
        tenant.await_event("InvalidConfig", file, 1);
    }
    assert_eq!(counts(&tenant, "BackendAdded", "obb-1"), [1]);
    assert_eq!(counts(&tenant, "BackendRemoved", "obb-2"), [2]);
    assert_eq!(counts(&tenant, "BackendAdded", "obb-2"), [3]);
}

pub fn a_later_pod_adds_to_the_count_of_an_earlier_one(cluster: &Cluster) {
    let tenant = cluster.tenant(2);
    let scene = Scene::new(2);
    tenant.set_backends(scene.addresses());
    let mut earlier = start(&tenant, &scene);
    await_counts(&tenant, "BackendAdded", "obb-1", 1);
    await_counts(&tenant, "BackendAdded", "obb-2", 1);
    earlier.kill();
    let long_ago = "2020-01-01T00:00:00Z";
    let rewrite = |backend: &str, fields: Value| {
        let event = &tenant.events("BackendAdded", backend)[0];
        let name = event["metadata"]["name"].as_str().unwrap();
        tenant.kubectl(&["patch", "event", name, "-p", &fields.to_string()]);
    };
    rewrite("obb-1", json!({"count": 7, "firstTimestamp": long_ago, "lastTimestamp": long_ago}));
    rewrite("obb-2", json!({"count": 7, "firstTimestamp": long_ago}));

    // The earlier pod has only just counted the second backend, so that is the same occurrence. The next is not.
    let _later = start(&tenant, &scene);
    await_counts(&tenant, "BackendAdded", "obb-1", 8);
    wait_until("both backends to be up", 60, || {
        let backends = scene.install.status()["services"][0]["instances"].clone();
        backends[0]["state"] == "up" && backends[1]["state"] == "up"
    });
    tenant.set_backends([scene.addresses()[0].to_string(), String::new()]);
    tenant.await_event("BackendRemoved", "obb-2", 1);
    assert_eq!(counts(&tenant, "BackendAdded", "obb-2"), [7]);
    tenant.set_backends(scene.addresses());
    await_counts(&tenant, "BackendAdded", "obb-2", 8);
}

pub fn a_ready_replica_overrules_an_unready_one_while_it_lives(cluster: &Cluster) {
    let tenant = cluster.tenant(1);
    let scenes = two_replicas(1);
    let [mut ready, _unready] = start_private_replicas(&tenant, &scenes);
    let map = || tenant.get("configmap/shop-onion");

    // Without its clients' keys, a replica publishes what nobody can read.
    mount_secret(&scenes[1].install, &scenes[1].key, &[("editor.auth", "")]);
    await_readiness(&scenes[1], false);
    // Each round of the dispute is two writes, and these rounds outlast the time after which one replica takes over.
    let mut versions = BTreeSet::new();
    wait_until("four rounds of dispute", 180, || {
        let map = map();
        assert_eq!(map["data"]["ready"], "true");
        versions.insert(map["metadata"]["resourceVersion"].to_string());
        versions.len() > 8
    });

    ready.kill();
    wait_until("the live replica's word", 120, || map()["data"]["ready"] == "false");
    wait_until("the mark to go", 60, || map()["metadata"]["annotations"].is_null());
}

pub fn what_a_dead_replica_wrote_is_put_right(cluster: &Cluster) {
    let tenant = cluster.tenant(1);
    let scenes = two_replicas(1);
    let [survivor, mut doomed] = start_private_replicas(&tenant, &scenes);
    let data = || tenant.get("configmap/shop-onion")["data"].clone();

    // The survivor cannot answer for a while, so the other gets its word in.
    survivor.signal(Signal::STOP);
    mount_secret(&scenes[1].install, &scenes[1].key, &[("editor.auth", "")]);
    wait_until("the unready replica's word", 120, || data()["ready"] == "false");
    doomed.kill();
    survivor.signal(Signal::CONT);
    wait_until("the survivor's word", 45, || data()["ready"] == "true");
}

struct Requests {
    dry_runs: usize,
    writes: usize,
}

/// Those that the pod has made so far, by the API server's audit log.
fn config_map_requests(tenant: &Tenant) -> Requests {
    let mut records = tenant.cluster.writes_from(&tenant.namespace);
    records.retain(|record| record["objectRef"]["resource"] == "configmaps");
    let is_dry_run = |record: &&Value| record["requestURI"].as_str().unwrap().contains("dryRun=All");
    let dry_runs = records.iter().filter(is_dry_run).count();
    Requests { dry_runs, writes: records.len() - dry_runs }
}

/// They have one key and the same backends, and each has a tor of its own.
fn two_replicas(backends: u64) -> [Scene; 2] {
    let first = Scene::new(backends);
    let second = Scene { key: first.key.clone(), ..Scene::new(backends) };
    [first, second]
}

/// Returns once both have found themselves ready.
fn start_private_replicas(tenant: &Tenant, scenes: &[Scene; 2]) -> [Process; 2] {
    tenant.apply("deploy/tor-controller/status-role.yaml");
    tenant.set_backends(scenes[0].addresses());
    tenant.annotate("status-configmap: shop-onion\nauthorized-clients: .");
    assert_eq!(scenes[0].install.run(&["client-key", "editor"]).0, 0);
    let client = fs::read_to_string(scenes[0].install.path("editor.auth")).unwrap();
    let spawn = |Scene { install, key, tor, .. }: &Scene| {
        mount_secret(install, key, &[("editor.auth", &client)]);
        install.spawn(&mut tenant.pod("shop-tor-sa", install, &tor.socket()))
    };
    let first = spawn(&scenes[0]);
    wait_until("the ConfigMap", 60, || tenant.get("configmap/shop-onion")["data"]["ready"] == "true");
    let second = spawn(&scenes[1]);
    await_readiness(&scenes[1], true);
    // A replica keeps the ConfigMap whenever it writes Events, and only the second can raise this one.
    mount_secret(&scenes[1].install, &scenes[1].key, &[("editor.auth", &client), ("empty.auth", "")]);
    tenant.await_event("InvalidConfig", "empty.auth", 1);
    [first, second]
}

#[track_caller]
fn await_readiness(scene: &Scene, wanted: bool) {
    wait_until("a replica's readiness", 60, || scene.install.status()["services"][0]["ready"] == wanted);
}

/// One for each Event of that reason with `text` in its message.
fn counts(tenant: &Tenant, reason: &str, text: &str) -> Vec<u64> {
    tenant.events(reason, text).iter().map(|event| event["count"].as_u64().unwrap()).collect()
}

#[track_caller]
fn await_counts(tenant: &Tenant, reason: &str, text: &str, count: u64) {
    tenant.await_event(reason, text, count);
    assert_eq!(counts(tenant, reason, text), [count]);
}
