//! HSDirs that have left tor's consensus before the daemon has read it. The scripted port dies as a caching tor does.

use onionbraid::crypto::{OnionAddress, RelayId};

use crate::support::scene::Scene;
use crate::support::wait_until;

fn fetch_set(scene: &Scene, address: OnionAddress) -> Vec<RelayId> {
    let view = scene.tor.state().view.clone();
    let ring = view.current_ring();
    ring.fetch_set(&address.blind(ring.slot.period))
}

#[test]
fn a_lookup_passes_over_them_and_tor_lives() {
    let scene = Scene::new(4);
    let sets: Vec<_> = scene.addresses().into_iter().map(|address| fetch_set(&scene, address)).collect();
    scene.tor.state().departed.extend(sets.iter().flat_map(|hsdirs| &hsdirs[..3]));
    // The sets may overlap, and each backend must keep an HSDir.
    scene.tor.state().departed.retain(|relay| sets.iter().all(|hsdirs| hsdirs[5] != *relay));
    // A first start needs to hear from half of the frontend's.
    let of_frontend = fetch_set(&scene, scene.key.address);
    scene.tor.state().departed.retain(|relay| !of_frontend[..4].contains(relay));
    let _daemon = scene.start();
    wait_until("an upload, or tor's death", 30, || {
        scene.tor.count("+HSPOST") > 0 || scene.tor.state().is_dead
    });
    assert!(!scene.tor.state().is_dead);
    scene.await_published();
}

#[test]
fn an_answer_that_a_new_consensus_has_overtaken_is_not_relied_on() {
    let scene = Scene::new(1);
    let hsdirs = fetch_set(&scene, scene.addresses()[0]);
    scene.tor.state().departed.extend(&hsdirs[1..]);
    scene.tor.state().leaves_once_asked_about = Some(hsdirs[0]);
    let _daemon = scene.start();
    let question = format!("GETINFO ns/id/{}", hsdirs[0]);
    wait_until("a second question, or tor's death", 60, || {
        scene.tor.count(&question) >= 2 || scene.tor.state().is_dead
    });
    assert!(!scene.tor.state().is_dead);
    assert_eq!(scene.backend_fetches(), 0);

    scene.tor.state().departed.retain(|relay| *relay == hsdirs[0]);
    scene.await_published();
}

#[test]
fn a_filter_that_refuses_the_question_stops_no_fetch() {
    let scene = Scene::new(1);
    scene.tor.script(|line| line.starts_with("GETINFO ns/").then(|| "510 Command filtered\r\n".to_owned()));
    let _daemon = scene.start();
    scene.await_published();
    assert!(scene.tor.count("GETINFO ns/") > 0);
}

#[test]
fn check_live_passes_over_them_too() {
    let scene = Scene::new(1);
    let hsdirs = fetch_set(&scene, scene.addresses()[0]);
    scene.tor.state().departed.insert(hsdirs[0]);
    let socket = scene.tor.socket();
    let (_, output) = scene.install.run(&[
        "check",
        "--live",
        "-c",
        "config.yaml",
        "-p",
        "0",
        "-s",
        socket.to_str().unwrap(),
    ]);
    assert!(!scene.tor.state().is_dead);
    assert!(output.contains("3 introduction points, on 5 of 6 HSDirs"), "{output}");
}
