//! The chart's pod with static backends: what only a kubelet can show of its probes, mounts and hooks.

use std::fs;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Instant;

use onionbraid::crypto::ClientKey;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::namespace::{BETWEEN_LOOKS, Namespace, PAGE, is_ready, name_of};
use crate::node::signal_containers;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::process::{free_port, run};
use crate::support::{wait_for, wait_until, web};
use crate::visitors::Visitors;

const BALANCER: &str = "app.kubernetes.io/name=onionbraid";

pub fn scenario(network: &Network) {
    let shop = Namespace::create("chart-repairs");
    let key = KeyFile::new(KeyFormat::Tor);
    shop.add_key(&key);
    let site = network.site(PAGE, &[key.address]);
    let _host = network.host(std::slice::from_ref(&site));

    let mut values = json!({"key": {"existingSecret": "key"}, "tor": {"extraConfig": network.torrc()}});
    run(&mut shop.helm_upgrade(&values));
    let test = shop.command("helm test onionbraid").output().unwrap();
    assert!(!test.status.success(), "`helm test` passed with nothing published");
    let reason = shop.run("kubectl logs onionbraid-test");
    assert!(reason.contains("clients cannot find a current descriptor"), "{reason}");
    println!("The chart was installed without backends, and `helm test` failed for want of them.");

    network.client().await_descriptor(&site.address);
    values["backends"] = json!({"list": [site.address.to_string()]});
    values["podAnnotations"] = json!({"round": "2"});
    run(&mut shop.helm_upgrade(&values));
    shop.await_pods(BALANCER, 1);
    let log = shop.run("kubectl logs deployment/onionbraid");
    shop.run("helm test onionbraid");
    Visitors::arrive(network, key.address);
    println!("With a backend, `helm test` passed and a visitor got the page.");

    the_operators_commands_work(&shop);
    a_malformed_address_fails_the_upgrade(&shop, values.clone());
    a_hung_tor_is_restarted(&shop);
    a_volume_keeps_the_guards(&shop, values.clone());
    clients_are_found_beside_the_key(&shop, values.clone());
    a_crash_gives_its_reason(&shop);
    an_unready_pod_is_drained(&shop);
    assert!(log.contains("published") && !log.contains("WARN"), "the log of a normal start:\n{log}");
    println!("A normal start logged no warning.");
}

fn the_operators_commands_work(shop: &Namespace) {
    let checked = shop.run("kubectl exec deployment/onionbraid -- onionbraid check");
    assert!(checked.contains("The config and keys are valid."), "{checked}");

    let port = free_port();
    let forward = shop
        .files
        .spawn(&mut shop.command(&format!("kubectl port-forward deployment/onionbraid {port}:9036")));
    forward.await_log("Forwarding from", 1, 60);
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let (_, metrics) = web::exchange(stream, "GET", "localhost", "/metrics").unwrap();
    assert!(metrics.contains("onionbraid_tor_connected 1"), "{metrics}");
    println!("`onionbraid check` and a forwarded port work.");
}

fn a_malformed_address_fails_the_upgrade(shop: &Namespace, mut values: Value) {
    let config = shop.get("configmap/onionbraid")["data"].clone();
    values["backends"]["list"] = json!(["mistyped.onion"]);
    let upgrade = shop.helm_upgrade(&values).output().unwrap();
    assert!(!upgrade.status.success(), "an upgrade with a malformed address succeeded");
    let reason = shop.run("kubectl logs job/onionbraid-check");
    assert!(reason.contains("is not an onion address"), "{reason}");
    assert_eq!(shop.get("configmap/onionbraid")["data"], config);
    println!("An upgrade with a malformed address failed, and left the config alone.");
}

fn a_hung_tor_is_restarted(shop: &Namespace) {
    let tor = || container_status(&shop.pods(BALANCER)[0], "tor");
    assert_eq!(tor()["restartCount"], 0);
    signal_containers(&json!({"status": {"containerStatuses": [tor()]}}), Signal::STOP);

    let hung = Instant::now();
    let mut unready_after = None;
    wait_until("the hung tor to be restarted", 300, || {
        sleep(BETWEEN_LOOKS);
        if !is_ready(&shop.pods(BALANCER)[0]) {
            unready_after.get_or_insert(hung.elapsed());
        }
        tor()["restartCount"] == 1
    });
    let unready_after = unready_after.expect("the pod stayed Ready with a hung tor");
    println!(
        "A hung tor made the pod unready after {unready_after:.0?}, and was restarted after {:.0?}.",
        hung.elapsed()
    );
    shop.await_pods(BALANCER, 1);
    assert_eq!(container_status(&shop.pods(BALANCER)[0], "onionbraid")["restartCount"], 0);
}

fn a_volume_keeps_the_guards(shop: &Namespace, mut values: Value) {
    fs::create_dir("/var/lib/volume").unwrap();
    shop.apply(&json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "tor"},
        "spec": {
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/var/lib/volume"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [
                {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]},
            ]}},
        },
    }));
    values["persistence"] = json!({"enabled": true});
    run(&mut shop.helm_upgrade(&values));
    shop.await_pods(BALANCER, 1);

    // tor saves its state when it stops, and so each replacement of the pod shows the guards of the one before.
    let guards_of_the_pod = || {
        shop.run("kubectl delete pod onionbraid-0");
        let state = fs::read_to_string("/var/lib/volume/data/state").unwrap();
        shop.await_pods(BALANCER, 1);
        let guards = state.lines().filter(|line| line.starts_with("Guard in=default"));
        guards.map(|line| line.split(' ').nth(2).unwrap().to_owned()).collect::<Vec<_>>()
    };
    let first = guards_of_the_pod();
    assert!(first.len() >= 3, "{first:?}");
    assert_eq!(guards_of_the_pod(), first);
    println!("With persistence, a new pod kept tor's {} guards in their order.", first.len());
}

fn clients_are_found_beside_the_key(shop: &Namespace, mut values: Value) {
    let client = ClientKey::generate(&mut rand::rng()).id().file_text();
    let patch = json!({"stringData": {"editor.auth": client}}).to_string();
    run(shop.command("kubectl patch secret key --patch").arg(patch));
    values["settings"] = json!({"authorized-clients": "."});
    // As on OpenShift, the image does not know this user.
    values["podSecurityContext"] =
        json!({"runAsUser": 1_000_650_000, "runAsGroup": 0, "fsGroup": 1_000_650_000});
    run(&mut shop.helm_upgrade(&values));
    shop.await_pods(BALANCER, 1);
    let status = shop.command("kubectl exec deployment/onionbraid -- onionbraid status --json").output();
    let status: Value = serde_json::from_slice(&status.unwrap().stdout).unwrap();
    assert_eq!(status["services"][0]["authorizedClients"], 1);
    println!("`authorized-clients: .` found the client in the key's Secret, under an arbitrary user.");
}

fn a_crash_gives_its_reason(shop: &Namespace) {
    let patch = json!({"stringData": {"privateKeyFile": "not a key"}}).to_string();
    run(shop.command("kubectl patch secret key --patch").arg(patch));
    shop.run(&format!("kubectl delete pod {}", name_of(&shop.pods(BALANCER)[0])));
    let reason = wait_for("a crash's reason in the pod's status", 120, || {
        sleep(BETWEEN_LOOKS);
        let status = container_status(shop.pods(BALANCER).first()?, "onionbraid");
        Some(status["lastState"]["terminated"]["message"].as_str()?.to_owned())
    });
    assert!(reason.contains("cannot use the key file"), "{reason}");
    println!("A crash's reason is in the pod's status.");
}

fn an_unready_pod_is_drained(shop: &Namespace) {
    let pod = shop.pods(BALANCER).remove(0);
    assert!(!is_ready(&pod));
    wait_until("the budget to allow no disruption", 60, || {
        let status = &shop.get("poddisruptionbudget/onionbraid")["status"];
        status["currentHealthy"] == 0 && status["disruptionsAllowed"] == 0
    });
    let drain = format!("kubectl drain node --pod-selector {BALANCER} --delete-emptydir-data --timeout 90s");
    let drained = shop.command(&drain).output().unwrap();
    shop.run("kubectl uncordon node");
    assert!(drained.status.success(), "{}", String::from_utf8_lossy(&drained.stderr));
    assert!(shop.get(&format!("pod/{}", name_of(&pod))).is_null());
    println!("An unready pod did not hold up the node's drain.");
}

fn container_status(pod: &Value, name: &str) -> Value {
    let mut statuses = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    statuses.find(|status| status["name"] == name).cloned().unwrap_or_default()
}
