use std::io::Write;
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use onionbraid::clock;
use onionbraid::crypto::OnionAddress;
use serde_json::json;

use crate::start;
use crate::support::cluster::{self, Cluster, mount_secret};
use crate::support::daemon::Http;
use crate::support::process::{Process, Signal};
use crate::support::scene::Scene;
use crate::support::{wait_until, web};

/// It has an API server of its own to break.
pub fn refusals_a_freeze_and_a_restart(_: &Cluster) {
    let mut cluster = Cluster::launch();
    let mut scene = Scene::new(3);
    let tenant = cluster.tenant(3);
    tenant.set_backends(&scene.addresses()[..1]);
    tenant.annotate("refresh-interval: 1s");
    tenant.kubectl(&["delete", "rolebinding/shop-tor-role"]);
    let mut daemon = start(&tenant, &scene);
    daemon.await_log("answers 403", 1, 30);
    tenant.apply("fixtures/kubernetes/access.yaml");
    scene.await_only(&[0]);

    cluster.server.signal(Signal::STOP);
    daemon.await_log("the API server does not answer", 1, 60);
    scene.backends[0].restart(clock::wall());
    scene.tor.state().serve(&scene.backends[0]);
    scene.await_only(&[0]);
    assert_eq!(Http::of(&daemon).code("/readyz"), 200);

    let namespace = tenant.namespace;
    cluster.restart();
    let tenant = cluster::Tenant { cluster: &cluster, namespace };
    tenant.set_backends(scene.addresses());
    scene.await_published();
    // What happened while the server was away is told afterwards.
    tenant.await_event("Published", "backends: 1", 4);
    assert!(daemon.is_running());
}

/// A real server shows neither on demand, so this one is scripted.
pub fn an_expired_version_and_a_silent_watch(_: &Cluster) {
    let scene = Scene::new(3);
    let addresses = scene.addresses();
    let watches = Arc::new(Mutex::new(Vec::new()));
    let held = watches.clone();
    let _daemon = start_with_server(&scene, move |mut stream, is_watch| {
        let mut watches = held.lock().unwrap();
        _ = stream.write_all(OK);
        if is_watch {
            if watches.is_empty() {
                let gone =
                    json!({"status": "Failure", "message": "too old", "reason": "Expired", "code": 410});
                _ = writeln!(stream, "{}", json!({"type": "ERROR", "object": gone}));
            }
            watches.push(stream);
        } else {
            // Each list has another backend, which no watch has told of.
            write_list(&stream, addresses[watches.len().min(2)]);
        }
    });
    scene.await_only(&[1]);
    wait_until("the silent watch to be given up", 60, || watches.lock().unwrap().len() == 3);
    scene.await_only(&[2]);
}

/// A server that sheds load gives the time in a header, and one that is busy gives it in its answer too.
pub fn a_server_that_asks_for_a_pause_gets_it(_: &Cluster) {
    const PAUSE: Duration = Duration::from_secs(3);
    let scene = Scene::new(1);
    let backend = scene.addresses()[0];
    let requests = Arc::new(Mutex::new(Vec::new()));
    let held = requests.clone();
    let daemon = start_with_server(&scene, move |mut stream, is_watch| {
        let mut requests = held.lock().unwrap();
        requests.push(Instant::now());
        let status =
            json!({"status": "Failure", "code": 429, "details": {"retryAfterSeconds": PAUSE.as_secs()}});
        if requests.len() == 1 {
            _ = write!(stream, "HTTP/1.0 429 Too Many Requests\r\n\r\n{status}");
        } else if requests.len() == 2 || is_watch {
            _ = write!(
                stream,
                "HTTP/1.0 429 Too Many Requests\r\nRetry-After: {}\r\n\r\nlater",
                PAUSE.as_secs()
            );
        } else {
            _ = stream.write_all(OK);
            write_list(&stream, backend);
        }
    });
    scene.await_only(&[0]);
    wait_until("a list after the refused watch", 60, || requests.lock().unwrap().len() >= 5);
    let times = requests.lock().unwrap().clone();
    for refused in [0, 1, 3] {
        assert!(times[refused + 1] - times[refused] >= PAUSE, "no pause after request {refused}");
    }
    assert_eq!(Http::of(&daemon).metric("config_ok", ""), 0.0, "a list does not make up for a refused watch");
}

pub fn a_watch_that_ends_at_once_is_not_reopened_at_once(_: &Cluster) {
    let scene = Scene::new(1);
    let backend = scene.addresses()[0];
    let watches = Arc::new(Mutex::new(0));
    let held = watches.clone();
    let began = Instant::now();
    let _daemon = start_with_server(&scene, move |mut stream, is_watch| {
        _ = stream.write_all(OK);
        if is_watch { *held.lock().unwrap() += 1 } else { write_list(&stream, backend) }
    });
    wait_until("six watches", 60, || *watches.lock().unwrap() >= 6);
    assert!(began.elapsed() >= Duration::from_secs(5));
}

const OK: &[u8] = b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n";

/// `serve` gets each list and each watch of the object. Anything else is refused.
fn start_with_server(scene: &Scene, serve: impl Fn(TcpStream, bool) + Send + Sync + 'static) -> Process {
    let port = web::server(move |mut stream| {
        let head = web::read_head(&stream);
        if head[0].contains("/onionbalancedservices") {
            serve(stream, head[0].contains("watch=true"));
        } else {
            _ = stream.write_all(b"HTTP/1.0 403 Forbidden\r\n\r\n");
        }
    });
    let server = json!({"server": format!("http://127.0.0.1:{port}")});
    mount_secret(&scene.install, &scene.key, &[]);
    cluster::write_kubeconfig(&scene.install.path("kubeconfig"), server, "token");
    scene.install.spawn(&mut cluster::pod(&scene.install, "default", &scene.tor.socket()))
}

fn write_list(mut stream: &TcpStream, backend: OnionAddress) {
    let object = json!({
        "metadata": {"name": "shop", "uid": "1"},
        "spec": {"backends": 1},
        "status": {"backends": {"shop-tor-obb-1": {"hostname": backend.to_string()}}},
    });
    _ = write!(stream, "{}", json!({"metadata": {"resourceVersion": "1"}, "items": [object]}));
}
