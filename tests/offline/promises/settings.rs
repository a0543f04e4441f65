//! Every setting of the config and of a backend list: it is known, it takes effect, and it has its default.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use onionbraid::clock;
use onionbraid::config::{Transport, Via};
use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::{Audience, DescriptorReader};
use serde_json::{Value, json};

use super::rigs::{assert_no_warning, await_status, succeed};
use crate::support::daemon::{Http, Install};
use crate::support::keys::{KeyFile, KeyFormat, write_private};
use crate::support::process::{Process, free_port};
use crate::support::promised::{assert_kept, await_kept};
use crate::support::scene::Scene;
use crate::support::wait_until;
use crate::support::web::{self, App};

#[track_caller]
fn start_without_warning(scene: &Scene) -> Process {
    assert_no_warning(&scene.install, "config.yaml", "a setting is no longer taken as it was");
    scene.start()
}

#[test]
fn paths_start_from_the_config_but_the_status_socket_from_the_working_folder() {
    let scene = Scene::new(2);
    let install = &scene.install;
    let addresses = scene.addresses();
    let port = free_port();
    install.write("etc/list", &format!("{} from-list\n", addresses[1]));
    scene.key.write(&install.path("etc/key"));
    let config = format!(
        "status-socket-location: status\nlisten: {port}\nx-note: ignored\n.note: ignored\nservices:\n\
         - key: key\n  name: shop\n  instances: [{}]\n  instances-from: list\n",
        addresses[0]
    );
    install.write("etc/config.yaml", &config);
    assert_no_warning(install, "etc/config.yaml", "a setting is no longer taken as it was");

    let _daemon = install.spawn(install.daemon(&scene.tor.socket()).args(["-c", "etc/config.yaml"]));
    let instances = json!([{"onionAddress": addresses[0].to_string()}, {"name": "from-list"}]);
    let service =
        json!({"onionAddress": scene.key.address.to_string(), "name": "shop", "instances": instances});
    await_status(install, &json!({"services": [service]}));
    assert_eq!(Http::awaited("`listen`", &format!("127.0.0.1:{port}")).code("/healthz"), 200);
    scene.await_published();
}

#[test]
fn refresh_interval_sets_how_often_a_backend_is_fetched() {
    let scene = Scene::new(1);
    scene.install.edit("services:", "refresh-interval: 1s\nservices:");
    let _daemon = start_without_warning(&scene);
    let fetch = format!("HSFETCH {}", scene.addresses()[0].bare());
    wait_until("five fetches, with `refresh-interval: 1s`", 50, || scene.tor.count(&fetch) >= 5);
}

#[test]
fn max_intro_points_bounds_the_descriptor() {
    let scene = Scene::new(3);
    scene.install.set("max-intro-points: 3");
    let _daemon = start_without_warning(&scene);
    await_kept("with `max-intro-points: 3`, the number of introduction points", &json!(3), || {
        json!(scene.tor.state().published(&scene.key.address).map(|listing| listing.points.len()))
    });
}

#[test]
fn authorized_clients_restricts_the_descriptor() {
    let scene = Scene::new(1);
    let install = &scene.install;
    succeed(install, "client-key editor");
    install.write("clients/editor.auth", &fs::read_to_string(install.path("editor.auth")).unwrap());
    install.set("authorized-clients: clients");
    let _daemon = start_without_warning(&scene);

    let key = ClientKey::from_file_bytes(&fs::read(install.path("editor.auth_private")).unwrap()).unwrap();
    let period = scene.tor.state().view.current_ring().slot.period;
    let reader = DescriptorReader::new(&scene.key.address, period).with_client_key(Some(key.into()));
    wait_until("a descriptor that is restricted to `authorized-clients`", 30, || {
        let state = scene.tor.state();
        state
            .stores
            .0
            .values()
            .any(|text| reader.verify(text, clock::wall()).is_ok_and(|found| found.restricted))
    });
}

#[test]
fn a_backends_settings_work_in_the_config_and_in_a_list() {
    for is_in_list in [false, true] {
        let mut scene = Scene::new(4);
        let client_key = ClientKey::generate(&mut rand::rng());
        scene.backends[1].audience = Audience::Clients([client_key.id()].into());
        scene.tor.state().serve(&scene.backends[1]);

        let install = &scene.install;
        let address = |index: usize| scene.addresses()[index].to_string();
        let app = App::new("up");
        let open = format!("127.0.0.1:{}", app.port);
        let closed = format!("127.0.0.1:{}", free_port());
        let instances = json!([
            {"address": address(0), "name": "heavy", "weight": 2, "drain": false, "check-address": open},
            {"address": address(1), "client-key": "backend.auth_private", "check-address": open},
            {"address": address(2), "drain": true, "check-address": closed},
            {"address": address(3), "weight": 0, "check-address": open},
        ]);
        let mut service =
            json!({"key": "key", "health-check": {"via": "direct", "interval": 1, "timeout": 60}});
        let folder = if is_in_list { "lists" } else { "." };
        if is_in_list {
            install.write("lists/all.json", &instances.to_string());
            service["instances-from"] = json!("lists");
        } else {
            service["instances"] = instances;
        }
        let secret = client_key.file_text(&scene.addresses()[1].bare());
        write_private(&install.path(folder).join("backend.auth_private"), secret.as_bytes());
        scene.key.write(&install.path("key"));
        install.write(
            "config.yaml",
            &json!({"status-socket-location": "status", "services": [service]}).to_string(),
        );

        let _daemon = start_without_warning(&scene);
        let promised = json!({"services": [{"instances": [
            {"name": "heavy", "weight": 2, "share": 0.6667, "check": "passing"},
            {"state": "up", "weight": 1, "share": 0.3333},
            {"state": "draining", "share": 0.0, "check": "failing"},
            {"state": "draining", "share": 0.0},
        ]}]});
        await_kept(&format!("with backends' settings in {folder}/, status"), &promised, || install.status());
    }
}

#[test]
fn a_health_check_goes_through_tor_unless_it_is_direct() {
    for check in ["{interval: 1s}", "{interval: 1s, via: tor}"] {
        let scene = Scene::new(1);
        scene.install.set(&format!("health-check: {check}"));
        let _daemon = start_without_warning(&scene);
        wait_until(&format!("`health-check: {check}` to ask for tor's SOCKS port"), 30, || {
            scene.tor.count("GETINFO net/listeners/socks") > 0
        });
    }
}

/// An application whose every answer is up to the test.
struct HeldApp {
    port: u16,
    probes: Receiver<TcpStream>,
}

impl HeldApp {
    fn new() -> Self {
        let (sender, probes) = mpsc::channel();
        Self { port: web::server(move |stream| _ = sender.send(stream)), probes }
    }

    /// The daemon starts a probe only once it has counted the one before.
    fn next_probe(&self) -> TcpStream {
        let probe = self.probes.recv_timeout(Duration::from_secs(60)).expect("no probe comes to `port`");
        let request = web::read_head(&probe);
        assert_eq!(request[0], "GET /up HTTP/1.1", "the request for `path: /up`");
        probe
    }
}

#[test]
fn a_health_check_follows_its_port_path_interval_timeout_fall_and_rise() {
    let scene = Scene::new(1);
    let app = HeldApp::new();
    let rule =
        format!("via: direct, port: {}, path: /up, interval: 3s, timeout: 5m, fall: 2, rise: 3", app.port);
    scene.install.set(&format!("health-check: {{{rule}}}"));
    scene.install.set_on("web1", "check-address: 127.0.0.1");
    let started = Instant::now();
    let _daemon = start_without_warning(&scene);

    let mut probe = app.next_probe();
    // Longer than the default timeout.
    std::thread::sleep(Duration::from_millis(2500));
    let steps = [
        (200, "passing", "a slow answer within `timeout`"),
        (500, "passing", "one failure, with `fall: 2`"),
        (500, "failing", "two failures, with `fall: 2`"),
        (200, "failing", "one pass, with `rise: 3`"),
        (200, "failing", "two passes, with `rise: 3`"),
        (200, "passing", "three passes, with `rise: 3`"),
    ];
    for (code, check, after) in steps {
        write!(probe, "HTTP/1.0 {code} Status\r\n\r\n").unwrap();
        probe = app.next_probe();
        let instance = &scene.install.status()["services"][0]["instances"][0];
        assert_kept(&format!("after {after}, the instance"), &json!({"check": check}), instance);
    }
    // A busy machine can only make it longer.
    assert!(started.elapsed().as_secs() >= 3 * steps.len() as u64, "probes come faster than `interval: 3s`");
}

#[test]
fn a_health_check_follows_its_tls_host_expect_status_and_expect_body() {
    let scene = Scene::new(3);
    let rule = "via: direct, tls: true, host: shop.example, expect-status: 401, expect-body: ok, timeout: 1m";
    scene.install.set(&format!("health-check: {{{rule}, interval: 1s, fall: 1}}"));
    for (name, code, body) in [("web1", 401, "ok"), ("web2", 200, "ok"), ("web3", 401, "no")] {
        let port = web::tls_server(move |mut stream| {
            if web::read_head(&mut stream).iter().any(|line| line.eq_ignore_ascii_case("host: shop.example"))
            {
                _ = write!(stream, "HTTP/1.0 {code} Status\r\nContent-Length: 2\r\n\r\n{body}");
            }
        });
        scene.install.set_on(name, &format!("check-address: 127.0.0.1:{port}"));
    }
    let _daemon = start_without_warning(&scene);
    let instances = ["passing", "failing", "failing"].map(|check| json!({"check": check}));
    await_status(&scene.install, &json!({"services": [{"instances": instances}]}));
}

/// The values that the library reads from a config, for those that would take minutes to watch.
fn values_of(top: &str, service: &str) -> Value {
    let install = Install::empty();
    KeyFile::new(KeyFormat::Pem).write(&install.path("key"));
    install.write("config.yaml", &format!("{top}\nservices:\n- {{key: key, instances: [], {service}}}\n"));
    let wanted = onionbraid::discovery::files::load(&install.path("config.yaml")).map(|loaded| loaded.wanted);
    let wanted = wanted.unwrap_or_else(|error| panic!("`{top}` or `{service}` is refused: {error}"));
    let check = wanted.services[0].health_check.as_ref().map(|check| {
        json!({
            "via": if check.via == Via::Tor { "tor" } else { "direct" }, "port": check.port,
            "path": check.http.as_ref().map(|http| &http.path),
            "interval": check.interval.as_secs(), "timeout": check.timeout.as_secs(),
            "fall": check.fall, "rise": check.rise, "tls": check.transport == Transport::Tls,
            "expect-status": check.http.as_ref().map(|http| http.statuses.to_string()),
        })
    });
    json!({
        "listen": wanted.listen,
        "refresh-interval": wanted.refresh_interval.map_or(60, |interval| interval.as_secs()),
        "max-intro-points": wanted.services[0].max_points,
        "health-check": check,
    })
}

#[test]
fn the_defaults_stay() {
    let bare = json!({"listen": null, "refresh-interval": 60, "max-intro-points": 20, "health-check": null});
    assert_kept("the defaults", &bare, &values_of("", ""));
    let through_tor =
        json!({"via": "tor", "port": 80, "path": null, "interval": 10, "timeout": 20, "fall": 2, "rise": 2});
    assert_kept("the default health-check", &through_tor, &values_of("", "health-check: {}")["health-check"]);
    let direct =
        json!({"via": "direct", "port": 80, "path": null, "interval": 2, "timeout": 2, "fall": 3, "rise": 2});
    assert_kept(
        "the direct health-check",
        &direct,
        &values_of("", "health-check: {via: direct}")["health-check"],
    );
    for (setting, implied) in [
        ("path: /up", json!({"tls": false, "expect-status": "200-399"})),
        ("tls: true", json!({"tls": true, "port": 443, "path": null})),
        ("host: shop.example", json!({"path": "/"})),
        ("expect-body: ok", json!({"path": "/"})),
        ("expect-status: 2xx", json!({"path": "/", "expect-status": "200-299"})),
        ("expect-status: [200-299, 401]", json!({"expect-status": "200-299 or 401"})),
        ("expect-status: '200-299,401'", json!({"expect-status": "200-299 or 401"})),
    ] {
        let check = &values_of("", &format!("health-check: {{{setting}}}"))["health-check"];
        assert_kept(&format!("with `{setting}`, the health-check"), &implied, check);
    }
}

#[test]
fn times_and_addresses_keep_their_spellings_and_numbers_their_ranges() {
    for (text, seconds) in [("1s", 1), ("90", 90), ("5 min", 300), ("1m30s", 90), ("2M", 120), ("1h", 3600)] {
        let line = format!("refresh-interval: {text}");
        assert_kept(&format!("`{line}`"), &json!({"refresh-interval": seconds}), &values_of(&line, ""));
    }
    for (text, address) in [
        ("9036", "127.0.0.1:9036"),
        ("localhost:9036", "127.0.0.1:9036"),
        (":9036", "0.0.0.0:9036"),
        ("'[::1]:9036'", "[::1]:9036"),
    ] {
        let line = format!("listen: {text}");
        assert_kept(&format!("`{line}`"), &json!({"listen": address}), &values_of(&line, ""));
    }
    for (points, port, count) in [(1, 1, 1), (20, 65_535, 100)] {
        let check = json!({"port": port, "fall": count, "rise": count});
        let service = format!("max-intro-points: {points}, health-check: {check}");
        let promised = json!({"max-intro-points": points, "health-check": check});
        assert_kept(&format!("`{service}`"), &promised, &values_of("", &service));
    }
}
