//! What monitoring reads: the HTTP routes, the metrics with their types and labels, and the JSON log.

use std::io::Write;
use std::net::TcpStream;

use onionbraid::balancer::{ObConfigObstacle, ServiceCondition, Severity};
use onionbraid::clock;
use onionbraid::report::words::condition_name;
use serde_json::{Value, json};

use super::rigs::{Shop, await_status, spawn_listening};
use crate::support::daemon::Http;
use crate::support::process::Signal;
use crate::support::promised::{assert_kept, await_kept};
use crate::support::scene::Scene;

/// Each family, less `onionbraid_`.
const GAUGES: &str = "authorized_clients backends backends_listed build_info config_ok consensus_age_seconds \
    delegation_expiry_timestamp_seconds descriptors hsdirs_confirmed hsdirs_responsible intro_points \
    last_publish_timestamp_seconds service_info service_ready shares_fair tor_connected \
    circuit_window probe_delay_seconds queue_length queue_longest_wait_seconds requests_open service_condition \
    service_reachable";
const PLAIN_COUNTERS: &str = "log_lines_dropped queue_turns queue_wait_seconds";
/// Each has a series for each value of the label `priority`.
const QUEUE: &str = "queue_length queue_longest_wait_seconds queue_turns_total queue_wait_seconds_total";
const PRIORITIES: &str = "failover unpublished change spare routine";
const HISTOGRAMS: &str = "fetch_duration_seconds probe_duration_seconds upload_duration_seconds";
const BUCKETS: &str = "0.1 0.25 0.5 1.0 2.0 4.0 8.0 16.0 32.0 +Inf";
/// Each with the values of its label `outcome`.
const COUNTERS: [(&str, &str); 4] = [
    ("fetches", "ok not_found outdated invalid refused timeout"),
    ("uploads", "ok rejected unknown_relay failed timeout"),
    ("probes", "ok failed timeout not_made"),
    ("reloads", "ok failed"),
];

/// As a Prometheus query would, sums the series that a selector like `name{label="value"}` matches. Further labels
/// on a series do no harm. It is null if there is no such series.
fn query(scrape: &str, selector: &str) -> Value {
    let (name, labels) = name_and_labels(selector);
    let mut sum = None;
    for line in scrape.lines().filter(|line| line.starts_with("onionbraid_")) {
        let (series, value) = line["onionbraid_".len()..].rsplit_once(' ').unwrap();
        let (found_name, found_labels) = name_and_labels(series);
        if found_name == name && labels.iter().all(|label| found_labels.contains(label)) {
            *sum.get_or_insert(0.0) += value.parse::<f64>().unwrap();
        }
    }
    json!(sum)
}

fn name_and_labels(series: &str) -> (&str, Vec<&str>) {
    match series.split_once('{') {
        Some((name, labels)) => (name, labels.trim_end_matches('}').split(',').collect()),
        None => (series, Vec::new()),
    }
}

fn scrape(http: &Http) -> String {
    http.request("GET", "/metrics").1
}

/// The promise has a value for each selector. In a selector, `SERVICE` stands for the label of the scene's service.
#[track_caller]
fn await_metrics(scene: &Scene, http: &Http, promised: &Value) {
    let service = format!("service=\"{}\"", scene.key.address);
    await_kept("metrics", promised, || {
        let scrape = scrape(http);
        let mut found = json!({});
        for selector in promised.as_object().unwrap().keys() {
            found[selector] = query(&scrape, &selector.replace("SERVICE", &service));
        }
        found
    });
}

#[test]
fn every_metric_has_its_type_its_labels_and_its_meaning() {
    let shop = Shop::new();
    let scene = &shop.scene;
    let started = clock::wall().0 as f64;
    let (_daemon, http) = spawn_listening(&scene.install, &mut scene.install.daemon(&scene.tor.socket()));
    let mut promised = json!({
        "tor_connected": 1.0,
        "config_ok": 1.0,
        "consensus_age_seconds": "<number>",
        "service_info{SERVICE,name=\"shop\"}": 1.0,
        "service_ready{SERVICE}": 1.0,
        "hsdirs_confirmed{SERVICE,descriptor=\"first\"}": 8.0,
        "hsdirs_confirmed{SERVICE,descriptor=\"second\"}": 8.0,
        "hsdirs_responsible{SERVICE,descriptor=\"first\"}": 8.0,
        "hsdirs_responsible{SERVICE,descriptor=\"second\"}": 8.0,
        "backends{SERVICE}": 5.0,
        "backends{SERVICE,state=\"pending\"}": 0.0,
        "backends{SERVICE,state=\"up\"}": 2.0,
        "backends{SERVICE,state=\"missing\"}": 1.0,
        "backends{SERVICE,state=\"stale\"}": 0.0,
        "backends{SERVICE,state=\"unhealthy\"}": 1.0,
        "backends{SERVICE,state=\"draining\"}": 1.0,
        "backends_listed{SERVICE}": 2.0,
        "intro_points{SERVICE}": 3.0,
        "descriptors{SERVICE}": 1.0,
        "shares_fair{SERVICE}": 1.0,
        "authorized_clients{SERVICE}": 1.0,
        "last_publish_timestamp_seconds{SERVICE}": "<number>",
        "delegation_expiry_timestamp_seconds{SERVICE}": "<number>",
        "service_reachable{SERVICE,answer=\"yes\"}": 0.0,
        "service_reachable{SERVICE,answer=\"no\"}": 0.0,
        "service_reachable{SERVICE,answer=\"unknown\"}": 1.0,
        "service_condition{SERVICE,condition=\"public_backends\",severity=\"note\"}": 1.0,
        "service_condition{SERVICE,condition=\"withdrawn\"}": null,
        "requests_open": "<number>",
        "circuit_window": "<number>",
        "probe_delay_seconds": "<number>",
        "log_lines_dropped_total": 0.0,
    });
    for family in QUEUE.split(' ') {
        for priority in PRIORITIES.split(' ') {
            promised[format!("{family}{{priority=\"{priority}\"}}")] = json!("<number>");
        }
    }
    for (counter, outcomes) in COUNTERS {
        for outcome in outcomes.split(' ') {
            promised[format!("{counter}_total{{outcome=\"{outcome}\"}}")] = json!("<number>");
        }
    }
    for histogram in HISTOGRAMS.split(' ') {
        promised[format!("{histogram}_sum")] = json!("<number>");
        for bound in BUCKETS.split(' ') {
            promised[format!("{histogram}_bucket{{le=\"{bound}\"}}")] = json!("<number>");
        }
    }
    await_metrics(scene, &http, &promised);
    await_status(
        &scene.install,
        &json!({"services": [{"instances": [{"check": "passing"}, {}, {}, {}, {}]}]}),
    );

    let text = scrape(&http);
    let counters = COUNTERS.map(|(counter, _)| counter).join(" ") + " " + PLAIN_COUNTERS;
    for (kind, families) in [("gauge", GAUGES), ("histogram", HISTOGRAMS), ("counter", &counters)] {
        for family in families.split(' ') {
            let line = format!("# TYPE onionbraid_{family} {kind}\n");
            assert!(text.contains(&line), "onionbraid_{family} is no longer a {kind}");
        }
    }

    let now = clock::wall().0 as f64;
    let day = 86_400.0;
    let version = scene.install.status()["onionbraid"]["version"].clone();
    for (selector, range) in [
        (format!("build_info{{version={version}}}").as_str(), 1.0..=1.0),
        ("last_publish_timestamp_seconds", started..=now),
        ("delegation_expiry_timestamp_seconds", now + 29.0 * day..=now + 31.0 * day),
        ("fetches_total{outcome=\"ok\"}", 4.0..=f64::MAX),
        ("fetches_total{outcome=\"not_found\"}", 1.0..=f64::MAX),
        ("fetch_duration_seconds_count", 4.0..=f64::MAX),
        ("uploads_total{outcome=\"ok\"}", 16.0..=f64::MAX),
        ("upload_duration_seconds_count", 16.0..=f64::MAX),
        ("probes_total{outcome=\"ok\"}", 1.0..=f64::MAX),
        ("probes_total{outcome=\"failed\"}", 1.0..=f64::MAX),
        ("probe_duration_seconds_count", 1.0..=f64::MAX),
    ] {
        let value = query(&text, selector);
        assert!(
            value.as_f64().is_some_and(|value| range.contains(&value)),
            "{selector} is {value}, not {range:?}"
        );
    }
}

#[test]
fn each_condition_has_its_name_and_its_severity() {
    struct Case {
        problems: &'static str,
        notes: &'static str,
        cause: fn(&Scene),
    }
    let case = |problems, notes, cause| Case { problems, notes, cause };
    let cases = [
        case("no_backends", "", |scene| {
            scene.install.write("config.yaml", &scene.install.config_text(&[(&scene.key, &[])]));
        }),
        case("all_drained", "", |scene| {
            scene.install.set_on("web1", "drain: true");
            scene.install.set_on("web2", "drain: true");
        }),
        case("withdrawn", "", |scene| {
            let text = format!(
                "onionbraid-overrides: 1\nservices:\n  {}:\n    withdrawn: true\n",
                scene.key.address
            );
            scene.install.write("overrides.yaml", &text);
        }),
        case("nothing_to_list not_ready backends_down", "", |scene| scene.tor.state().descriptors.clear()),
        case("descriptor_too_large", "", |scene| {
            scene.tor.state().relays.params += " HSV3MaxDescriptorSize=1000";
            scene.tor.state().vote();
        }),
        case("all_unhealthy", "", |scene| {
            scene.tor.open_socks(&[]);
            scene.tor.state().client.is_every_backend_dead = true;
            scene.install.set("health-check: {interval: 1s, fall: 1}");
        }),
        case("checks_impossible", "", |scene| scene.install.set("health-check: {interval: 1s, fall: 1}")),
        case("no_clients", "public_backends", |scene| {
            scene.install.write("clients/README", "");
            scene.install.set("authorized-clients: clients");
        }),
        case("delegation_ending", "", |scene| _ = scene.install.delegate(&scene.key, &["--days", "3"])),
        case("delegation_unusable", "", |scene| {
            scene.install.delegate(&scene.key, &["--periods", "5", "--period-minutes", "8"]);
        }),
        case("", "on_backups", |scene| {
            scene.install.set_on("web1", "drain: true");
            scene.install.set_on("web2", "backup: true");
        }),
        case("", "uneven_shares", |scene| scene.install.set_on("web1", "weight: 1000")),
    ];
    for Case { problems, notes, cause } in cases {
        let scene = Scene::new(2);
        cause(&scene);
        let (_daemon, http) = spawn_listening(&scene.install, &mut scene.install.daemon(&scene.tor.socket()));
        let mut promised = json!({});
        for (severity, names) in [("problem", problems), ("note", notes)] {
            for name in names.split_whitespace() {
                promised
                    [format!("service_condition{{SERVICE,condition=\"{name}\",severity=\"{severity}\"}}")] =
                    json!(1.0);
            }
        }
        await_metrics(&scene, &http, &promised);
    }

    // These take minutes or hours to come about, so the library is asked.
    for (condition, name, severity) in [
        (ServiceCondition::AllStale, "all_stale", Severity::Problem),
        (ServiceCondition::WrongObConfig { backends: 1 }, "wrong_ob_config", Severity::Problem),
        (
            ServiceCondition::ObConfigObstructed(ObConfigObstacle::HsDirs),
            "ob_config_unchecked",
            Severity::Note,
        ),
        (ServiceCondition::TakingTurns { listed: 1, usable: 2 }, "taking_turns", Severity::Note),
    ] {
        assert_eq!((condition_name(&condition), condition.severity()), (name, severity));
    }
}

#[test]
fn reloads_are_counted_by_outcome() {
    let scene = Scene::new(1);
    let install = &scene.install;
    let (daemon, http) = spawn_listening(install, &mut install.daemon(&scene.tor.socket()));
    await_metrics(&scene, &http, &json!({"service_ready{SERVICE}": 1.0, "reloads_total": 0.0}));
    daemon.signal(Signal::HUP);
    await_metrics(&scene, &http, &json!({"reloads_total{outcome=\"ok\"}": 1.0}));
    install.edit("services:", "services: [");
    await_metrics(&scene, &http, &json!({"config_ok": 0.0, "service_ready{SERVICE}": 1.0}));
    let failed = query(&scrape(&http), "reloads_total{outcome=\"failed\"}");
    assert!(failed.as_f64() >= Some(1.0), "reloads_total does not count a failed reload");
}

#[test]
fn the_routes_tell_liveness_from_readiness() {
    let scene = Scene::without_tor(100, 1);
    let (_daemon, http) = spawn_listening(&scene.install, &mut scene.install.daemon(&scene.tor.socket()));
    let codes = |promised: &Value| {
        let mut found = json!({});
        for request in promised.as_object().unwrap().keys() {
            let (method, path) = request.split_once(' ').unwrap();
            found[request] = json!(http.request(method, path).0);
        }
        found
    };
    let without_tor = json!({
        "GET /healthz": 200, "GET /readyz": 503, "GET /metrics": 200,
        "HEAD /healthz": 200, "HEAD /readyz": 503, "HEAD /metrics": 200,
        "GET /healthz?probe=1": 200, "GET /no-such-path": 404, "POST /metrics": 405,
        "GET /healthz?tor": 503, "GET /readyz?or-idle": 503,
    });
    assert_kept("without tor, HTTP", &without_tor, &codes(&without_tor));
    let idle = json!({
        "tor_connected": 0.0, "service_ready{SERVICE}": 0.0, "last_publish_timestamp_seconds{SERVICE}": 0.0,
        "authorized_clients": null, "delegation_expiry_timestamp_seconds": null,
    });
    await_metrics(&scene, &http, &idle);

    let mut stream = TcpStream::connect(&http.0).unwrap();
    stream.write_all(b"HEAD /metrics HTTP/1.0\r\n\r\n").unwrap();
    let head = std::io::read_to_string(stream).unwrap();
    assert!(
        head.contains("application/openmetrics-text"),
        "the content type of /metrics has changed: {head}"
    );

    scene.tor.listen();
    let published = json!({"GET /readyz": 200, "GET /healthz?tor": 200, "GET /readyz?or-idle": 200});
    await_kept("once published, HTTP", &published, || codes(&published));

    scene.install.write("config.yaml", &scene.install.config_text(&[(&scene.key, &[])]));
    let without_backends = json!({"GET /readyz": 503, "GET /readyz?or-idle": 200});
    await_kept("without backends, HTTP", &without_backends, || codes(&without_backends));
}

#[test]
fn the_json_log_is_on_standard_error_and_has_its_fields_and_levels() {
    let scene = Scene::new(1);
    let install = &scene.install;
    install.set("colour: an unknown key gets a warning");
    let daemon = install.daemon(&scene.tor.socket());
    let mut shell = install.command_for("sh".as_ref());
    shell.args(["-c", "exec \"$@\" >/dev/null", "sh"]).arg(daemon.get_program()).args(daemon.get_args());
    let daemon = install.spawn(shell.args(["--log-format", "json", "-v", "debug"]));
    scene.await_published();
    install.edit("services:", "services: [");

    let promised = json!({
        "level": {"DEBUG": true, "INFO": true, "WARN": true, "ERROR": true},
        "service": {scene.key.address.to_string(): true},
        "backend": {scene.addresses()[0].to_string(): true},
    });
    await_kept("the values seen in the log's field", &promised, || {
        let mut seen = json!({});
        for line in daemon.log().split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let line: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
            assert_kept(
                "a log line",
                &json!({"timestamp": "<text>", "level": "<text>", "message": "<text>"}),
                &line,
            );
            let timestamp = line["timestamp"].as_str().unwrap();
            assert!(timestamp.parse::<jiff::Timestamp>().is_ok(), "`timestamp` is not RFC 3339: {timestamp}");
            for field in ["level", "service", "backend"] {
                if let Some(value) = line[field].as_str() {
                    seen[field][value] = json!(true);
                }
            }
        }
        seen
    });
}
