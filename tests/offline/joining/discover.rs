//! What the real daemon publishes of backends that join it.

use std::net::Ipv4Addr;
use std::thread::sleep;
use std::time::Duration;

use ed25519_dalek::SigningKey;
use onionbraid::clock;
use serde_json::json;

use crate::support::daemon::Install;
use crate::support::joining::{Fleet, new_secret, status_of};
use crate::support::name_server::{NAME, NameServer};
use crate::support::process::Signal;
use crate::support::scene::Scene;
use crate::support::scripted_backend::ScriptedBackend;
use crate::support::synthetic::{identity, seed};
use crate::support::wait_until;

/// Only the first `listed` of the backends are under `instances`.
fn scene_with(backends: u64, listed: usize, name: impl std::fmt::Display) -> (Scene, Fleet) {
    let mut scene = Scene::new(backends);
    scene.install = Install::new(&[(&scene.key, &scene.addresses()[..listed])]);
    let fleet = Fleet::new(scene.key.address);
    fleet.discover(&scene.install, name);
    (scene, fleet)
}

fn backend(scene: &Scene, fleet: &Fleet, index: u8) -> ScriptedBackend {
    assert!(usize::from(index) < scene.backends.len());
    ScriptedBackend::start(fleet.address(index), &fleet.secret, u64::from(index) + 1, &format!("host{index}"))
}

fn ips(count: u8) -> impl Iterator<Item = Ipv4Addr> {
    (0..count).map(Fleet::ip)
}

#[test]
fn one_that_joins_is_listed_beside_the_instances_and_released_once_it_is_not() {
    let (scene, fleet) = scene_with(2, 1, Fleet::ip(1));
    let joining = backend(&scene, &fleet, 1);
    joining.announce("starting");
    let _daemon = scene.start();
    scene.await_only(&[0]);
    assert_eq!(joining.state().hellos[0]["frontend"], scene.key.address.to_string());
    assert!(scene.install.run(&["status"]).1.contains("starting"));

    joining.announce("ready");
    joining.await_standing("accepted");
    let listing = scene.tor.state().published(&scene.key.address).unwrap();
    assert_eq!(scene.backends[1].points_in(&listing), 2);
    let status = status_of(&scene.install, scene.backends[1].address());
    assert_eq!((&status["name"], &status["join"]), (&json!("host1"), &json!("ready")));
    assert_eq!(scene.install.run(&["wait", "--timeout", "30s"]).0, 0);

    joining.announce("leaving");
    joining.await_standing("released");
    let listing = scene.tor.state().published(&scene.key.address).unwrap();
    assert_eq!(scene.backends[1].points_in(&listing), 0);
    drop(joining);
    wait_until("the daemon to forget it", 30, || scene.install.states() == "up");
}

#[test]
fn one_that_is_also_under_instances_keeps_its_settings_and_stays_out_after_it_has_left() {
    let (scene, fleet) = scene_with(2, 2, Fleet::ip(1));
    scene.install.edit("name: web2", "weight: 2");
    let address = scene.backends[1].address();
    let joining = backend(&scene, &fleet, 1);
    let _daemon = scene.start();
    joining.await_standing("accepted");
    assert_eq!(status_of(&scene.install, address)["weight"], 2);
    assert_eq!(status_of(&scene.install, address)["name"], "host1");
    assert_eq!(scene.install.run(&["wait", "--timeout", "30s"]).0, 0);

    joining.announce("leaving");
    joining.await_standing("released");
    drop(joining);
    wait_until("it to have left", 30, || status_of(&scene.install, address)["join"] != "leaving");
    assert_eq!(scene.install.states(), "up draining");

    backend(&scene, &fleet, 1).await_standing("accepted");
}

#[test]
fn a_backend_is_believed_only_as_far_as_its_descriptor_verifies() {
    let (scene, fleet) = scene_with(2, 1, Fleet::ip(1));
    let claimed = identity(77).address();
    let period = scene.tor.state().view.current_ring().slot.period;
    scene.tor.state().descriptors.insert(claimed.bare(), scene.backends[1].descriptor(period));
    let joining = ScriptedBackend::start(fleet.address(1), &fleet.secret, 77, "a\nb\x1b[2J");
    let daemon = scene.start();
    wait_until("its descriptor to be refused", 60, || scene.install.states() == "up missing");
    scene.await_only(&[0]);
    assert_eq!(joining.state().last_report["standing"], "pending");
    assert!(!daemon.log().contains('\x1b'));
}

#[test]
fn a_peer_that_cannot_prove_an_address_has_no_say_over_it() {
    const FORGED: &str = "it gives an address whose key it does not have";
    let (scene, fleet) = scene_with(2, 2, Fleet::ip(0));
    let daemon = scene.start();
    scene.await_published();
    let victim = scene.backends[1].address();
    let peer = backend(&scene, &fleet, 0);
    peer.await_standing("accepted");
    // It has its own key, a proof that the victim has given on another connection, or nothing.
    let recorded = data_encoding::BASE64.encode(&identity(2).prove(&[0; 32]).0);
    for (key, said, complaint) in [
        (Some(SigningKey::from_bytes(&seed(1))), json!({"state": "leaving"}), FORGED),
        (None, json!({"state": "starting"}), "it gives no proof"),
        (None, json!({"state": "unwell", "cause": "tor_silent", "proof": recorded}), FORGED),
    ] {
        let complaints = daemon.log().matches(complaint).count();
        let mut state = peer.state();
        state.welcome["backend"]["address"] = victim.to_string().into();
        state.key = key;
        state.announcement = Some(said);
        state.announcement.as_mut().unwrap()["uploads"] = json!([]);
        let connections = state.hellos.len();
        state.hang_up();
        drop(state);
        wait_until("it to have said that twice", 30, || peer.state().hellos.len() > connections + 2);
        let status = status_of(&scene.install, victim);
        assert_eq!((&status["state"], &status["join"]), (&json!("up"), &json!(null)));
        daemon.await_log(complaint, complaints + 1, 30);
        assert_eq!(peer.state().last_report["standing"], "pending");
        let listing = scene.tor.state().published(&scene.key.address).unwrap();
        assert!(scene.backends[1].points_in(&listing) > 0);
    }
}

/// As in a rolling upgrade, where a balancer may start before any backend gives a proof.
#[test]
fn what_is_published_stays_until_a_backend_with_a_proof_is_ready() {
    let Some(names) = NameServer::start() else { return };
    let (scene, fleet) = scene_with(2, 0, NAME);
    let start = || scene.install.spawn(&mut names.daemon(&scene.install, &scene.tor.socket()));
    let old = backend(&scene, &fleet, 0);
    names.set(ips(1));
    let earlier = start();
    old.await_standing("accepted");
    drop(earlier);

    old.state().key = None;
    let uploads = scene.tor.count("+HSPOST");
    let daemon = start();
    daemon.await_log("upgrade onionbraid on that backend", 1, 30);
    let new = backend(&scene, &fleet, 1);
    new.announce("starting");
    names.set(ips(2));
    daemon.await_log("backends are starting", 1, 30);
    assert_eq!(scene.tor.count("+HSPOST"), uploads);
    assert_eq!(old.state().last_report["standing"], "pending");

    new.announce("ready");
    new.await_standing("accepted");
    scene.await_only(&[1]);
}

/// The backend is under `instances` too, and is the only one, so nothing else would replace the descriptor.
#[test]
fn a_backend_with_several_frontends_is_listed_only_while_they_are_known_to_be_alike() {
    let (scene, fleet) = scene_with(1, 1, Fleet::ip(0));
    let address = scene.backends[0].address();
    let joining = backend(&scene, &fleet, 0);
    let announce = |frontends: &str| {
        joining.state().announcement = Some(json!({"state": "ready", "uploads": [], "frontends": frontends}));
    };
    let status = || scene.install.run(&["status"]).1;
    announce("unknown");
    let daemon = scene.start();
    wait_until("the word that it is public", 30, || joining.state().last_report["private"] == false);
    assert_eq!(status_of(&scene.install, address)["join"], "undecided");
    daemon.await_log("has yet to hear from a balancer of each", 1, 30);
    assert_eq!(scene.tor.count("+HSPOST"), 0);

    announce("public");
    scene.await_published();
    // It has yet to hear that this service is public.
    announce("private");
    wait_until("it to be held back", 30, || status_of(&scene.install, address)["join"] == "undecided");
    announce("public");
    wait_until("it to be up", 30, || scene.install.states() == "up");

    announce("mixed");
    scene.await_only(&[]);
    assert!(status().contains("serves both a public and a private service"), "{}", status());
    drop(joining);
    daemon.await_log("has lost its join connection", 1, 30);
    assert!(status().contains("serves both a public and a private service"), "{}", status());
    scene.await_only(&[]);
}

#[test]
fn a_service_that_has_lost_its_clients_is_never_said_to_be_public() {
    let (scene, fleet) = scene_with(1, 0, Fleet::ip(0));
    assert_eq!(scene.install.run(&["client-key", "editor", "--output", "members"]).0, 0);
    std::fs::remove_file(scene.install.path("members/editor.auth_private")).unwrap();
    scene.install.set("authorized-clients: members");
    let joining = backend(&scene, &fleet, 0);
    let daemon = scene.start();
    joining.await_standing("accepted");
    assert_eq!(joining.state().last_report["private"], true);
    drop(daemon);

    scene.install.edit("  authorized-clients: members\n", "");
    std::fs::remove_dir_all(scene.install.path("members")).unwrap();
    wait_until("its connection to end", 30, || joining.state().open_connections == 0);
    joining.state().last_report = json!(null);
    let _daemon = scene.start();
    wait_until("its word", 30, || !joining.state().last_report["private"].is_null());
    assert_eq!(joining.state().last_report["private"], true);
    assert!(!joining.state().was_told_public);
}

#[test]
fn an_unwell_backend_is_unlisted_with_its_own_reason_even_one_of_a_later_release() {
    let (scene, fleet) = scene_with(2, 1, Fleet::ip(1));
    let joining = backend(&scene, &fleet, 1);
    let daemon = scene.start();
    scene.await_published();
    joining.state().announcement =
        Some(json!({"state": "unwell", "cause": "target_silent", "virtual_port": 443, "uploads": []}));
    scene.await_only(&[0]);
    daemon.await_log("is unwell: the target of its port 443 takes no connection", 1, 30);
    joining.state().announcement = Some(json!({"state": "unwell", "cause": "disk_full", "uploads": []}));
    daemon.await_log("is unwell: its log has the cause", 1, 30);
}

#[test]
fn new_points_are_fetched_on_the_backends_word() {
    let (mut scene, fleet) = scene_with(1, 0, Fleet::ip(0));
    let joining = backend(&scene, &fleet, 0);
    let _daemon = scene.start();
    joining.await_standing("accepted");

    scene.backends[0].restart(clock::wall());
    scene.tor.state().serve(&scene.backends[0]);
    let view = scene.tor.state().view.clone();
    let blinded = scene.backends[0].address().blind(view.current_ring().slot.period);
    let hsdir = view.current_ring().store_set(&blinded)[0].to_string();
    let blinded = data_encoding::BASE64_NOPAD.encode(&blinded.0);
    joining.state().announcement =
        Some(json!({"state": "ready", "uploads": [{"id": 1, "blinded": blinded, "hsdirs": [hsdir]}]}));
    scene.await_published();
}

#[test]
fn a_later_version_is_named() {
    let (scene, fleet) = scene_with(1, 0, Fleet::ip(0));
    let joining = backend(&scene, &fleet, 0);
    joining.state().welcome = json!({"version": 2});
    let daemon = scene.start();
    daemon.await_log("the balancer speaks version 1 of the join protocol, and the backend version 2", 1, 30);
}

#[test]
fn a_failing_resolver_changes_nothing_and_an_address_that_leaves_the_name_is_dropped() {
    let Some(names) = NameServer::start() else { return };
    let (scene, fleet) = scene_with(2, 0, NAME);
    let joined = [0, 1].map(|index| backend(&scene, &fleet, index));
    names.set(ips(2));
    let daemon = scene.install.spawn(&mut names.daemon(&scene.install, &scene.tor.socket()));
    scene.await_published();

    names.process.signal(Signal::STOP);
    daemon.await_log("cannot resolve", 1, 30);
    names.process.signal(Signal::CONT);
    names.set([]);
    daemon.await_log("has no address", 1, 30);
    // It is longer than an address may be missing from an answer that has others.
    sleep(Duration::from_secs(13));
    assert_eq!(scene.install.states(), "up up");
    assert!(joined.iter().all(|backend| backend.state().hellos.len() == 1));

    names.set(ips(1));
    scene.await_only(&[0]);
    wait_until("its connection to be closed", 30, || joined[1].state().open_connections == 0);
}

#[test]
fn backends_that_fall_silent_together_stay_listed_and_one_alone_does_not() {
    let Some(names) = NameServer::start() else { return };
    let (scene, fleet) = scene_with(2, 0, NAME);
    let joined = [0, 1].map(|index| backend(&scene, &fleet, index));
    names.set(ips(2));
    let daemon = scene.install.spawn(&mut names.daemon(&scene.install, &scene.tor.socket()));
    scene.await_published();

    joined.iter().for_each(|backend| backend.state().announcement = None);
    daemon.await_log("every join connection is lost, so the fault may be on this side", 1, 60);
    assert_eq!(scene.install.states(), "up up");

    joined[0].announce("ready");
    scene.await_only(&[0]);
    assert_eq!(status_of(&scene.install, scene.backends[1].address())["join"], "lost");
    joined[1].announce("ready");
    scene.await_published();
}

#[test]
fn a_service_that_waits_for_its_first_backend_is_shown_with_the_cause_and_can_be_withdrawn() {
    let (scene, fleet) = scene_with(2, 1, Fleet::ip(1));
    let joining = backend(&scene, &fleet, 1);
    joining.state().secret = new_secret();
    let _daemon = scene.start();
    wait_until("the status to tell", 30, || {
        scene.install.run(&["status"]).1.contains("no backend has joined yet")
    });
    let (code, status) = scene.install.run(&["status"]);
    assert!(code == 1 && status.contains("the secrets differ") && !status.contains("last good"), "{status}");
    assert_eq!(scene.tor.count("+HSPOST"), 0);
    let frontend = scene.key.address.to_string();
    assert_eq!(scene.install.run(&["withdraw", &frontend]).0, 0);
    assert_eq!(scene.install.run(&["withdraw", &frontend, "--undo"]).0, 0);

    joining.state().secret = fleet.secret.clone();
    scene.await_published();
    wait_until("the daemon to be healthy", 30, || scene.install.run(&["status"]).0 == 0);
}

#[test]
fn a_botched_change_of_the_secret_is_not_put_down_to_the_network() {
    let (scene, fleet) = scene_with(1, 0, Fleet::ip(0));
    let joining = backend(&scene, &fleet, 0);
    let daemon = scene.start();
    joining.await_standing("accepted");
    scene.install.write("join.secret", &new_secret());
    daemon.await_log("the join secret's file has changed (secrets: 1)", 1, 30);
    daemon.await_log("the secrets differ", 1, 30);
    // By then it would have given the connection up.
    sleep(Duration::from_secs(3));
    let status = scene.install.run(&["status"]).1;
    assert!(status.contains("the secrets differ") && !status.contains("check the network"), "{status}");
    assert_eq!(scene.install.states(), "up");
}
