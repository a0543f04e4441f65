//! The HTTP port, the JSON log, and the alert rules and dashboard that rest on them.

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::Value;

use crate::support::process::run;
use crate::support::scene::Scene;
use crate::support::scripted::OK;
use crate::support::{in_project, wait_until};

#[test]
fn readiness_waits_for_a_confirmed_upload_and_liveness_does_not() {
    let scene = Scene::without_tor(100, 2);
    let (_daemon, http) = scene.install.start_listening(&scene.tor.socket());
    let _stalled: Vec<_> = (0..20)
        .map(|_| (TcpStream::connect(&http.0).unwrap(), UnixStream::connect(scene.install.path("status"))))
        .collect();
    assert_eq!(
        (http.code("/healthz"), http.code("/readyz"), http.metric("tor_connected", "")),
        (200, 503, 0.0)
    );
    assert_eq!((http.code("/"), http.request("POST", "/metrics").0), (404, 405));

    scene.tor.script(|line| line.starts_with("+HSPOST").then(|| OK.to_owned()));
    scene.tor.listen();
    wait_until("both uploads", 30, || scene.tor.count("+HSPOST") == 2);
    assert_eq!((http.code("/readyz"), http.metric("last_publish_timestamp_seconds", "")), (503, 0.0));
    scene.tor.script(|_| None);
    scene.tor.state().disconnect();
    wait_until("every confirmation", 30, || http.metric("hsdirs_confirmed", "") == 16.0);
    assert_eq!(http.code("/readyz"), 200);
    for (name, label, value) in [
        ("service_ready", "", 1.0),
        ("backends", "\"up\"", 2.0),
        ("intro_points", "", 4.0),
        ("fetches_total", "\"ok\"", 2.0),
        ("fetch_duration_seconds_count", "", 2.0),
        ("uploads_total", "\"ok\"", 16.0),
        ("upload_duration_seconds_count", "", 16.0),
        // Two lookups of backends, five of the frontend, and one upload for each connection.
        ("queue_turns_total", "unpublished", 8.0),
        ("queue_length", "", 0.0),
        ("requests_open", "", 0.0),
    ] {
        assert_eq!(http.metric(name, label), value, "{name}");
    }
    assert!(http.metric("consensus_age_seconds", "") < 4000.0);
}

#[test]
fn prometheus_reads_the_metrics_and_everything_that_we_ship_uses_only_those() {
    let scene = Scene::new(2);
    let config = fs::read_to_string(scene.install.path("config.yaml")).unwrap();
    scene.install.write("config.yaml", &config.replace("- key", "- name: \"a\\\"} 1\\nx{\\\\\"\n  key"));
    // Some metrics exist only with these.
    scene.install.delegate(&scene.key, &["--days", "30"]);
    scene.install.write("members/.keep", "");
    scene.install.set("authorized-clients: members");
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    daemon.await_log("published for", 2, 30);
    let text = http.request("GET", "/metrics").1;
    assert!(text.contains(r#"name="a\"} 1 x{\\"} 1"#), "{text}");
    assert!(scene.addresses().iter().all(|address| !text.contains(&address.bare())));

    // promtool lints the older text format, which names a counter's family with its suffix.
    let counters =
        ["fetches", "uploads", "probes", "reloads", "log_lines_dropped", "queue_turns", "queue_wait_seconds"];
    scene.install.write(
        "metrics",
        &counters
            .iter()
            .fold(text.clone(), |text, name| text.replace(&format!("_{name} "), &format!("_{name}_total "))),
    );
    run(Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(File::open(scene.install.path("metrics")).unwrap()));

    for file in
        ["deploy/prometheus/alerts.yaml", "deploy/grafana/dashboard.json", "docs/reference/metrics.md"]
    {
        let shipped = fs::read_to_string(in_project(file)).unwrap();
        let names: Vec<_> = shipped
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| word.starts_with("onionbraid_"))
            .collect();
        assert!(names.len() > 5);
        for name in names {
            assert!(text.contains(name), "{file} uses {name}");
        }
    }
}

#[test]
fn the_alert_rules_pass_their_tests_and_the_dashboards_queries_parse() {
    run(Command::new("promtool")
        .args(["test", "rules"])
        .arg(in_project("deploy/prometheus/alerts.test.yaml")));

    let dashboard: Value =
        serde_json::from_reader(File::open(in_project("deploy/grafana/dashboard.json")).unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(number, target): (usize, &Value)| serde_json::json!({"record": format!("r{number}"), "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "5m")});
    let rules = serde_json::json!({"groups": [{"name": "dashboard", "rules": targets.enumerate().map(rule).collect::<Vec<_>>()}]});
    let folder = crate::support::scratch();
    fs::write(folder.path().join("rules"), rules.to_string()).unwrap();
    run(Command::new("promtool").args(["check", "rules"]).arg(folder.path().join("rules")));
}

#[test]
fn json_logs_are_one_object_a_line() {
    let scene = Scene::new(1);
    let daemon =
        scene.install.spawn(scene.install.daemon(&scene.tor.socket()).args(["--log-format", "json"]));
    daemon.await_log("published", 2, 30);
    let lines: Vec<Value> = daemon
        .log()
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        lines.iter().all(|line| line["timestamp"].is_string()
            && line["level"] == "INFO"
            && line["message"].is_string())
    );
    assert!(lines.iter().any(|line| line["service"] == scene.key.address.to_string()));
}
