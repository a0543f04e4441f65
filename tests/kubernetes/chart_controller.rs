//! The chart as the controller.

use std::process::Command;

use serde_json::{Value, json};

use crate::chart_release::{NAME, Release, named, pod_of, selects, with_key};
use crate::support::cluster::Cluster;
use crate::support::daemon::Http;
use crate::support::process::run;
use crate::support::promised::assert_kept;
use crate::support::scene::Scene;
use crate::support::{in_project, wait_for, wait_until};

/// What `kubectl auth can-i` says of the release's service account.
fn may(release: &Release, question: &str) -> bool {
    let account = format!("system:serviceaccount:{}:{NAME}", release.tenant.namespace);
    let mut kubectl = release.tenant.command();
    kubectl.args(["auth", "can-i", "--as", &account]).args(question.split(' '));
    kubectl.output().unwrap().status.success()
}

pub fn it_runs_with_the_charts_arguments_files_and_rights(cluster: &Cluster) {
    let release = Release::new(cluster);
    let shop = cluster.namespace();
    let controller = json!({
        "namespaces": [shop.namespace], "maxServices": 9, "maxServicesPerNamespace": 8, "maxKeysPerNamespace": 7,
        "initialBackends": 3, "backendTorrc": "HiddenServiceMaxStreams 9",
        "backendTemplate": {"nodeSelector": {"role": "web"}},
    });
    let notes =
        release.install(&json!({"controller": controller, "imagePullSecrets": [{"name": "registry"}]}));
    assert!(notes.contains("onionbraid/expose=true"), "{notes}");
    let deployment = release.get("deployment", "");
    release.assert_admitted(pod_of(&deployment));

    let scene = Scene::new(0);
    let files = &scene.install;
    release.mount_config(files, "-controller");
    let main = named(&pod_of(&deployment)["containers"], "onionbraid");
    let mut command = files.command();
    command.args(Release::arguments(files, main)).arg("-s").arg(scene.tor.socket());
    command.args(["-p", "0", "--listen", "127.0.0.1:0"]).env("KUBECONFIG", release.kubeconfig(files));
    let daemon = files.spawn(command.env("ONIONBALANCE_STATUS_SOCKET_LOCATION", files.path("status")));
    let http = Http::of(&daemon);
    let readiness = main["readinessProbe"]["httpGet"]["path"].as_str().unwrap();
    wait_until("the controller to be ready", 60, || http.code(readiness) == 200);

    shop.create(&json!({
        "apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}]},
        "metadata": {"name": "web", "annotations": {"onionbraid/expose": "true"}},
    }));
    let backends = wait_for("three backends", 90, || {
        let all = release.tenant.get("deployments")["items"].as_array()?.clone();
        all.into_iter().find(|each| each["metadata"]["name"] != NAME && each["spec"]["replicas"] == 3)
    });
    let image = format!("onionbraid:{}-tor", env!("CARGO_PKG_VERSION"));
    let promised = json!({
        "nodeSelector": {"role": "web"}, "imagePullSecrets": [{"name": "registry"}],
        "containers": [{"image": image, "imagePullPolicy": "Never"}],
    });
    assert_kept("the backends", &promised, pod_of(&backends));
    assert!(backends["spec"]["template"].to_string().contains("HiddenServiceMaxStreams 9"));
    let owner = &backends["metadata"]["ownerReferences"][0];
    assert_eq!(owner["uid"], release.get("configmap", "-controller")["metadata"]["uid"]);
    wait_until("the Service's condition", 60, || shop.get("service/web")["status"]["conditions"].is_array());

    let policy = &release.get("networkpolicy", "-backend")["spec"];
    let labels = |workload: &Value| workload["spec"]["template"]["metadata"]["labels"].clone();
    assert!(selects(&policy["podSelector"]["matchLabels"], &labels(&backends)));
    assert!(selects(&policy["ingress"][0]["from"][0]["podSelector"]["matchLabels"], &labels(&deployment)));
    assert!(!selects(&deployment["spec"]["selector"]["matchLabels"], &labels(&backends)));

    assert_alerts_use_only(&http.request("GET", "/metrics").1);
    assert!(!daemon.log().to_lowercase().contains("forbidden"), "{}", daemon.log());
}

fn assert_alerts_use_only(metrics: &str) {
    let rules = std::fs::read_to_string(in_project("deploy/prometheus/controller-alerts.yaml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| word.starts_with("onionbraid_")).map(str::to_owned);
    let patterns = rules.split("reason=~\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    let reasons = patterns.flat_map(|pattern| pattern.split('|')).map(|each| format!("reason=\"{each}\""));
    let used: Vec<_> = names.chain(reasons).collect();
    assert!(used.len() > 10);
    for text in used {
        assert!(metrics.contains(&text), "the alerts use {text}");
    }
}

pub fn its_rights_on_secrets_and_deployments_stop_at_its_namespace(cluster: &Cluster) {
    let release = Release::new(cluster);
    release.install(&json!({}));
    for question in ["list secrets", "create deployments", "patch services --subresource=status -n default"] {
        wait_until(question, 30, || may(&release, question));
    }
    for question in [
        "list secrets -n default",
        "create deployments -n default",
        "patch services",
        "patch services -n default",
    ] {
        assert!(!may(&release, question), "it may {question}");
    }
}

pub fn its_rights_on_services_stop_at_the_namespaces_that_it_serves(cluster: &Cluster) {
    let release = Release::new(cluster);
    let served = [cluster.namespace().namespace, release.tenant.namespace.clone()];
    release.install(&json!({}));
    release.install(&json!({"controller": {"namespaces": served}}));
    for question in ["list services", "patch services --subresource=status", "create events"] {
        for namespace in &served {
            wait_until(question, 30, || may(&release, &format!("{question} -n {namespace}")));
        }
        wait_until(&format!("it not to {question} elsewhere"), 30, || {
            !may(&release, &format!("{question} -n default"))
        });
    }
}

pub fn helm_template_opens_every_namespace_only_when_told(cluster: &Cluster) {
    let release = Release::new(cluster);
    let output = release.helm("template edge", &json!({})).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("set controller.allNamespaces"));
    let is_cluster_wide =
        |controller| release.render(&json!({"controller": controller})).to_string().contains("ClusterRole");
    assert!(is_cluster_wide(json!({"allNamespaces": true})));
    assert!(!is_cluster_wide(json!({"namespaces": ["shop"]})));
}

pub fn a_change_for_the_backends_restarts_it_and_their_owner_stays(cluster: &Cluster) {
    let release = Release::new(cluster);
    let template_with = |controller: Value| {
        release.install(&json!({"controller": controller}));
        release.get("deployment", "")["spec"]["template"].clone()
    };
    let first = template_with(json!({}));
    let owner = release.get("configmap", "-controller")["metadata"]["uid"].clone();
    assert_ne!(template_with(json!({"backendTorrc": "Log info stdout"})), first);
    assert_ne!(template_with(json!({"backendTemplate": {"priorityClassName": "high"}})), first);
    assert_eq!(template_with(json!({})), first);

    release.install(&json!({"persistence": {"enabled": true}}));
    assert!(release.get("statefulset", "").is_object());
    assert_eq!(release.get("configmap", "-controller")["metadata"]["uid"], owner);
    release.assert_refused(&with_key(json!({})), "this release is the controller");
    release.assert_refused(&json!({"controller": {"backendTemplate": {"hostNetwork": true}}}), "hostNetwork");
}

pub fn an_upgrade_neither_forgets_the_namespaces_nor_takes_a_bad_quantity(cluster: &Cluster) {
    let release = Release::new(cluster);
    release.install(&json!({"controller": {"namespaces": [cluster.namespace().namespace]}}));
    release.assert_refused(&json!({"replicaCount": 3}), "would let every namespace");
    let with = |resources| json!({"controller": {"allNamespaces": true, "backendTemplate": {"resources": resources}}});
    release.assert_refused(&with(json!({"requests": {"memory": "128MB"}})), "memory");
    release.assert_refused(&with(json!({"cpu": "100m"})), "cpu");
    release.install(&with(json!({"requests": {"cpu": 0.5, "memory": "128Mi"}})));
    assert!(!release.get("deployment", "").to_string().contains("--allow-namespace"));
}

pub fn prometheus_takes_the_alert_rules(cluster: &Cluster) {
    run(Command::new("promtool")
        .args(["test", "rules"])
        .arg(in_project("deploy/prometheus/controller-alerts.test.yaml")));

    let release = Release::new(cluster);
    let values = json!({"prometheusRule": {"enabled": true, "labels": {"release": "prometheus"}}});
    let mut as_controller = values.clone();
    as_controller["controller"] = json!({"allNamespaces": true});
    for (values, is_controller) in [(with_key(values), false), (as_controller, true)] {
        let rule = &release.render(&values)[format!("PrometheusRule/{NAME}")];
        assert_eq!(rule["metadata"]["labels"]["release"], "prometheus");
        let rules = rule["spec"].to_string();
        assert!(rules.contains("Clients cannot find a current descriptor of {{ $labels.service }}"));
        assert_eq!(rules.contains("OnionbraidKeyLost"), is_controller);
        release.files.write("rules.json", &rules);
        run(Command::new("promtool").args(["check", "rules"]).arg(release.files.path("rules.json")));
    }
}
