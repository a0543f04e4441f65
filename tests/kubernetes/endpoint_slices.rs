//! `discover: {endpoint-slices: …}`. The test writes the slices, since no controller runs here.

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, Tenant};
use crate::support::daemon::Install;
use crate::support::joining::Fleet;
use crate::support::process::Signal;
use crate::support::scene::Scene;
use crate::support::scripted_backend::ScriptedBackend;
use crate::support::wait_until;

fn create_slice(tenant: &Tenant, name: &str, service: &str, port: u16, endpoint: Value) {
    tenant.create(&json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
        // The API server takes a loopback address only as a name.
        "addressType": "FQDN",
        "ports": [{"name": "probes", "port": 1}, {"name": "join", "port": port}],
        "endpoints": [endpoint],
    }));
}

/// It has an API server of its own to break.
pub fn every_pod_of_the_service_joins_and_an_outage_changes_nothing(_: &Cluster) {
    let cluster = Cluster::launch();
    let tenant = cluster.namespace();
    let mut scene = Scene::new(4);
    let fleet = Fleet::new(scene.key.address);
    scene.install = Install::new(&[(&scene.key, &[])]);
    scene.install.write("join.secret", &fleet.secret);
    let service = format!("{}/backends", tenant.namespace);
    scene.install.set(&format!("discover: {{endpoint-slices: {service}, secret-file: join.secret}}"));
    let pods = [0, 1, 2, 3].map(|index: u8| {
        ScriptedBackend::start(fleet.address(index), &fleet.secret, u64::from(index) + 1, "pod")
    });
    let pod =
        |index: u8, conditions: Value| json!({"addresses": [Fleet::ip(index)], "conditions": conditions});
    create_slice(&tenant, "ready", "backends", fleet.port, pod(0, json!({"ready": true})));
    create_slice(&tenant, "foreign", "others", fleet.port, pod(3, json!({"ready": true})));

    tenant.kubectl(&["create", "serviceaccount", "balancer"]);
    let kubeconfig = scene.install.path("kubeconfig");
    cluster.write_kubeconfig(&kubeconfig, &tenant.token("balancer"));
    let daemon = scene.install.spawn(scene.install.daemon(&scene.tor.socket()).env("KUBECONFIG", kubeconfig));
    daemon.await_log("answers 403", 1, 60);
    let rights = ["--verb=list,watch", "--resource=endpointslices.discovery.k8s.io"];
    tenant.kubectl(&[&["create", "role", "balancer"], &rights[..]].concat());
    let account = format!("--serviceaccount={}:balancer", tenant.namespace);
    tenant.kubectl(&["create", "rolebinding", "balancer", "--role=balancer", &account]);
    scene.await_only(&[0]);

    create_slice(&tenant, "unready", "backends", fleet.port, pod(1, json!({"ready": false})));
    create_slice(
        &tenant,
        "going",
        "backends",
        fleet.port,
        pod(2, json!({"ready": false, "terminating": true})),
    );
    scene.await_only(&[0, 1, 2]);

    cluster.server.signal(Signal::STOP);
    daemon.await_log("the API server does not answer", 1, 90);
    assert_eq!(scene.install.states(), "up up up");
    pods[2].announce("leaving");
    pods[2].await_standing("released");
    cluster.server.signal(Signal::CONT);

    tenant.kubectl(&["delete", "endpointslice", "unready"]);
    wait_until("the pod that has left the slices to be dropped", 90, || {
        pods[1].state().open_connections == 0
    });
    assert!(pods[3].state().hellos.is_empty());
}
