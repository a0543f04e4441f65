//! What versions 0.1.0 and 0.2.0 offer in Kubernetes: the chart's values, the pod's flags, the annotation and the ConfigMap.
//!
//! As in `tests/offline/promises`, add to it with each release, and never change a line to make a test pass.
//! `ONIONBRAID_TEST_CHART=FOLDER` runs these against another chart, such as a released one.

use std::fs;
use std::path::PathBuf;

use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::Audience;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, mount_secret};
use crate::support::daemon::{Http, Install};
use crate::support::process::run;
use crate::support::promised::{assert_kept, await_kept};
use crate::support::samples::Samples;
use crate::support::scene::Scene;
use crate::support::web::App;
use crate::support::{in_project, wait_until};

fn chart() -> PathBuf {
    std::env::var_os("ONIONBRAID_TEST_CHART").map_or(in_project("deploy/helm/onionbraid"), PathBuf::from)
}

/// The objects of the release `edge`, by `Kind/name`. A list of named things becomes a mapping by name, and a
/// container's arguments a mapping by flag, so that the chart may add to either. The config is parsed.
fn render(cluster: &Cluster, values: &Value) -> Value {
    let files = Install::empty();
    files.write("values.json", &values.to_string());
    let mut helm = cluster.tool("helm");
    helm.args(["template", "edge", "--namespace", "web"]).arg(chart());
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
            for list in ["volumes", "containers", "initContainers"] {
                pod[list] = by_name(&pod[list]);
            }
            for container in pod["containers"].as_object_mut().unwrap().values_mut() {
                container["args"] = by_flag(&container["args"]);
                for list in ["env", "volumeMounts"] {
                    container[list] = by_name(&container[list]);
                }
            }
        }
        objects[name] = object;
    }
    objects
}

fn by_name(list: &Value) -> Value {
    let mut named = json!({});
    for item in list.as_array().into_iter().flatten() {
        named[item["name"].as_str().unwrap()] = item.clone();
    }
    named
}

/// The values of a repeated flag are joined with spaces.
fn by_flag(arguments: &Value) -> Value {
    let mut flags = json!({});
    for argument in arguments.as_array().into_iter().flatten() {
        let argument = argument.as_str().unwrap();
        let (flag, value) = argument.split_once('=').unwrap_or((argument, ""));
        flags[flag] =
            json!(flags[flag].as_str().map_or(value.to_owned(), |earlier| format!("{earlier} {value}")));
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
        "PrometheusRule/edge-onionbraid": "<absent>",
        "Service/edge-onionbraid-metrics": {"spec": {"ports": [{"name": "metrics", "port": 9036}]}},
        "Job/edge-onionbraid-check": {"metadata": {"annotations": {"helm.sh/hook": "pre-upgrade"}}},
    });
    assert_kept("with the default values, the chart", &promised, &objects);
}

/// Adds the values that say where a pod runs, which have the names of the pod's own fields.
fn with_placement(mut values: Value) -> Value {
    let placement = json!({
        "priorityClassName": "high", "schedulerName": "other", "runtimeClassName": "sandbox",
        "nodeSelector": {"role": "edge"}, "tolerations": [{"key": "edge", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
    });
    values.as_object_mut().unwrap().extend(placement.as_object().unwrap().clone());
    values
}

fn with_pod(spec: &Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

pub fn every_value_of_the_chart_takes_effect(cluster: &Cluster) {
    let mut pod = with_placement(json!({"imagePullSecrets": [{"name": "registry"}]}));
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

/// Some defaults of 0.1.0 have since moved into the templates, where `the_charts_defaults_stay` finds them.
pub fn every_value_of_a_release_is_still_there_with_its_default(cluster: &Cluster) {
    let today: Value = serde_yaml::from_slice(&fs::read(chart().join("values.yaml")).unwrap()).unwrap();
    for samples in Samples::since("0.2.0") {
        let mut values = serde_yaml::from_slice(&samples.read("chart/values.yaml")).unwrap();
        assert_kept(&format!("since {}, values", samples.release), &values, &today);
        // The schema has to take each of them too.
        values["controller"]["allNamespaces"] = json!(true);
        let promised = json!({"ClusterRole/edge-onionbraid.web": {}});
        assert_kept("with a release's values, the chart", &promised, &render(cluster, &values));
    }
}

pub fn the_values_for_the_controller_take_effect(cluster: &Cluster) {
    let mut template = with_placement(json!({
        "labels": {"team": "news"}, "annotations": {"owner": "desk"},
        "resources": {"limits": {"memory": "99Mi"}}, "podSecurityContext": {"runAsUser": 7},
    }));
    let values = json!({
        "controller": {
            "namespaces": ["shop", "news"], "maxServices": 9, "maxServicesPerNamespace": 8, "maxKeysPerNamespace": 7,
            "initialBackends": 3, "backendTorrc": "NumEntryGuards 2", "backendTemplate": template,
        },
        "backendImage": {"repository": "example/backend", "tag": "v9", "pullPolicy": "Always"},
        "imagePullSecrets": [{"name": "registry"}],
        "prometheusRule": {"enabled": true, "labels": {"release": "prometheus"}},
    });
    let arguments = json!({
        "controller": "", "--namespace": "web", "--owner": "configmap/edge-onionbraid-controller",
        "--allow-namespace": "shop news", "--max-services": "9", "--max-services-per-namespace": "8",
        "--max-keys-per-namespace": "7", "--initial-backends": "3", "--backend-image": "example/backend:v9",
    });
    let promised = json!({
        "Deployment/edge-onionbraid": with_pod(&json!({"containers": {"onionbraid": {"args": arguments}}})),
        "ConfigMap/edge-onionbraid-controller": {"data": {"backend-torrc": "NumEntryGuards 2"}},
        "NetworkPolicy/edge-onionbraid-backend": {},
        "PrometheusRule/edge-onionbraid": {"metadata": {"labels": {"release": "prometheus"}}},
    });
    let objects = render(cluster, &values);
    assert_kept("as the controller, the chart", &promised, &objects);
    template["imagePullPolicy"] = json!("Always");
    template["imagePullSecrets"] = values["imagePullSecrets"].clone();
    let file = &objects["ConfigMap/edge-onionbraid-controller"]["data"]["backend-template.yaml"];
    assert_kept("the backends' template", &template, &serde_yaml::from_str(file.as_str().unwrap()).unwrap());
}

pub fn the_values_for_own_backends_take_effect(cluster: &Cluster) {
    let frontend = format!("{}.onion", "a".repeat(56));
    let render_with =
        |own: Value| render(cluster, &json!({"key": {"existingSecret": "key"}, "backends": {"own": own}}));
    let objects = render_with(json!({"service": "app", "frontend": frontend}));
    let arguments =
        json!({"backend": "", "--frontend": frontend, "--port": "80=app.web.svc.cluster.local.:80"});
    let discover = json!({"endpoint-slices": "web/edge-onionbraid-backend"});
    let promised = json!({
        "Deployment/edge-onionbraid-backend": with_pod(&json!({"containers": {"backend": {"args": arguments}}})),
        "Secret/edge-onionbraid-join": {"data": {"join.secret": "<text>"}},
        "Service/edge-onionbraid-backend": {"spec": {"ports": [{"name": "join", "port": 9037}]}},
        "ConfigMap/edge-onionbraid": {"data": {"config.yaml": {"services": [{"discover": discover}]}}},
        "PodDisruptionBudget/edge-onionbraid-backend": {}, "NetworkPolicy/edge-onionbraid-backend": {},
    });
    assert_kept("with its own backends, the chart", &promised, &objects);
    let selector =
        json!({"app.kubernetes.io/name": "onionbraid-backend", "app.kubernetes.io/instance": "edge"});
    assert_eq!(
        objects["Deployment/edge-onionbraid-backend"]["spec"]["selector"],
        json!({"matchLabels": selector})
    );

    let objects = render_with(with_placement(json!({
        "service": "app.shop", "frontend": frontend, "ports": [{"port": 80, "servicePort": 8080}, {"port": 443}],
        "clusterDomain": "example", "replicas": 4, "torrc": "NumEntryGuards 2", "existingJoinSecret": "ours",
        "leaveTimeoutSeconds": 200, "leaveGraceSeconds": 20, "minReadySeconds": 30,
        "resources": {"limits": {"memory": "99Mi"}}, "podLabels": {"tier": "back"}, "podAnnotations": {"scrape": "no"},
    })));
    let arguments = json!({
        "--port": "80=app.shop.svc.example.:8080 443=app.shop.svc.example.:443",
        "--leave-timeout": "200s", "--leave-grace": "20s",
    });
    let pod = with_placement(json!({
        "containers": {"backend": {"args": arguments, "resources": {"limits": {"memory": "99Mi"}}}},
        "volumes": {"join": {"secret": {"secretName": "ours"}}}, "terminationGracePeriodSeconds": 210,
    }));
    let metadata = json!({"labels": {"tier": "back"}, "annotations": {"scrape": "no"}});
    let promised = json!({
        "Deployment/edge-onionbraid-backend": {
            "spec": {"replicas": 4, "minReadySeconds": 30, "template": {"metadata": metadata, "spec": pod}},
        },
        "Secret/edge-onionbraid-join": "<absent>",
    });
    assert_kept("with every value of backends.own, the chart", &promised, &objects);
    assert!(objects.to_string().contains("NumEntryGuards 2"), "backends.own.torrc reaches no pod");
}

pub fn the_values_for_names_extras_and_tors_place_take_effect(cluster: &Cluster) {
    let digest = format!("sha256:{}", "0".repeat(64));
    let image = json!({"repository": "example/image", "tag": "v7", "digest": digest});
    let pinned = format!("example/image:v7@{digest}");
    let variable = json!([{"name": "MORE", "value": "1"}]);
    let mount = json!([{"name": "more", "mountPath": "/more"}]);
    let from = json!([{"secretRef": {"name": "more"}}]);
    let extended = json!({"image": pinned, "env": by_name(&variable), "volumeMounts": by_name(&mount)});
    let main = |pod: Value| json!({"Deployment/edge-onionbraid": with_pod(&pod)});
    let claim = json!({"metadata": {"name": "tor"}, "spec": {"storageClassName": "fast", "resources": {"requests": {"storage": "2Gi"}}}});
    let cases = [
        (json!({"enabled": false}), json!({"Deployment/edge-onionbraid": "<absent>"})),
        (
            json!({
                "nameOverride": "front", "serviceAccount": {"name": "onion", "annotations": {"role": "edge"}},
                "metricsService": {"labels": {"team": "news"}, "annotations": {"owner": "desk"}},
            }),
            json!({
                "Deployment/edge-front": with_pod(&json!({"serviceAccountName": "onion"})),
                "ServiceAccount/onion": {"metadata": {"annotations": {"role": "edge"}}},
                "Service/edge-front-metrics": {"metadata": {"labels": {"team": "news"}, "annotations": {"owner": "desk"}}},
            }),
        ),
        (
            json!({
                "fullnameOverride": "front", "serviceAccount": {"create": false},
                "metricsService": {"enabled": false}, "configCheck": {"enabled": false},
            }),
            json!({
                "Deployment/front": with_pod(&json!({"serviceAccountName": "default"})),
                "ServiceAccount/default": "<absent>", "Service/front-metrics": "<absent>", "Job/front-check": "<absent>",
            }),
        ),
        (
            json!({
                "image": image, "extraEnv": variable, "extraVolumeMounts": mount,
                "tor": {"image": image, "extraEnv": variable, "extraVolumeMounts": mount},
            }),
            main(json!({"containers": {"onionbraid": extended, "tor": extended}})),
        ),
        (
            json!({
                "extraArgs": ["--is-testnet"], "extraEnvFrom": from, "extraVolumes": [{"name": "more"}],
                "extraContainers": [{"name": "beside"}], "extraInitContainers": [{"name": "before"}],
                "podSecurityContext": {"runAsUser": null, "fsGroup": 7},
                "persistence": {"enabled": true, "existingClaim": "ours"},
            }),
            main(json!({
                "containers": {"onionbraid": {"args": {"--is-testnet": ""}, "envFrom": from}, "beside": {}},
                "initContainers": {"before": {}}, "securityContext": {"runAsUser": "<absent>", "fsGroup": 7},
                "volumes": {"more": {}, "tor": {"persistentVolumeClaim": {"claimName": "ours"}}},
            })),
        ),
        // The claims of a StatefulSet are named after it and its template, and hold tor's guards.
        (
            json!({"persistence": {"enabled": true, "size": "2Gi", "storageClass": "fast"}}),
            json!({"StatefulSet/edge-onionbraid": {"spec": {"volumeClaimTemplates": [claim]}}}),
        ),
        (
            json!({"tor": {"external": {"host": "tor.example", "port": 9151, "existingPasswordSecret": "password"}}}),
            main(json!({
                "containers": {"onionbraid": {"args": {"--ip": "tor.example", "--port": "9151"}}, "tor": "<absent>"},
                "volumes": {"tor": {"secret": {"secretName": "password", "items": [{"key": "password"}]}}},
            })),
        ),
    ];
    for (mut values, promised) in cases {
        values["key"] = json!({"existingSecret": "key"});
        assert_kept(&format!("with {values}, the chart"), &promised, &render(cluster, &values));
    }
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
        "name: store\nrevision-counter: tor\nmax-intro-points: 2\nrefresh-interval: 1s\nstatus-configmap: shop-onion\n\
         authorized-clients: .\nhealth-check: {{{rule}}}\nbackends:\n  \
         shop-tor-obb-1: {{weight: 3, check-address: 127.0.0.1}}\n  \
         shop-tor-obb-2: {{weight: 3, check-address: 127.0.0.1, client-key: backend-key}}\n  \
         shop-tor-obb-3: {{drain: true, check-address: 127.0.0.1}}"
    ));
    // It is an upgrade step of 0.3.0, and earlier releases refuse it.
    let flag = Some("--allow-direct-checks").filter(|flag| install.run(&["--help"]).1.contains(flag));
    let daemon = install.spawn(tenant.pod("shop-tor-sa", install, &scene.tor.socket()).args(flag));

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
    let data = json!({
        "hostname": scene.key.address.to_string(), "ready": "true", "reachable": "unknown",
        "backends": "2", "backendsUp": "1",
    });
    await_kept("the ConfigMap", &json!({"data": data}), || tenant.get("configmap/shop-onion"));
}
