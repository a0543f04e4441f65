//! The chart's main pod and its hooks, as far as an API server and the binary can show them. `scripts/test-node`
//! shows the rest.

use std::process::Command;

use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::Audience;
use serde_json::{Value, json};

use crate::chart_release::{NAME, Release, by_kind_and_name, named, pod_of, selects, with_key};
use crate::support::cluster::{Cluster, mount_secret};
use crate::support::daemon::{Http, Install};
use crate::support::process::run;
use crate::support::promised::{assert_kept, await_kept};
use crate::support::scene::Scene;
use crate::support::wait_until;

fn container(release: &Release, name: &str) -> Value {
    named(&pod_of(&release.get("deployment", ""))["containers"], name).clone()
}

fn probe(container: &Value, kind: &str, http: &Http) -> u16 {
    http.code(container[kind]["httpGet"]["path"].as_str().unwrap())
}

pub fn it_starts_without_backends_and_its_probes_follow_tor(cluster: &Cluster) {
    let release = Release::new(cluster);
    let scene = Scene::without_tor(100, 1);
    let files = &scene.install;
    let notes = release.install(&with_key(json!({})));
    assert!(notes.contains("It has no backends"), "{notes}");
    mount_secret(files, &scene.key, &[]);
    run(Command::new("chmod").args(["-R", "o-r"]).arg(files.path("key")));
    release.mount_config(files, "");
    let main = container(&release, "onionbraid");
    let tor = container(&release, "tor");
    assert!(main["args"].as_array().unwrap().contains(&json!("--listen=[::]:9036")));
    assert_eq!(tor["livenessProbe"]["httpGet"]["port"], 9036);

    let daemon = files.spawn(files.daemon(&scene.tor.socket()).args(Release::arguments(files, &main)));
    let http = Http::of(&daemon);
    let probes = || {
        [&main, &tor].map(|each| [probe(each, "livenessProbe", &http), probe(each, "readinessProbe", &http)])
    };
    daemon.await_log("waiting for tor", 1, 30);
    assert_eq!(probes(), [[200, 503], [503, 503]]);
    let log = daemon.log();
    assert!(!log.lines().any(|line| line.contains("WARN") && !line.contains("no backends")), "{log}");
    scene.tor.listen();
    wait_until("every probe to pass", 60, || probes() == [[200; 2]; 2]);

    // This is all that a command gets from `kubectl exec`.
    let config = named(&main["env"], "ONIONBALANCE_CONFIG")["value"].as_str().unwrap();
    let checked = run(files.command().arg("check").env("ONIONBALANCE_CONFIG", Release::moved(files, config)));
    assert!(checked.contains("no backends yet"), "{checked}");
}

pub fn paths_in_the_settings_start_from_the_keys_secret(cluster: &Cluster) {
    let release = Release::new(cluster);
    let mut scene = Scene::new(1);
    let client = ClientKey::generate(&mut rand::rng());
    scene.backends[0].audience = Audience::Clients([client.id()].into());
    scene.tor.state().serve(&scene.backends[0]);
    let files = &scene.install;
    let backend = scene.addresses()[0];
    let entries = [("editor.auth", &*client.id().file_text()), ("ours", &client.file_text(&backend.bare()))];
    mount_secret(files, &scene.key, &entries);
    let list = json!([{"address": backend.to_string(), "client-key": "ours"}]);
    release.install(&with_key(json!({"backends": {"list": list}, "settings": {"authorized-clients": "."}})));
    release.mount_config(files, "");

    let mut daemon = files.daemon(&scene.tor.socket());
    daemon.args(Release::arguments(files, &container(&release, "onionbraid")));
    let _daemon = files.spawn(daemon.env("ONIONBALANCE_STATUS_SOCKET_LOCATION", files.path("status")));
    let promised = json!({"services": [{"authorizedClients": 1, "instances": [{"state": "up"}]}]});
    await_kept("the status", &promised, || files.status());

    for path in ["/mnt/clients", "../backends"] {
        let objects = release.render(&with_key(json!({"settings": {"authorized-clients": path}})));
        let config = objects[format!("ConfigMap/{NAME}")]["data"]["config.yaml"].as_str().unwrap();
        assert!(config.contains(&format!("authorized-clients: {path}\n")), "{config}");
    }
}

pub fn the_hook_before_an_upgrade_fails_on_a_malformed_address(cluster: &Cluster) {
    let release = Release::new(cluster);
    let scene = Scene::new(1);
    let files = &scene.install;
    mount_secret(files, &scene.key, &[]);
    let run_hook = |address: &str| {
        let own = json!({"service": "web", "frontend": scene.key.address.to_string()});
        let objects = release.render(&with_key(json!({"backends": {"list": [address], "own": own}})));
        let job = &objects[format!("Job/{NAME}-check")];
        assert_eq!(job["metadata"]["annotations"]["helm.sh/hook"], "pre-upgrade");
        release.assert_admitted(pod_of(job));
        let config = &job["spec"]["template"]["metadata"]["annotations"]["onionbraid/new-config"];
        files.write("config/config.yaml", &Release::moved(files, config.as_str().unwrap()));
        let arguments = Release::arguments(files, &pod_of(job)["containers"][0]);
        files.run(&arguments.iter().map(String::as_str).collect::<Vec<_>>())
    };
    let (code, output) = run_hook(&scene.addresses()[0].to_string());
    assert_eq!(code, 0, "{output}");
    let (code, output) = run_hook("mistyped.onion");
    assert!(code != 0 && output.contains("is not an onion address"), "{output}");
    let without = release.render(&with_key(json!({"configCheck": {"enabled": false}})));
    assert!(without[format!("Job/{NAME}-check")].is_null());
}

pub fn an_upgrade_that_forgets_the_key_or_the_backends_is_refused(cluster: &Cluster) {
    let release = Release::new(cluster);
    release.install(&with_key(json!({})));
    release.install(&with_key(json!({"logLevel": "debug"})));
    release.assert_refused(&json!({"logLevel": "info"}), "the controller would replace it");
    for backends in [json!({"list": ["a.onion"]}), json!({"existingConfigMap": "more"})] {
        release.install(&with_key(json!({"backends": backends})));
        release.assert_refused(&with_key(json!({})), "would remove every backend");
        release.assert_refused(&json!({"backends": backends}), "need key.existingSecret");
    }
}

pub fn helm_test_asks_whether_clients_can_find_the_service(cluster: &Cluster) {
    let release = Release::new(cluster);
    let objects = release.render(&with_key(json!({"networkPolicy": {"metricsFrom": []}})));
    let pod = &objects[format!("Pod/{NAME}-test")];
    assert_eq!(pod["metadata"]["annotations"]["helm.sh/hook"], "test");
    release.assert_admitted(&pod["spec"]);
    let test = &pod["spec"]["containers"][0];
    let service = &objects[format!("Service/{}", named(&test["env"], "HOST")["value"].as_str().unwrap())];
    assert!(!selects(&service["spec"]["selector"], &pod["metadata"]["labels"]));
    let admitted = &objects[format!("NetworkPolicy/{NAME}-test")]["spec"]["ingress"][0]["from"][0];
    assert!(selects(&admitted["podSelector"]["matchLabels"], &pod["metadata"]["labels"]));

    let scene = Scene::without_tor(100, 1);
    let (_daemon, http) = scene.install.start_listening(&scene.tor.socket());
    let (host, port) = http.0.rsplit_once(':').unwrap();
    let words: Vec<_> =
        test["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect();
    let mut script = Command::new(words[0]);
    script.args(&words[1..]).env("HOST", host).env("PORT", port);
    let failure = script.output().unwrap();
    assert!(!failure.status.success());
    assert!(String::from_utf8_lossy(&failure.stdout).contains("clients cannot find a current descriptor"));
    scene.tor.listen();
    scene.await_published();
    run(&mut script);
}

pub fn an_unready_pod_can_be_evicted(cluster: &Cluster) {
    let release = Release::new(cluster);
    release.install(&with_key(json!({})));
    let template = &release.get("deployment", "")["spec"]["template"];
    let metadata = json!({"name": "unready", "labels": template["metadata"]["labels"]});
    let tenant = &release.tenant;
    tenant
        .create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}));
    let set_status = |object: &str, status: Value| {
        let patch = json!({"status": status}).to_string();
        tenant.kubectl(&["patch", object, "--subresource=status", "--type=merge", "-p", &patch]);
    };
    // What the kubelet and the disruption controller write for a lone pod that is not ready.
    set_status(
        "pod/unready",
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}),
    );
    let budget = json!({
        "observedGeneration": 1, "expectedPods": 1, "currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0,
    });
    set_status(&format!("poddisruptionbudget/{NAME}"), budget);

    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "unready"}});
    let files = Install::empty();
    files.write("eviction.json", &eviction.to_string());
    let path = format!("/api/v1/namespaces/{}/pods/unready/eviction", tenant.namespace);
    run(tenant.command().args(["create", "--raw", &path, "-f"]).arg(files.path("eviction.json")));
    assert!(tenant.get("pod/unready").is_null());

    let for_old_cluster = run(&mut release.helm("template edge --kube-version 1.25.0", &with_key(json!({}))));
    let budget = &by_kind_and_name(&for_old_cluster)[format!("PodDisruptionBudget/{NAME}")];
    assert_kept("the budget", &json!({"spec": {"unhealthyPodEvictionPolicy": "<absent>"}}), budget);
}

pub fn persistence_gives_each_tor_a_volume_of_its_own(cluster: &Cluster) {
    let release = Release::new(cluster);
    release.install(&with_key(json!({})));
    let persistence = json!({"enabled": true, "size": "2Gi", "storageClass": "fast"});
    let notes = release.install(&with_key(json!({"replicaCount": 2, "persistence": persistence})));
    assert!(notes.contains(&format!("exec statefulset/{NAME}")), "{notes}");
    assert!(release.get("deployment", "").is_null());
    let set = release.get("statefulset", "");
    let claim = json!({"storageClassName": "fast", "resources": {"requests": {"storage": "2Gi"}}});
    let promised =
        json!({"replicas": 2, "volumeClaimTemplates": [{"metadata": {"name": "tor"}, "spec": claim}]});
    assert_kept("the StatefulSet", &promised, &set["spec"]);
    assert!(named(&pod_of(&set)["volumes"], "tor").is_null());
    assert_eq!(
        named(&named(&pod_of(&set)["containers"], "tor")["volumeMounts"], "tor")["mountPath"],
        "/run/tor"
    );

    let mut values = with_key(json!({"persistence": {"enabled": true, "existingClaim": "ours"}}));
    release.install(&values);
    let deployment = release.get("deployment", "");
    assert_eq!(named(&pod_of(&deployment)["volumes"], "tor")["persistentVolumeClaim"]["claimName"], "ours");
    assert_eq!(deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"], 0);
    values["replicaCount"] = json!(2);
    release.assert_refused(&values, "two tors cannot share");
}

pub fn an_external_tor_takes_the_place_of_the_sidecar(cluster: &Cluster) {
    let release = Release::new(cluster);
    let external = json!({"host": "tor.example", "port": 9151, "existingPasswordSecret": "control"});
    let mut values = with_key(json!({"tor": {"external": external}}));
    release.install(&values);
    let deployment = release.get("deployment", "");
    release.assert_admitted(pod_of(&deployment));
    assert!(container(&release, "tor").is_null() && release.get("configmap", "-torrc").is_null());
    let main = container(&release, "onionbraid");
    for argument in ["--ip=tor.example", "--port=9151"] {
        assert!(main["args"].as_array().unwrap().contains(&json!(argument)), "{main}");
    }
    assert_eq!(named(&main["env"], "ONIONBRAID_TOR_PASSWORD_FILE")["value"], "/run/tor/password");
    assert_eq!(named(&main["volumeMounts"], "tor")["mountPath"], "/run/tor");
    let secret = json!({"secret": {"secretName": "control", "items": [{"path": "password"}]}});
    assert_kept("the password's volume", &secret, named(&pod_of(&deployment)["volumes"], "tor"));

    values["persistence"] = json!({"enabled": true});
    release.assert_refused(&values, "persistence is for the pod's own tor");
}
