//! The controller reads and writes only in the namespaces that it serves.

use serde_json::{Value, json};

use super::site::{PATIENCE, Site};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

/// It prints the memory, and has an API server of its own to fill.
pub fn large_annotations_elsewhere_take_no_memory(_: &Cluster) {
    const SERVICES: usize = 200;
    const ANNOTATION: usize = 250 << 10;
    let cluster = Cluster::launch();
    let site = Site::new(&cluster);
    let peak = || {
        let controller = site.start(&[]);
        wait_until("the controller", PATIENCE, || controller.http.code("/readyz") == 200);
        controller.process.status_field("VmHWM") / 1024.0
    };
    let before = peak();
    let elsewhere = cluster.namespace();
    let annotations = json!({"onionbraid/expose": "true", "onionbraid/config": "#".repeat(ANNOTATION)});
    for number in 0..SERVICES {
        let service = site.service_in(&elsewhere.namespace, &format!("web-{number}"));
        service.create_with(annotations.clone(), json!({"ports": [{"port": 80}]}));
    }
    let after = peak();
    let annotated = (SERVICES * ANNOTATION) as f64 / f64::from(1 << 20);
    eprintln!(
        "Memory at the peak: {before:.0} MiB, and {after:.0} MiB with {annotated:.0} MiB of annotations elsewhere."
    );
    assert!(after - before < annotated / 4.0);
}

pub fn a_namespace_that_it_may_not_read_holds_up_no_other_and_loses_its_backends(cluster: &Cluster) {
    let site = Site::new(cluster);
    let leaving = cluster.namespace().namespace;
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let name = &site.own.namespace;
    let mut binding = site.api.get(&format!("{rbac}/clusterrolebindings/{name}"));
    site.api.delete(&format!("{rbac}/clusterrolebindings/{name}"));
    binding["kind"] = json!("RoleBinding");
    binding["metadata"] = json!({"name": name});
    for namespace in [&site.tenant.namespace, &leaving] {
        site.api.create(&format!("{rbac}/namespaces/{namespace}/rolebindings"), &binding);
    }
    let controller = site.start(&["--allow-namespace", &leaving]);
    let gone = site.service_in(&leaving, "web").create();
    gone.await_deployment();

    // As when the namespace is deleted.
    drop(controller);
    site.api.delete(&format!("{rbac}/namespaces/{leaving}/rolebindings/{name}"));
    let controller = site.start(&["--allow-namespace", &leaving]);
    site.service("web").create().await_deployment();
    assert_ne!(gone.deployment(), Value::Null, "a refusal may pass");
    assert_eq!((controller.http.code("/readyz"), controller.http.metric("config_ok", "")), (200, 0.0));
    site.await_renewals(12);
    gone.await_swept();
}

/// The API server takes a condition without a time, and a later time than our parser does.
pub fn what_others_write_into_a_service_holds_up_none(cluster: &Cluster) {
    const LATE: &str = "9999-12-31T23:59:59Z";
    let site = Site::new(cluster);
    let [odd, plain] = ["odd", "plain"].map(|name| site.service(name).create());
    let condition = json!({"type": "Other", "status": "True", "reason": "Other", "message": ""});
    site.api.patch(&format!("{}/status", odd.path()), &json!({"status": {"conditions": [condition]}}));
    let mut managers = odd.get()["metadata"]["managedFields"].clone();
    managers[0]["time"] = json!(LATE);
    odd.patch(json!({"metadata": {"managedFields": managers}}));
    assert!(odd.get().to_string().contains(LATE));

    let _controller = site.start(&[]);
    plain.await_deployment();
    odd.await_deployment();
    odd.await_reason("WaitingForBackends", "");
}
