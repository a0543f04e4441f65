//! The Helm chart, installed on a real API server.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, Tenant, mount_secret};
use crate::support::daemon::Install;
use crate::support::process::run;
use crate::support::scene::Scene;
use crate::support::{in_project, wait_until};

const NAME: &str = "edge-onionbraid";

fn helm(tenant: &Tenant, verb: &str, values: &Value, files: &Install) -> Command {
    files.write("values.json", &values.to_string());
    let mut helm = tenant.cluster.tool("helm");
    helm.args(verb.split(' '))
        .arg(in_project("deploy/helm/onionbraid"))
        .args(["--namespace", &tenant.namespace]);
    helm.args(["--set", "key.existingSecret=key", "--values"]).arg(files.path("values.json"));
    helm
}

/// Returns the pod's template.
fn install(tenant: &Tenant, values: &Value) -> Value {
    let files = Install::empty();
    run(&mut helm(tenant, "lint --strict", values, &files));
    // No kubelet is here to run a hook's pod.
    run(&mut helm(tenant, "upgrade --install --no-hooks edge", values, &files));
    tenant.get(&format!("deployment/{NAME}"))["spec"]["template"].clone()
}

pub fn it_is_admitted_under_the_restricted_profile_and_passes_values_through(cluster: &Cluster) {
    let tenant = cluster.namespace();
    tenant.kubectl(&["create", "priorityclass", "edge", "--value=5"]);
    tenant.create(&json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandbox"}, "handler": "runsc"}));
    let scheduling = json!({
        "priorityClassName": "edge", "schedulerName": "other", "runtimeClassName": "sandbox",
        "nodeSelector": {"role": "edge"}, "tolerations": [{"key": "edge", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
    });
    let Value::Object(mut values) = json!({
        "replicaCount": 2, "backends": {"existingConfigMap": "backends"},
        "labels": {"team": "news"}, "podLabels": {"tier": "1"}, "annotations": {"a": "b"}, "podAnnotations": {"c": "true"},
        "resources": {"limits": {"memory": "99Mi"}}, "tor": {"resources": {"limits": {"memory": "999Mi"}}},
    }) else {
        unreachable!()
    };
    values.extend(scheduling.as_object().unwrap().clone());
    let template = install(&tenant, &values.into());
    for (field, value) in scheduling.as_object().unwrap() {
        assert_eq!(&template["spec"][field], value);
    }
    let metadata = &template["metadata"];
    let containers = &template["spec"]["containers"];
    assert_eq!(
        [&metadata["labels"]["team"], &metadata["labels"]["tier"], &metadata["annotations"]["c"]],
        ["news", "1", "true"]
    );
    assert_eq!([0, 1].map(|index| &containers[index]["resources"]["limits"]["memory"]), ["99Mi", "999Mi"]);
    for kind in ["poddisruptionbudget", "networkpolicy", "deployment"] {
        assert_eq!(tenant.get(&format!("{kind}/{NAME}"))["metadata"]["annotations"]["a"], "b");
    }

    // The profile is enforced on pods, and no controller runs here to make one.
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "edge"}, "spec": template["spec"]});
    tenant.create(&pod);
    pod["spec"]["securityContext"] = json!({});
    let files = Install::empty();
    files.write("pod.json", &pod.to_string());
    let refusal =
        tenant.command().args(["create", "-f"]).arg(files.path("pod.json")).output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&refusal).contains("violates PodSecurity"));
}

pub fn only_a_change_that_needs_a_restart_rolls_the_pod(cluster: &Cluster) {
    let tenant = cluster.namespace();
    let with = |list: &[&str], torrc: &str| {
        install(&tenant, &json!({"backends": {"list": list}, "tor": {"extraConfig": torrc}}))
    };
    let first = with(&["a.onion"], "");
    assert_eq!(with(&["a.onion", "b.onion"], ""), first);
    assert_ne!(with(&["a.onion", "b.onion"], "Log info stdout")["metadata"], first["metadata"]);
}

pub fn its_config_and_its_role_are_enough_for_the_daemon(cluster: &Cluster) {
    let tenant = cluster.namespace();
    let scene = Scene::new(3);
    let files = &scene.install;
    let addresses = scene.addresses();
    mount_secret(files, &scene.key, &[]);
    // The pod's arguments and files, moved into one folder and onto loopback.
    let moved = |text: &str| {
        let here = files.path("").display().to_string();
        text.replace("/run/onionbalance/", &here)
            .replace("/etc/onionbraid/", &here)
            .replace("[::]:9036", "127.0.0.1:0")
    };
    let args = |template: Value| -> Vec<String> {
        let args = template["spec"]["containers"][0]["args"].as_array().unwrap().iter();
        args.map(|arg| moved(arg.as_str().unwrap())).filter(|arg| arg != "--socket=").collect()
    };

    let backends = json!({"list": [{"address": addresses[0].to_string()}], "existingConfigMap": "more"});
    let template = install(
        &tenant,
        &json!({"backends": backends, "settings": {"name": "shop"}, "refreshInterval": "30s"}),
    );
    files.write(
        "config/config.yaml",
        &moved(tenant.get(&format!("configmap/{NAME}"))["data"]["config.yaml"].as_str().unwrap()),
    );
    files.write("backends/list", &addresses[1].to_string());
    let daemon = files.spawn(files.daemon(&scene.tor.socket()).args(args(template)));
    scene.await_only(&[0, 1]);
    drop(daemon);

    tenant.create_shop(1);
    tenant.set_backends([addresses[2]]);
    let template =
        install(&tenant, &json!({"backends": {"onionBalancedService": "shop"}, "statusConfigMap": "onion"}));
    let _daemon = files.spawn(tenant.pod(NAME, files, &scene.tor.socket()).args(args(template)));
    scene.await_only(&[2]);
    tenant.await_event("Published", "", 1);
    wait_until("the ConfigMap", 30, || tenant.get("configmap/onion")["data"]["ready"] == "true");
}

pub fn values_that_make_no_sense_are_refused(cluster: &Cluster) {
    let tenant = cluster.namespace();
    let files = Install::empty();
    for (values, cause) in [
        (json!({"backends": {"list": ["a"], "onionBalancedService": "shop"}}), "remove the others"),
        (json!({"backends": {"list": ["a"]}, "statusConfigMap": "x"}), "statusConfigMap needs"),
        (json!({"backends": {"list": ["a"]}, "replicas": 2}), "replicas"),
        (json!({"backends": {"list": [{"name": "a"}]}}), "address"),
    ] {
        let output = helm(&tenant, "template edge", &values, &files).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{values}"
        );
    }
}
