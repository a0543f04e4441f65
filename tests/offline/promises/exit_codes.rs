//! Exit codes. The one for a bug, 70, is not here, since no input is known to cause it.

use serde_json::json;

use super::rigs::await_status;
use crate::support::daemon::Install;
use crate::support::process::Signal;
use crate::support::scene::Scene;
use crate::support::scripted::protocol_info;

#[track_caller]
fn assert_exits(install: &Install, line: &str, promised: i32, when: &str) {
    let mut process = install.spawn(install.command().args(line.split(' ')));
    assert_eq!(process.exit_status().code(), Some(promised), "the exit code of `onionbraid {line}` {when}");
}

#[test]
fn a_mistake_on_the_command_line_is_2() {
    let install = Install::empty();
    for line in [
        "-s absent -p 0 --no-such-flag",
        "-s absent -p 0 -v loud",
        "-s absent -p 0 --hs-version v2",
        "no-such-command",
        "init not-an-address",
        "client-key",
        "delegate --key key --output delegation",
        "backend --port 80",
        "controller -s absent -p 0",
        "drain",
        "weight web1",
        "withdraw",
        "wait --timeout soon",
    ] {
        assert_exits(&install, line, 2, "");
    }
}

#[test]
fn bad_input_is_1() {
    let install = Install::empty();
    assert_exits(&install, "-s absent -p 0", 1, "without a config");
    assert_exits(&install, "check", 1, "without a config");
    assert_exits(&install, "delegate --key absent --days 1 --output delegation", 1, "without a key");
    install.write("config.yaml", "services: [");
    assert_exits(&install, "-s absent -p 0", 1, "with a broken config");
    assert_exits(&install, "check", 1, "with a broken config");
    assert_exits(&install, "-s absent -p 0 --dry-run", 1, "with a broken config");
    assert_exits(&install, "-s absent -p 0 --bad-config-exit 78", 78, "with a broken config");
    assert_exits(&install, "init --output .", 1, "over a config");
    assert_exits(&install, "init --join-secret config.yaml", 1, "over a file");
    assert_exits(&install, "client-key editor", 0, "");
    assert_exits(&install, "client-key editor", 1, "over a key");
}

#[test]
fn credentials_that_have_never_worked_are_1() {
    let scene = Scene::new(1);
    scene
        .tor
        .script(|line| line.starts_with("PROTOCOLINFO").then(|| protocol_info("METHODS=HASHEDPASSWORD")));
    let line = format!("-p 0 -s {}", scene.tor.socket().display());
    assert_exits(&scene.install, &line, 1, "without the password");
}

#[test]
fn sigterm_and_sigint_are_0() {
    for signal in [Signal::TERM, Signal::INT] {
        let scene = Scene::new(1);
        let mut daemon = scene.start();
        await_status(&scene.install, &json!({"onionbraid": {"ready": true}}));
        daemon.signal(signal);
        assert_eq!(daemon.exit_status().code(), Some(0), "the daemon's exit code after {signal:?}");
    }
}

#[test]
fn check_is_0_despite_warnings_and_live_it_is_1_until_the_service_is_published() {
    let scene = Scene::new(1);
    let install = &scene.install;
    assert_exits(install, "check --strict", 0, "with only the advice to add a health check");
    install.set("colour: an unknown key gets a warning");
    assert_exits(install, "check", 0, "with a warning");
    assert_exits(install, "check --strict", 1, "with a warning");
    assert_exits(install, "-s absent -p 0 --dry-run", 0, "with a warning");
    assert_exits(install, "check --live -p 0 -s absent", 1, "without tor");
    let live = format!("check --live -p 0 -s {}", scene.tor.socket().display());
    assert_exits(install, &live, 1, "while nothing is published");
    let _daemon = scene.start();
    scene.await_published();
    assert_exits(install, &live, 0, "once the service is published");
}

#[test]
fn status_is_0_if_healthy_1_if_not_and_3_without_a_daemon() {
    let scene = Scene::without_tor(100, 2);
    let install = &scene.install;
    let await_instances = |instances| {
        await_status(install, &json!({"services": [{"ready": true, "instances": instances}]}));
    };
    assert_exits(install, "status", 3, "without a daemon");
    let _daemon = scene.start();
    await_status(install, &json!({"onionbraid": {"tor": "waiting"}}));
    assert_exits(install, "status", 1, "without tor");

    scene.tor.state().descriptors.remove(&scene.addresses()[1].bare());
    scene.tor.listen();
    await_instances(json!([{"state": "up"}, {"state": "missing"}]));
    assert_exits(install, "status", 1, "with a backend down");
    assert_exits(install, "status --json", 1, "with a backend down");

    install.set_on("web2", "drain: true");
    await_instances(json!([{"state": "up"}, {"state": "draining"}]));
    assert_exits(install, "status", 0, "with that backend drained");

    install.delegate(&scene.key, &["--days", "3"]);
    await_status(install, &json!({"services": [{"ready": true, "delegation": {}}]}));
    assert_exits(install, "status", 1, "in a delegation's last week");

    scene.key.write(&install.path(&format!("{}.key", scene.key.address.bare())));
    await_status(
        install,
        &json!({"services": [{"ready": true, "delegation": "<absent>"}], "onionbraid": {"problems": []}}),
    );
    install.edit("services:", "services: [");
    await_status(install, &json!({"onionbraid": {"configError": "<text>"}}));
    assert_exits(install, "status", 1, "with a broken config");
}

#[test]
fn a_change_or_a_wait_is_3_without_a_daemon_and_1_if_it_is_refused_or_runs_out() {
    let scene = Scene::without_tor(100, 1);
    let install = &scene.install;
    install.set("name: shop");
    for line in ["drain web1", "undrain web1", "weight web1 2", "withdraw shop", "wait --timeout 1s"] {
        assert_exits(install, line, 3, "without a daemon");
    }
    let _daemon = scene.start();
    await_status(install, &json!({"onionbraid": {"tor": "waiting"}}));
    for line in ["wait --timeout 1s", "weight web1 2 --wait --timeout 1s"] {
        assert_exits(install, line, 1, "without tor");
    }
    scene.tor.listen();
    scene.await_published();
    assert_exits(install, "wait --service shop", 0, "once the service is published");
    assert_exits(install, "drain web1", 1, "on the last backend");
    for line in ["drain other", "weight web1 2 --service other", "withdraw other", "wait --service other"] {
        assert_exits(install, line, 1, "with an unknown name");
    }
}
