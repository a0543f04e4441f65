//! The values that users expect of any chart.

use std::fs;
use std::process::Command;

use onionbraid::crypto::OnionAddress;
use serde_json::{Value, json};

use crate::chart_release::{NAME, Release, named, pod_of, selects, with_key};
use crate::support::cluster::Cluster;
use crate::support::process::run;
use crate::support::promised::assert_kept;
use crate::support::samples;

/// With these the chart makes every kind of pod that it has.
fn with_every_pod(mut values: Value) -> Value {
    let frontend = OnionAddress::throwaway(&mut rand::rng()).to_string();
    values["backends"] = json!({"own": {"service": "web", "frontend": frontend}});
    with_key(values)
}

/// The specs of the main pod, a backend, the config's check and the test.
fn every_pod(objects: &Value) -> [&Value; 4] {
    [
        pod_of(&objects[format!("Deployment/{NAME}")]),
        pod_of(&objects[format!("Deployment/{NAME}-backend")]),
        pod_of(&objects[format!("Job/{NAME}-check")]),
        &objects[format!("Pod/{NAME}-test")]["spec"],
    ]
}

fn every_container(objects: &Value) -> Vec<&Value> {
    every_pod(objects).into_iter().flat_map(|pod| pod["containers"].as_array().unwrap()).collect()
}

fn copy_chart(release: &Release, to: &str) {
    fs::create_dir_all(release.files.path(to).parent().unwrap()).unwrap();
    run(Command::new("cp").arg("-r").arg(&release.chart).arg(release.files.path(to)));
}

pub fn only_an_image_that_the_user_has_named_is_pulled(cluster: &Cluster) {
    let release = Release::new(cluster);
    for (image, policy) in [(json!({}), "Never"), (json!({"repository": "example.org/ours"}), "IfNotPresent")]
    {
        let objects = release.render(&with_every_pod(json!({"image": image})));
        let policies: Vec<_> =
            every_container(&objects).iter().map(|each| &each["imagePullPolicy"]).collect();
        assert_eq!(policies, [policy; 6]);
    }
}

pub fn a_digest_pins_only_its_own_image(cluster: &Cluster) {
    let release = Release::new(cluster);
    let hash = "a".repeat(64);
    let digest = format!("sha256:{hash}");
    let images = |values: Value| -> Vec<Value> {
        every_container(&release.render(&with_every_pod(values)))
            .iter()
            .map(|each| each["image"].clone())
            .collect()
    };
    let usual_tor = format!("r:{}-tor", env!("CARGO_PKG_VERSION"));
    for (image, main, tor) in [
        (json!({"repository": "r", "tag": "v7", "digest": digest}), format!("r:v7@{digest}"), "r:v7-tor"),
        (json!({"repository": "r", "tag": format!("v7@{digest}")}), format!("r:v7@{digest}"), "r:v7-tor"),
        (json!({"repository": "r@sha256", "tag": hash}), format!("r@{digest}"), &usual_tor),
        (json!({"repository": format!("r@{digest}")}), format!("r@{digest}"), &usual_tor),
    ] {
        assert_eq!(images(json!({"image": image})), [&main, tor, &main, tor, &main, tor]);
    }
    let found = images(json!({
        "image": {"repository": "r", "tag": "v7"}, "tor": {"image": {"digest": digest}},
        "backendImage": {"repository": "b", "digest": digest},
    }));
    assert_eq!(found[..4], ["r:v7", &format!("r:v7-tor@{digest}"), "r:v7", &format!("b:v7-tor@{digest}")]);
}

pub fn the_ids_can_be_left_to_the_cluster_and_a_crash_gives_its_reason(cluster: &Cluster) {
    let release = Release::new(cluster);
    let values = with_every_pod(
        json!({"podSecurityContext": {"runAsUser": null, "runAsGroup": null, "fsGroup": null}}),
    );
    release.install(&values);
    let objects = release.render(&values);
    let promised = json!({"runAsNonRoot": true, "runAsUser": "<absent>", "runAsGroup": "<absent>", "fsGroup": "<absent>"});
    for pod in every_pod(&objects) {
        assert_kept("the security context", &promised, &pod["securityContext"]);
        release.assert_admitted(pod);
    }
    for container in every_container(&objects) {
        assert_eq!(container["terminationMessagePolicy"], "FallbackToLogsOnError");
    }
}

pub fn extras_reach_the_pod(cluster: &Cluster) {
    let release = Release::new(cluster);
    let restricted = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let extra = |name| json!([{"name": name, "image": "example.org/helper", "securityContext": restricted}]);
    let mounts = json!([{"name": "more", "mountPath": "/mnt/more"}]);
    let variables = json!([{"name": "TZ", "value": "UTC"}]);
    let values = with_key(json!({
        "extraArgs": ["--is-testnet", "a: b"], "extraEnv": variables, "extraEnvFrom": [{"secretRef": {"name": "env"}}],
        "extraVolumes": [{"name": "more", "emptyDir": {}}], "extraVolumeMounts": mounts,
        "extraContainers": extra("beside"), "extraInitContainers": extra("before"),
        "tor": {"extraEnv": variables, "extraVolumeMounts": mounts},
    }));
    release.install(&values);
    let deployment = release.get("deployment", "");
    let pod = pod_of(&deployment);
    release.assert_admitted(pod);
    let main = &pod["containers"][0];
    assert!(main["args"].as_array().unwrap().ends_with(&[json!("--is-testnet"), json!("a: b")]));
    assert_eq!(main["envFrom"], values["extraEnvFrom"]);
    for container in [main, &pod["containers"][1]] {
        assert_eq!(named(&container["env"], "TZ"), &variables[0]);
        assert_eq!(named(&container["volumeMounts"], "more"), &mounts[0]);
    }
    assert_eq!([&pod["containers"][2]["name"], &pod["initContainers"][0]["name"]], ["beside", "before"]);

    // The config may name files there.
    let job = &release.render(&values)[format!("Job/{NAME}-check")];
    release.assert_admitted(pod_of(job));
    assert_eq!(named(&pod_of(job)["containers"][0]["volumeMounts"], "more"), &mounts[0]);
}

pub fn names_and_the_service_account_can_be_chosen(cluster: &Cluster) {
    let release = Release::new(cluster);
    let tenant = &release.tenant;
    let account = json!({"name": "onion", "annotations": {"role": "edge"}});
    let values =
        json!({"nameOverride": "front", "serviceAccount": account, "metricsService": {"labels": {"a": "b"}}});
    release.install(&with_every_pod(values));
    let deployment = tenant.get("deployment/edge-front");
    assert_eq!(pod_of(&deployment)["serviceAccountName"], "onion");
    assert_eq!(tenant.get("serviceaccount/onion")["metadata"]["annotations"]["role"], "edge");
    assert_eq!(tenant.get("rolebinding/edge-front")["subjects"][0]["name"], "onion");
    let service = tenant.get("service/edge-front-metrics");
    assert!(selects(&service["spec"]["selector"], &deployment["spec"]["template"]["metadata"]["labels"]));
    let promised = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"ports": [{"targetPort": 9036}]}});
    assert_kept("the metrics Service", &promised, &service);

    // A Service's name may have neither a leading digit nor a dot, and only 63 characters.
    let name = format!("1.{}", "x".repeat(55));
    let account = json!({"create": false, "name": "theirs"});
    release.install(&with_every_pod(json!({"fullnameOverride": name, "serviceAccount": account})));
    assert_eq!(pod_of(&tenant.get(&format!("deployment/{name}")))["serviceAccountName"], "theirs");
    assert_eq!(tenant.kubectl(&["get", "serviceaccounts", "--output=name"]), "");
}

pub fn it_works_as_a_subchart(cluster: &Cluster) {
    let mut release = Release::new(cluster);
    assert_eq!(release.render(&json!({"enabled": false})), json!({}));
    copy_chart(&release, "parent/charts/onionbraid");
    let dependency = "{name: onionbraid, version: '*', condition: onionbraid.enabled}";
    let parent = format!("{{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [{dependency}]}}");
    release.files.write("parent/Chart.yaml", &parent);
    release.chart = release.files.path("parent");
    for enabled in [true, false] {
        release.install(&json!({"onionbraid": with_key(json!({"enabled": enabled}))}));
        assert_eq!(release.get("deployment", "").is_object(), enabled);
    }
}

/// With that flag, Helm takes the defaults from the installed chart, which lacks every later value.
pub fn each_released_chart_can_be_upgraded_with_reuse_values(cluster: &Cluster) {
    for version in samples::releases() {
        upgrade_with_reuse_values(cluster, &version);
    }
}

fn upgrade_with_reuse_values(cluster: &Cluster, version: &str) {
    let mut release = Release::new(cluster);
    let current = release.chart.clone();
    release.chart = samples::folder_of(version).join("chart");
    release.install(&with_key(json!({"backends": {"list": ["a.onion"]}})));
    let config = release.get("configmap", "")["data"].clone();
    let context = pod_of(&release.get("deployment", ""))["securityContext"].clone();

    release.chart = current;
    run(&mut release.helm("upgrade --no-hooks --reuse-values edge", &json!({})));
    let deployment = release.get("deployment", "");
    release.assert_admitted(pod_of(&deployment));
    assert_eq!(pod_of(&deployment)["securityContext"], context);
    assert!(named(&pod_of(&deployment)["containers"], "tor")["livenessProbe"].is_object());
    assert_eq!(release.get("configmap", "")["data"], config);
}
