use serde_json::json;

use crate::start;
use crate::support::cluster::Cluster;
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

    // A write without a change would undo this edit.
    tenant.kubectl(&["patch", "configmap/shop-onion", "-p", r#"{"data": {"ready": "edited"}}"#]);
    for (number, name) in [(1, "one"), (2, "two")] {
        tenant.annotate(&format!("status-configmap: shop-onion\nstray-{name}: {number}"));
        tenant.await_event("InvalidConfig", name, 1);
    }
    assert_eq!(map()["data"]["ready"], "edited");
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
