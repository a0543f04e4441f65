//! What version 0.1.0 offers in Kubernetes: the chart's values, the pod's flags, the annotation and the ConfigMap.
//!
//! As in `tests/offline/promises`, add to it with each release, and never change a line to make a test pass.

use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::Audience;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, mount_secret};
use crate::support::daemon::{Http, Install};
use crate::support::process::run;
use crate::support::promised::{assert_kept, await_kept};
use crate::support::scene::Scene;
use crate::support::web::App;
use crate::support::{in_project, wait_until};

/// The objects of the release `edge`, by `Kind/name`. A list of named things becomes a mapping by name, and a
/// container's arguments a mapping by flag, so that the chart may add to either. The config is parsed.
fn render(cluster: &Cluster, values: &Value) -> Value {
    let files = Install::empty();
    files.write("values.json", &values.to_string());
    let mut helm = cluster.tool("helm");
    helm.args(["template", "edge", "--namespace", "web"]).arg(in_project("deploy/helm/onionbraid"));
    let manifest = run(helm.arg("--values").arg(files.path("values.json")));

    let mut objects = json!({});
    for document in serde_yaml::Deserializer::from_str(&manifest) {
        let mut object = Value::deserialize(document).unwrap();
        let Some(kind) = object["kind"].as_str() else { continue };
        let name = format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap());
        if let Some(config) = object.pointer_mut("/data/config.yaml") {
            *config = serde_yaml::from_str(config.as_str().unwrap()).unwrap();
        }
        if let Some(pod) = object.pointer_mut("/spec/template/spec") {
            pod["volumes"] = by_name(&pod["volumes"]);
            pod["containers"] = by_name(&pod["containers"]);
            let arguments = &mut pod["containers"]["onionbraid"]["args"];
            *arguments = by_flag(arguments);
        }
        objects[name] = object;
    }
    objects
}

fn by_name(list: &Value) -> Value {
    let mut named = json!({});
    for item in list.as_array().unwrap() {
        named[item["name"].as_str().unwrap()] = item.clone();
    }
    named
}

fn by_flag(arguments: &Value) -> Value {
    let mut flags = json!({});
    for argument in arguments.as_array().unwrap() {
        let argument = argument.as_str().unwrap();
        let (flag, value) = argument.split_once('=').unwrap_or((argument, ""));
        flags[flag] = json!(value);
    }
    flags
}

pub fn the_charts_defaults_stay(cluster: &Cluster) {
    let values = json!({"key": {"existingSecret": "key"}, "backends": {"list": ["a.onion"]}});
    let objects = render(cluster, &values);
    let version =
        objects["Deployment/edge-onionbraid"]["metadata"]["labels"]["app.kubernetes.io/version"].clone();
    let version = version.as_str().expect("the label app.kubernetes.io/version is gone");
    // A Deployment's selector cannot be changed, so an upgrade would fail.
    let selector = json!({"app.kubernetes.io/name": "onionbraid", "app.kubernetes.io/instance": "edge"});
    assert_eq!(objects["Deployment/edge-onionbraid"]["spec"]["selector"], json!({"matchLabels": selector}));

    let containers = json!({
        "onionbraid": {
            "image": format!("onionbraid:{version}"), "imagePullPolicy": "Never",
            "args": {"--verbosity": "info", "--log-format": "text"},
            "ports": [{"name": "metrics", "containerPort": 9036}],
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "128Mi"}},
        },
        "tor": {
            "image": format!("onionbraid:{version}-tor"), "imagePullPolicy": "Never",
            "resources": {"requests": {"cpu": "20m", "memory": "192Mi"}, "limits": {"memory": "512Mi"}},
        },
    });
    let promised = json!({
        "Deployment/edge-onionbraid": {"spec": {"replicas": 1, "template": {"spec": {"containers": containers}}}},
        "ConfigMap/edge-onionbraid": {"data": {"config.yaml": {"services": [{"key": "/run/onionbalance/key/privateKeyFile"}]}}},
        "ServiceAccount/edge-onionbraid": {},
        "PodDisruptionBudget/edge-onionbraid": {"spec": {"maxUnavailable": 1}},
        "NetworkPolicy/edge-onionbraid": {"spec": {"ingress": [{"from": [{"podSelector": {}}]}]}},
        "PodMonitor/edge-onionbraid": "<absent>",
    });
    assert_kept("with the default values, the chart", &promised, &objects);
}

pub fn every_value_of_the_chart_takes_effect(cluster: &Cluster) {
    let mut pod = json!({
        "priorityClassName": "high", "schedulerName": "other", "runtimeClassName": "sandbox",
        "imagePullSecrets": [{"name": "registry"}], "nodeSelector": {"role": "edge"},
        "tolerations": [{"key": "edge", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
    });
    let list = json!(["a.onion", {"address": "b.onion", "weight": 2}]);
    let scrapers = json!([{"namespaceSelector": {"matchLabels": {"name": "monitoring"}}}]);
    let mut values = json!({
        "global": {"from": "a parent chart"},
        "replicaCount": 3,
        "image": {"repository": "example/daemon", "tag": "v7", "pullPolicy": "Always"},
        "key": {"existingSecret": "secret", "file": "delegation"},
        "backends": {"list": list, "existingConfigMap": "more"},
        "settings": {"name": "shop", "health-check": {"path": "/"}},
        "refreshInterval": "30s", "logLevel": "debug", "logFormat": "json",
        "resources": {"limits": {"memory": "99Mi"}},
        "tor": {
            "image": {"repository": "example/tor", "tag": "v8", "pullPolicy": "Never"},
            "extraConfig": "Log info stdout", "resources": {"limits": {"memory": "999Mi"}},
        },
        "podDisruptionBudget": {"enabled": true, "maxUnavailable": "50%"},
        "networkPolicy": {"enabled": true, "metricsFrom": scrapers},
        "podMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
        "labels": {"team": "news"}, "annotations": {"owner": "desk"},
        "podLabels": {"tier": "front"}, "podAnnotations": {"scrape": "yes"},
    });
    values.as_object_mut().unwrap().extend(pod.as_object().unwrap().clone());

    pod["containers"] = json!({
        "onionbraid": {
            "image": "example/daemon:v7", "imagePullPolicy": "Always",
            "args": {"--verbosity": "debug", "--log-format": "json"}, "resources": {"limits": {"memory": "99Mi"}},
        },
        "tor": {"image": "example/tor:v8", "imagePullPolicy": "Never", "resources": {"limits": {"memory": "999Mi"}}},
    });
    pod["volumes"] =
        json!({"key": {"secret": {"secretName": "secret"}}, "backends": {"configMap": {"name": "more"}}});
    let service = json!({
        "key": "/run/onionbalance/key/delegation", "instances": list, "instances-from": "<text>",
        "name": "shop", "health-check": {"path": "/"},
    });
    let promised = json!({
        "Deployment/edge-onionbraid": {
            "metadata": {"labels": {"team": "news"}, "annotations": {"owner": "desk"}},
            "spec": {
                "replicas": 3,
                "template": {"metadata": {"labels": {"tier": "front"}, "annotations": {"scrape": "yes"}}, "spec": pod},
            },
        },
        "ConfigMap/edge-onionbraid": {"data": {"config.yaml": {"refresh-interval": "30s", "services": [service]}}},
        "PodDisruptionBudget/edge-onionbraid": {"spec": {"maxUnavailable": "50%"}},
        "NetworkPolicy/edge-onionbraid": {"spec": {"ingress": [{"from": scrapers}]}},
        "PodMonitor/edge-onionbraid": {"metadata": {"labels": {"release": "prometheus"}}},
    });
    let objects = render(cluster, &values);
    assert_kept("with every value, the chart", &promised, &objects);
    let torrc = objects["ConfigMap/edge-onionbraid-torrc"]["data"]["torrc"].as_str().unwrap_or_default();
    assert!(torrc.contains("\nLog info stdout\n"), "tor.extraConfig is not in the torrc: {torrc}");
}

pub fn the_values_for_tor_controller_take_effect(cluster: &Cluster) {
    let values = json!({
        "key": {"existingSecret": "key", "file": "delegation"},
        "backends": {"onionBalancedService": "shop"}, "statusConfigMap": "onion",
        "podDisruptionBudget": {"enabled": false}, "networkPolicy": {"enabled": false},
    });
    let arguments = json!({
        "--name": "shop", "--namespace": "web", "--key": "/run/onionbalance/key/delegation", "--status-configmap": "onion",
    });
    let promised = json!({
        "Deployment/edge-onionbraid": {"spec": {"template": {"spec": {"containers": {"onionbraid": {"args": arguments}}}}}},
        "Role/edge-onionbraid": {}, "RoleBinding/edge-onionbraid": {},
        "PodDisruptionBudget/edge-onionbraid": "<absent>", "NetworkPolicy/edge-onionbraid": "<absent>",
    });
    assert_kept("with an OnionBalancedService, the chart", &promised, &render(cluster, &values));
}

pub fn every_setting_of_the_annotation_takes_effect(cluster: &Cluster) {
    let tenant = cluster.tenant(3);
    let mut scene = Scene::new(3);
    let client_key = ClientKey::generate(&mut rand::rng());
    scene.backends[1].audience = Audience::Clients([client_key.id()].into());
    scene.tor.state().serve(&scene.backends[1]);
    let install = &scene.install;
    let public = client_key.id().file_text();
    let secret = client_key.file_text(&scene.addresses()[1].bare());
    mount_secret(install, &scene.key, &[("editor.auth", &public), ("backend-key", &secret)]);

    let app = App::new("up");
    let rule =
        format!("via: direct, port: {}, path: /, interval: 1s, timeout: 1m, fall: 1, rise: 1", app.port);
    tenant.apply("deploy/tor-controller/status-role.yaml");
    tenant.set_backends(scene.addresses());
    tenant.annotate(&format!(
        "name: store\nmax-intro-points: 2\nrefresh-interval: 1s\nstatus-configmap: shop-onion\n\
         authorized-clients: .\nhealth-check: {{{rule}}}\nbackends:\n  \
         shop-tor-obb-1: {{weight: 3, check-address: 127.0.0.1}}\n  \
         shop-tor-obb-2: {{weight: 3, check-address: 127.0.0.1, client-key: backend-key}}\n  \
         shop-tor-obb-3: {{drain: true, check-address: 127.0.0.1}}"
    ));
    let daemon =
        install.spawn(tenant.pod("shop-tor-sa", install, &scene.tor.socket()).arg("--allow-direct-checks"));

    let instances = json!([
        {"name": "shop-tor-obb-1", "state": "up", "weight": 3, "check": "passing"},
        {"name": "shop-tor-obb-2", "state": "up", "share": 0.5},
        {"name": "shop-tor-obb-3", "state": "draining", "weight": 0},
    ]);
    let service = json!({"name": "store", "ready": true, "authorizedClients": 1, "instances": instances});
    let promised = json!({"services": [service], "onionbraid": {"configError": null}});
    await_kept("with the annotation, status", &promised, || install.status());
    let http = Http::of(&daemon);
    assert_eq!(http.metric("intro_points", ""), 2.0, "introduction points with `max-intro-points: 2`");
    let fetch = format!("HSFETCH {}", scene.addresses()[0].bare());
    wait_until("four fetches, with `refresh-interval: 1s`", 50, || scene.tor.count(&fetch) >= 4);
    let promised = json!({"data": {"hostname": scene.key.address.to_string()}});
    await_kept("with `status-configmap`, the ConfigMap", &promised, || tenant.get("configmap/shop-onion"));
    tenant.await_event("Published", "", 1);
    assert_eq!(tenant.events("InvalidConfig", ""), Vec::<Value>::new(), "the annotation gets a warning");
}

pub fn the_pods_flags_name_the_object_the_key_and_the_config_map(cluster: &Cluster) {
    let tenant = cluster.tenant(2);
    let scene = Scene::new(2);
    let install = &scene.install;
    scene.tor.state().descriptors.remove(&scene.addresses()[1].bare());
    tenant.apply("deploy/tor-controller/status-role.yaml");
    tenant.set_backends(scene.addresses());
    mount_secret(install, &scene.key, &[]);
    // This has `-name`, `-namespace`, `--key` and KUBECONFIG.
    let mut pod = tenant.pod("shop-tor-sa", install, &scene.tor.socket());
    let _daemon = install.spawn(pod.args(["--status-configmap", "shop-onion"]));
    let data = json!({"hostname": scene.key.address.to_string(), "ready": "true", "backends": "2", "backendsUp": "1"});
    await_kept("the ConfigMap", &json!({"data": data}), || tenant.get("configmap/shop-onion"));
}
