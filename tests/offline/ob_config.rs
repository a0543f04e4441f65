//! What the real binary says and does about a backend with a wrong `ob_config`.

use crate::support::scene::Scene;
use crate::support::wait_until;

fn has_line(output: &str, words: &[&str]) -> bool {
    output.lines().any(|line| words.iter().all(|word| line.contains(word)))
}

fn check_live(scene: &Scene) -> (i32, String) {
    scene.install.run(&["check", "--live", "-p", "0", "-s", scene.tor.socket().to_str().unwrap()])
}

/// A daemon with no health check has published both backends, and has gone.
fn published() -> Scene {
    let scene = Scene::new(2);
    let _daemon = scene.start();
    scene.await_published();
    scene
}

#[test]
fn the_status_the_log_and_the_metrics_name_it() {
    let scene = Scene::new(2);
    scene.tor.open_socks(&scene.backends[1..]);
    scene.install.set("health-check: {interval: 1s}");
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    daemon.await_log(&format!("`MasterOnionAddress {}` in the ob_config", scene.key.address), 1, 60);
    scene.await_only(&[0]);
    let instances = scene.install.status()["services"][0]["instances"].clone();
    assert_eq!([&instances[0]["obConfig"], &instances[1]["obConfig"]], ["right", "wrong"]);
    let (code, table) = scene.install.run(&["status"]);
    assert_eq!(code, 1);
    assert!(has_line(&table, &["!", "ob_config"]), "{table}");
    assert!(has_line(&table, &["web2", "unhealthy", "ob_config"]), "{table}");
    assert_eq!(http.metric("service_condition", "wrong_ob_config"), 1.0);
    wait_until("the throwaway key to be gone", 30, || scene.tor.state().client.keys.is_empty());
}

#[test]
fn check_live_fails_for_that_alone_and_replaces_a_key_that_an_earlier_run_has_left() {
    let scene = published();
    let frontend = scene.key.address;
    scene.tor.open_socks(&[]);
    scene
        .tor
        .state()
        .client
        .keys
        .insert(frontend.bare(), "x25519:AAAA ClientName=onionbraid-check".to_owned());
    let (code, output) = check_live(&scene);
    assert!(code == 0 && output.matches("answers under the service's address").count() == 2, "{output}");

    let before = scene.tor.state().published(&frontend).unwrap();
    scene.tor.open_socks(&scene.backends[1..]);
    let (code, output) = check_live(&scene);
    assert!(code == 1 && output.contains("Failures: 1,"), "{output}");
    assert!(has_line(&output, &["FAIL", "web2", "ob_config"]), "{output}");
    assert_eq!(scene.tor.state().published(&frontend), Some(before));
    assert!(scene.tor.state().client.keys.is_empty());
}

#[test]
fn check_live_only_warns_when_it_cannot_tell_and_leaves_an_operators_key_alone() {
    let scene = published();
    let (code, output) = check_live(&scene);
    assert!(code == 0 && has_line(&output, &["warn", "web1", "cannot be checked", "SOCKS"]), "{output}");

    scene.tor.open_socks(&scene.backends);
    scene.tor.state().client.keys.insert(scene.key.address.bare(), "x25519:AAAA Flags=Permanent".to_owned());
    let (code, output) = check_live(&scene);
    assert!(code == 0 && has_line(&output, &["warn", "web1", "already has a client key"]), "{output}");
    assert_eq!(scene.tor.count("ONION_CLIENT_AUTH_ADD") + scene.tor.count("ONION_CLIENT_AUTH_REMOVE"), 0);
}
