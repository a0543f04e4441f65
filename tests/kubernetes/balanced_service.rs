use std::net::{Ipv4Addr, TcpListener};

use onionbraid::clock;
use serde_json::json;

use crate::start;
use crate::support::cluster::{Cluster, mount_secret};
use crate::support::daemon::Http;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::scene::Scene;
use crate::support::wait_until;
use crate::support::web::App;

pub fn only_our_own_backends_are_published(cluster: &Cluster) {
    let tenant = cluster.tenant(6);
    let scene = Scene::new(5);
    let entry = |index: usize| json!({"hostname": scene.addresses()[index].to_string()});
    tenant.patch_status(json!({"hostname": scene.addresses()[4].to_string(), "backends": {
        "shop-tor-obb-1": {"hostname": format!(" {}\n", scene.addresses()[0])},
        "shop-tor-obb-2": {},
        "shop-tor-obb-3": entry(0),
        "shop-tor-obb-4": {"hostname": "mistyped.onion"},
        "shop-tor-obb-5": {"hostname": scene.key.address.to_string()},
        "shop-tor-obb-6": entry(1),
        "shop-tor-obb-7": entry(4), "shop-tor-obb-0": entry(4), "shop-tor-obb-02": entry(4), "shop-tor-obb-+2": entry(4),
        "my-shop-tor-obb-2": entry(4), "shop-tor-obb-2-tor-obb-1": entry(4), "wiki": entry(4),
    }}));
    let daemon = start(&tenant, &scene);
    scene.await_only(&[0, 1]);
    for name in ["obb-3", "obb-4", "obb-5"] {
        tenant.await_event("BackendSkipped", name, 1);
    }
    tenant.await_event("HostnameMismatch", &scene.key.address.to_string(), 1);

    // One gets its hostname, one is recreated under a new address, and a scale-down leaves one surplus.
    tenant.patch_status(json!({"backends": {"shop-tor-obb-2": entry(2), "shop-tor-obb-6": entry(3)}}));
    scene.await_only(&[0, 2, 3]);
    tenant.kubectl(&["patch", "obs/shop", "--type=merge", "-p", r#"{"spec": {"backends": 2}}"#]);
    scene.await_only(&[0, 2]);
    assert_eq!(scene.tor.count(&format!("HSFETCH {}", scene.addresses()[4].bare())), 0);
    daemon.assert_logged("skipped backend shop-tor-obb-4", 1);
    assert!(!daemon.log().contains("chmod"));
}

pub fn the_annotation_applies_live_and_a_bad_one_changes_nothing(cluster: &Cluster) {
    let tenant = cluster.tenant(3);
    let mut scene = Scene::new(3);
    tenant.set_backends(&scene.addresses()[..2]);
    let daemon = start(&tenant, &scene);
    scene.await_only(&[0, 1]);
    let name = |scene: &Scene| scene.install.status()["services"][0]["name"].clone();
    assert_eq!(name(&scene), "shop");

    tenant.annotate("name: store\nrefresh-interval: 1s");
    wait_until("the new name", 30, || name(&scene) == "store");
    tenant.annotate("name: other\nmax-intro-points: 99");
    tenant.await_event("InvalidConfig", "onionbraid/config, line 2", 1);
    assert_eq!(Http::of(&daemon).metric("config_ok", ""), 0.0);

    // Backends are still followed, at the pace of the last good annotation.
    tenant.set_backends(scene.addresses());
    scene.await_published();
    scene.backends[0].restart(clock::wall());
    scene.tor.state().serve(&scene.backends[0]);
    wait_until("the redeployed backend's points", 50, || {
        scene
            .tor
            .state()
            .published(&scene.key.address)
            .is_some_and(|listing| scene.backends[0].points_in(&listing) == 2)
    });
    assert_eq!(name(&scene), "store");
}

pub fn a_swapped_secret_is_picked_up(cluster: &Cluster) {
    let tenant = cluster.tenant(2);
    let scene = Scene::new(2);
    tenant.set_backends(scene.addresses());
    let _daemon = start(&tenant, &scene);
    scene.await_published();
    let new = KeyFile::new(KeyFormat::Tor);
    mount_secret(&scene.install, &KeyFile { bytes: new.bytes[..50].to_vec(), ..new.clone() }, &[]);
    tenant.await_event("InvalidConfig", "truncated", 1);
    assert_eq!(scene.install.status()["services"][0]["onionAddress"], scene.key.address.to_string());
    mount_secret(&scene.install, &new, &[]);
    scene.tor.await_published(&new.address, &scene.backends);
}

pub fn a_deleted_object_is_waited_for(cluster: &Cluster) {
    let tenant = cluster.tenant(2);
    let scene = Scene::new(2);
    tenant.set_backends(&scene.addresses()[..1]);
    let daemon = start(&tenant, &scene);
    tenant.await_event("Published", "", 2);
    tenant.kubectl(&["delete", "obs/shop"]);
    daemon.await_log("does not exist", 1, 30);
    let http = Http::of(&daemon);
    assert_eq!((http.code("/healthz"), http.code("/readyz")), (200, 503));
    assert_eq!(scene.install.status()["services"], json!([]));

    tenant.create_shop(2);
    tenant.set_backends(scene.addresses());
    scene.await_published();
    wait_until("Events on the new object", 30, || {
        tenant.kubectl(&["describe", "obs/shop"]).contains("backends: 2")
    });
}

pub fn weights_drains_and_checks_go_by_backend_name(cluster: &Cluster) {
    let tenant = cluster.tenant(3);
    let scene = Scene::new(3);
    let app = App::new("up");
    tenant.set_backends(scene.addresses());
    mount_secret(&scene.install, &scene.key, &[]);
    let mut pod = tenant.pod("shop-tor-sa", &scene.install, &scene.tor.socket());
    let _daemon = scene.install.spawn(pod.env("ONIONBRAID_ALLOW_DIRECT_CHECKS", "true"));
    scene.await_published();
    tenant.annotate(&format!(
        "health-check: {{via: direct, interval: 1s}}\nbackends:\n  shop-tor-obb-1: {{weight: 2}}\n  \
         shop-tor-obb-2: {{check-address: '127.0.0.1:{}'}}\n  shop-tor-obb-3: {{drain: true}}",
        app.port
    ));
    wait_until("the new shares", 30, || {
        let listing = scene.tor.state().published(&scene.key.address).unwrap_or_default();
        scene.backends.iter().map(|backend| backend.points_in(&listing)).eq([2, 1, 0])
    });
    tenant.await_event("BackendWeighted", "obb-1", 1);
    tenant.await_event("BackendDrained", "obb-3", 1);
    app.stop();
    tenant.await_event("BackendUnhealthy", "obb-2", 1);
    scene.await_only(&[0]);
}

pub fn a_direct_check_needs_the_flag_and_the_other_settings_do_not(cluster: &Cluster) {
    let tenant = cluster.tenant(2);
    let scene = Scene::new(2);
    let target = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    target.set_nonblocking(true).unwrap();
    tenant.set_backends(scene.addresses());
    tenant.annotate(&format!(
        "health-check: {{via: direct, interval: 1s}}\nbackends:\n  shop-tor-obb-1: {{check-address: '{}'}}\n  \
         shop-tor-obb-2: {{drain: true}}",
        target.local_addr().unwrap()
    ));
    let _daemon = start(&tenant, &scene);
    scene.await_only(&[0]);
    tenant.await_event("Published", "", 1);
    assert!(target.accept().is_err(), "it has made a direct check");
    tenant.await_event("InvalidConfig", "--allow-direct-checks", 1);
}

pub fn what_looks_meant_to_make_it_private_closes_it(cluster: &Cluster) {
    for (verb, slip, why) in [
        ("annotate", "onionbraid.io/config=authorized-clients: .", "onionbraid.io/config is unknown"),
        ("annotate", "onionbraid/config=authorized-clients: [.", "is not valid YAML"),
        ("label", "onionbraid/config=authorized-clients", "is a label"),
    ] {
        let tenant = cluster.tenant(1);
        let scene = Scene::new(1);
        let is_public = || scene.tor.is_readable_by_anyone(&scene.key.address);
        tenant.set_backends(scene.addresses());
        let _daemon = start(&tenant, &scene);
        scene.await_published();
        tenant.kubectl(&[verb, "obs/shop", slip]);
        wait_until("its descriptors to be replaced", 60, || !is_public());
        tenant.await_event("InvalidConfig", why, 1);
        tenant.await_event("InvalidConfig", "closed to everyone", 1);

        tenant.kubectl(&[verb, "obs/shop", &format!("{}-", slip.split_once('=').unwrap().0)]);
        tenant.annotate("public: true");
        wait_until("it to open", 60, is_public);
    }
}

pub fn a_secret_may_hold_a_delegation_and_clients(cluster: &Cluster) {
    let tenant = cluster.tenant(1);
    let scene = Scene::new(1);
    let install = &scene.install;
    let delegation = scene.install.delegate(&scene.key, &["--days", "3"]);
    assert_eq!(install.run(&["client-key", "editor"]).0, 0);
    mount_secret(
        install,
        &delegation,
        &[("editor.auth", &std::fs::read_to_string(install.path("editor.auth")).unwrap())],
    );
    tenant.set_backends(scene.addresses());
    tenant.annotate("authorized-clients: .");
    let _daemon = install.spawn(&mut tenant.pod("shop-tor-sa", install, &scene.tor.socket()));
    for reason in ["Published", "DelegationEnding", "PublicBackends"] {
        tenant.await_event(reason, "", 1);
    }
    let service = &install.status()["services"][0];
    assert_eq!([&service["authorizedClients"], &service["ready"]], [&json!(1), &json!(true)]);
}

pub fn clients_in_the_secret_keep_it_private_and_its_check_goes_through_the_pods_loopback(cluster: &Cluster) {
    let tenant = cluster.tenant(1);
    let scene = Scene::new(1);
    let install = &scene.install;
    scene.tor.open_socks(&[]);
    let client = onionbraid::crypto::ClientKey::generate(&mut rand::rng()).id().file_text();
    mount_secret(install, &scene.key, &[("editor.auth", &client)]);
    tenant.set_backends(scene.addresses());
    tenant.annotate("health-check: {interval: 1s}");
    let _daemon = install.spawn(&mut tenant.pod("shop-tor-sa", install, &scene.tor.socket()));
    tenant.await_event("Reachable", "new visitors get a page", 1);
    assert_eq!(install.status()["services"][0]["authorizedClients"], 1);
}
