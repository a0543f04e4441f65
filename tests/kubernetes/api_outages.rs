use std::io::Write;
use std::sync::{Arc, Mutex};

use onionbraid::clock;
use serde_json::json;

use crate::start;
use crate::support::cluster::{self, Cluster, mount_secret};
use crate::support::daemon::Http;
use crate::support::process::Signal;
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
    let port = web::server(move |mut stream| {
        let head = web::read_head(&stream);
        let mut watches = held.lock().unwrap();
        _ = stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n");
        if head[0].contains("watch=true") {
            if watches.is_empty() {
                let gone =
                    json!({"status": "Failure", "message": "too old", "reason": "Expired", "code": 410});
                _ = writeln!(stream, "{}", json!({"type": "ERROR", "object": gone}));
            }
            watches.push(stream);
        } else {
            // Each list has another backend, which no watch has told of.
            let backends =
                json!({"shop-tor-obb-1": {"hostname": addresses[watches.len().min(2)].to_string()}});
            let object = json!({"metadata": {"name": "shop"}, "spec": {"backends": 1}, "status": {"backends": backends}});
            _ = write!(stream, "{}", json!({"metadata": {"resourceVersion": "1"}, "items": [object]}));
        }
    });
    let server = json!({"server": format!("http://127.0.0.1:{port}")});
    mount_secret(&scene.install, &scene.key, &[]);
    cluster::write_kubeconfig(&scene.install.path("kubeconfig"), server, "token");
    let _daemon = scene.install.spawn(&mut cluster::pod(&scene.install, "default", &scene.tor.socket()));
    scene.await_only(&[1]);
    wait_until("the silent watch to be given up", 60, || watches.lock().unwrap().len() == 3);
    scene.await_only(&[2]);
}
