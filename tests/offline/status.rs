//! The status socket and `onionbraid status`.

use std::fs;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use crate::support::process::Signal;
use crate::support::scene::Scene;
use crate::support::wait_until;

fn fields(value: &Value) -> String {
    value.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_document_and_the_table_show_each_backend() {
    let scene = Scene::new(3);
    scene.tor.state().descriptors.remove(&scene.addresses()[2].bare());
    assert_eq!(scene.install.run(&["status"]).0, 3);
    let daemon = scene.start();
    daemon.await_log("on 8 of 8 HSDirs", 2, 30);

    let status = scene.install.status();
    let service = &status["services"][0];
    assert_eq!(
        fields(&status["onionbraid"]),
        "configError confirmedGeneration consensusAge generation overridesFile problems ready settingsDigest tor version"
    );
    assert_eq!(
        fields(service),
        "conditions descriptors instances lastConfirmed onionAddress periods publishAttemptFirstDescriptor publishAttemptSecondDescriptor reachable reachableReason ready"
    );
    assert_eq!(
        fields(&service["instances"][0]),
        "descriptorAge descriptorReceived introPointsNum introSetModified name onionAddress share state targetShare weight"
    );
    let address = scene.addresses()[2].to_string();
    assert_eq!(
        service["instances"][2],
        json!({"onionAddress": address, "received": null, "name": "web3", "state": "missing", "reason": "no descriptor found", "share": 0.0, "targetShare": 0.0, "weight": 1})
    );

    let (code, table) = scene.install.run(&["status"]);
    let row =
        |name| table.lines().find(|line| line.contains(name)).unwrap().split_whitespace().collect::<Vec<_>>();
    assert_eq!((code, table.matches("8 of 8 HSDirs confirmed").count()), (1, 2), "{table}");
    assert_eq!([row("web1")[2], row("web1")[3], row("web1")[5], row("web1")[6]], ["up", "3", "1", "50.0%"]);
    assert_eq!(row("web3")[2..].join(" "), "missing - - 1 0.0% no descriptor found");
    assert!(table.contains("degraded") && !table.contains('\x1b'));
    let coloured = scene.install.command().arg("status").env("CLICOLOR_FORCE", "1").output().unwrap();
    assert!(coloured.stdout.contains(&0x1b));

    let watcher = scene.install.spawn(scene.install.command().args(["status", "--watch"]));
    watcher.await_log("degraded", 1, 30);
    scene.tor.state().serve(&scene.backends[2]);
    watcher.await_log("healthy", 1, 60);
    let (code, json) = scene.install.run(&["status", "--json"]);
    assert_eq!(
        (code, &serde_json::from_str::<Value>(&json).unwrap()["onionbraid"]["problems"]),
        (0, &json!([]))
    );
}

#[test]
fn only_a_dead_socket_is_ever_replaced() {
    let scene = Scene::new(1);
    let path = scene.install.path("status");
    fs::write(&path, "precious").unwrap();
    let mut daemon = scene.start();
    scene.await_published();
    daemon.await_log("not a socket", 1, 30);
    assert_eq!(fs::read(&path).unwrap(), b"precious");

    fs::remove_file(&path).unwrap();
    let anothers = UnixListener::bind(&path).unwrap();
    daemon.signal(Signal::HUP);
    daemon.await_log("another process is listening", 1, 30);
    drop(anothers);
    wait_until("the socket", 30, || {
        daemon.signal(Signal::HUP);
        scene.install.status().is_object()
    });
    daemon.signal(Signal::TERM);
    assert!(daemon.exit_status().success() && !path.exists());
}

#[test]
fn the_variable_wins_over_the_config_and_a_missing_folder_is_only_a_warning() {
    let scene = Scene::new(1);
    let start = |path| {
        scene
            .install
            .spawn(scene.install.daemon(&scene.tor.socket()).env("ONIONBALANCE_STATUS_SOCKET_LOCATION", path))
    };
    let daemon = start("no/such/folder");
    scene.await_published();
    daemon.await_log("going on without the status socket", 1, 30);
    let _second = start("other");
    wait_until("a healthy status", 30, || scene.install.run(&["status", "--status-socket", "other"]).0 == 0);
    assert!(!scene.install.path("status").exists());
}

#[test]
fn with_every_backend_failing_the_service_is_ready_and_says_that_visitors_get_no_page() {
    let scene = Scene::new(2);
    scene.tor.open_socks(&[]);
    scene.install.set("health-check: {interval: 1s}");
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    let await_answer = |answer: &str| {
        wait_until(answer, 60, || scene.install.status()["services"][0]["reachable"] == answer);
        assert_eq!(http.metric("service_reachable", &format!("answer=\"{answer}\"")), 1.0);
        assert_eq!(http.metric("service_reachable", ""), 1.0);
        let table = scene.install.run(&["status"]).1;
        assert!(table.contains(&format!("new visitors get a page: {answer}")), "{table}");
    };
    await_answer("yes");

    scene.tor.state().client.is_every_backend_dead = true;
    await_answer("no");
    daemon.await_log("new visitors get no page: no backend works", 1, 30);
    assert_eq!(scene.install.status()["services"][0]["ready"], true);
    assert_eq!(http.code("/readyz"), 200);

    scene.tor.state().client.is_every_backend_dead = false;
    await_answer("yes");
    scene.install.edit("  health-check: {interval: 1s}\n", "");
    await_answer("unknown");
}
