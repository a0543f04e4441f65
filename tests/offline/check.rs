//! `onionbraid check`.

use std::time::Duration;

use onionbraid::clock;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::scene::Scene;
use crate::support::scripted::OK;

fn check_live(scene: &Scene) -> (i32, String) {
    scene.install.run(&["check", "--live", "-p", "0", "-s", scene.tor.socket().to_str().unwrap()])
}

#[track_caller]
fn assert_fails(scene: &Scene, subject: &str, cure: &str) {
    let (code, output) = check_live(scene);
    let failure = |line: &str| line.starts_with("FAIL") && line.contains(subject) && line.contains(cure);
    assert!(code == 1 && output.lines().any(failure), "{output}");
}

#[test]
fn offline_it_prints_the_addresses_or_the_fault() {
    let scene = Scene::without_tor(10, 2);
    let (code, output) = scene.install.run(&["check"]);
    assert_eq!(code, 0);
    assert!(
        scene
            .addresses()
            .iter()
            .chain([&scene.key.address])
            .all(|address| output.contains(&address.to_string()))
    );
    scene.install.write("bad.yaml", "services:\n- key: absent\n  instances: []\n");
    let (code, output) = scene.install.run(&["check", "-c", "bad.yaml"]);
    assert!(code == 1 && output.contains("bad.yaml, line 2"));
}

#[test]
fn offline_it_says_once_what_having_no_health_check_costs() {
    let install = Install::empty();
    let mut config = "services:\n".to_owned();
    for name in ["shop", "forum", "wiki"] {
        KeyFile::new(KeyFormat::Pem).write(&install.path(name));
        config += &format!("- {{key: {name}, name: {name}, instances: []}}\n");
    }
    install.write("config.yaml", &config);
    for unchecked in [3, 2, 1] {
        let (code, output) = install.run(&["check"]);
        assert!(code == 0 && !output.contains("warning"), "{output}");
        assert_eq!(output.matches("  no health check\n").count(), unchecked, "{output}");
        assert_eq!(output.matches("Without a health check").count(), 1, "{output}");
        config = config.replacen("[]}", "[], health-check: {}}", 1);
        install.write("config.yaml", &config);
    }
    let (code, output) = install.run(&["check"]);
    assert!(code == 0 && !output.contains("health check"), "{output}");
}

#[test]
fn live_each_failure_comes_with_its_cure() {
    let mut scene = Scene::without_tor(100, 2);
    assert_fails(&scene, "control port", "start tor with ControlSocket");
    scene.tor.listen();
    assert_fails(&scene, "0 of the 6 HSDirs", "check that the daemon is running");

    let daemon = scene.start();
    scene.await_published();
    drop(daemon);
    let uploads = scene.tor.count("+HSPOST");
    let (code, output) = check_live(&scene);
    assert_eq!((code, output.matches("4 points of 2 backends").count()), (0, 8), "{output}");
    assert_eq!(scene.tor.count("+HSPOST"), uploads);

    scene.tor.state().descriptors.remove(&scene.addresses()[1].bare());
    assert_fails(&scene, "web2", "check that the backend's tor is running");
    scene.backends[0].restart(clock::wall());
    scene.tor.state().serve(&scene.backends[0]);
    assert_fails(&scene, "0 of the 6 HSDirs", "onionbraid status");

    scene.tor.state().relays.valid_after = clock::wall() + Duration::from_hours(3);
    scene.tor.state().vote();
    assert_fails(&scene, "behind the consensus", "NTP");
    scene.tor.state().relays.valid_after = clock::wall() - Duration::from_hours(9);
    scene.tor.state().vote();
    assert_fails(&scene, "ran out", "NTP");
}

#[test]
fn live_a_tor_that_makes_no_progress_is_named() {
    let scene = Scene::new(1);
    scene.tor.script(|line| match line {
        "GETINFO status/enough-dir-info" => Some(format!("250-x=0\r\n{OK}")),
        "GETINFO status/bootstrap-phase" => {
            Some(format!("250-x=WARN BOOTSTRAP PROGRESS=10 REASON=NOROUTE\r\n{OK}"))
        }
        _ => None,
    });
    assert_fails(&scene, "PROGRESS=10", "can reach the network");
}

#[test]
fn strict_fails_on_a_warning_about_the_files_and_not_on_advice() {
    let scene = Scene::without_tor(10, 1);
    let (code, output) = scene.install.run(&["check", "--strict"]);
    assert!(code == 0 && output.contains("Without a health check"), "{output}");
    scene.install.set("colour: unknown");
    assert_eq!(scene.install.run(&["check"]).0, 0);
    let (code, output) = scene.install.run(&["check", "--strict"]);
    assert!(code == 1 && output.contains("colour") && output.contains("error: --strict"), "{output}");
}

#[test]
fn strict_and_live_fails_on_a_warning_of_either_kind() {
    let scene = Scene::new(1);
    let daemon = scene.start();
    scene.await_published();
    drop(daemon);
    let socket = scene.tor.socket();
    let strict =
        || scene.install.run(&["check", "--strict", "--live", "-p", "0", "-s", socket.to_str().unwrap()]);

    // This tor carries no visits, so the backend's `ob_config` cannot be checked.
    let (code, output) = check_live(&scene);
    assert!(code == 0 && output.contains("Failures: 0, warnings: 1."), "{output}");
    let (code, output) = strict();
    assert!(code == 1 && output.contains("(warnings: 1)"), "{output}");
    scene.install.set("colour: unknown");
    let (code, output) = strict();
    assert!(code == 1 && output.contains("(warnings: 2)"), "{output}");
}
