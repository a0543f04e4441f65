//! `drain`, `undrain`, `weight`, `withdraw` and `wait`, with a running daemon.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::process::Process;
use crate::support::scene::Scene;
use crate::support::wait_until;
use crate::support::web::App;

fn running(backends: u64) -> (Scene, Process) {
    let scene = Scene::new(backends);
    let daemon = scene.start();
    scene.await_published();
    (scene, daemon)
}

#[track_caller]
fn expect(install: &Install, line: &str, code: i32, words: &[&str]) -> String {
    let (found, output) = install.run(&Vec::from_iter(line.split(' ')));
    assert_eq!(found, code, "{line}: {output}");
    for word in words {
        assert!(output.contains(word), "{line}: no {word:?} in {output}");
    }
    output
}

/// Which backends every HSDir lists at this moment.
fn listed(scene: &Scene) -> Vec<bool> {
    let listing = scene.tor.state().published(&scene.key.address).unwrap();
    scene.backends.iter().map(|backend| backend.points_in(&listing) > 0).collect()
}

#[test]
fn a_drain_outlasts_a_restart_and_a_new_config_and_one_step_undoes_it() {
    let (scene, mut daemon) = running(3);
    let install = &scene.install;
    let config = fs::read_to_string(install.path("config.yaml")).unwrap();
    expect(install, "drain web2 --wait", 0, &["web2", "is drained", "confirmed"]);
    assert_eq!(listed(&scene), [true, false, true]);
    assert_eq!(fs::read_to_string(install.path("config.yaml")).unwrap(), config);

    daemon.kill();
    install.set_on("web2", "weight: 3");
    let _daemon = scene.start();
    expect(install, "wait", 0, &[]);
    assert_eq!(listed(&scene), [true, false, true]);
    expect(install, "status", 0, &["override: web2 is drained; to undo it: onionbraid undrain web2"]);

    expect(install, "undrain web2 --wait", 0, &["is not drained"]);
    assert_eq!(listed(&scene), [true; 3]);
    assert!(!expect(install, "status", 0, &[]).contains("override"));
    install.set_on("web2", "drain: true");
    scene.await_only(&[0, 2]);
}

#[test]
fn a_weight_and_an_undrain_win_over_the_config_until_they_are_undone() {
    let (scene, _daemon) = running(3);
    let install = &scene.install;
    let weights =
        || [0, 1, 2].map(|index| install.status()["services"][0]["instances"][index]["weight"].clone());
    install.set_on("web3", "weight: 0");
    expect(install, "wait", 0, &[]);
    expect(install, "weight web1 2 --wait", 0, &["has weight 2"]);
    expect(install, "undrain web3", 0, &[]);
    assert_eq!(weights(), [2, 1, 1]);
    expect(install, "status", 0, &["weight 2 in place of 1", "weight web1 --undo", "undrain web3 --undo"]);

    expect(install, "weight web1 0", 0, &["is drained"]);
    expect(install, "weight web1 5", 0, &["still drained"]);
    expect(install, "drain web1 --undo", 0, &[]);
    assert_eq!(weights(), [5, 1, 1]);
    expect(install, "weight web1 --undo", 0, &[]);
    expect(install, "undrain web3 --undo", 0, &[]);
    assert_eq!(weights(), [1, 1, 0]);
    expect(install, "weight web1 1001", 2, &["1000"]);
}

#[test]
fn a_backend_goes_by_its_address_in_any_form_and_a_name_must_fit_only_one() {
    let scene = Scene::new(4);
    let install = &scene.install;
    let addresses = scene.addresses();
    let other = KeyFile::new(KeyFormat::Pem);
    let others = [addresses[3], addresses[1], addresses[0]];
    install.write("config.yaml", &install.config_text(&[(&scene.key, &addresses[..3]), (&other, &others)]));
    let _daemon = scene.start();
    expect(install, "wait", 0, &[]);
    let drained = || {
        let status = install.status();
        [0, 1].map(|service| {
            [0, 1, 2].map(|index| status["services"][service]["instances"][index]["weight"] == 0)
        })
    };

    expect(install, "drain web1", 1, &["fits several", &addresses[0].bare(), &addresses[3].bare()]);
    expect(install, "drain web9", 1, &["no backend \"web9\"", "web1, web2, web3"]);
    assert!(!install.path("overrides.yaml").exists());
    expect(install, &format!("drain web1 --service {}", other.address), 0, &[]);
    assert_eq!(drained(), [[false; 3], [true, false, false]]);

    let bare = addresses[1].bare();
    for typed in
        ["web2", &bare, &format!("http://{}.onion/", bare.to_uppercase()), &format!("{bare:.14}...onion")]
    {
        expect(install, &format!("drain {typed}"), 0, &[]);
        assert_eq!(drained(), [[false, true, false], [true, true, false]]);
        expect(install, &format!("undrain {typed} --wait"), 0, &[]);
    }

    let status = expect(install, "status", 0, &[]);
    let (_, undo) = status.split_once("to undo it: onionbraid ").unwrap();
    expect(install, undo.lines().next().unwrap(), 0, &[]);
    assert_eq!(drained(), [[false; 3]; 2]);
}

#[test]
fn of_commands_at_once_none_is_lost_and_none_drains_the_last_backend() {
    let (scene, _daemon) = running(8);
    let start = |number| {
        let mut command = scene.install.command();
        command.args(["drain", &format!("web{number}")]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()
    };
    let commands: Vec<_> = (1..=8).map(|number| start(number).unwrap()).collect();
    let outputs = commands.into_iter().map(|command| command.wait_with_output().unwrap());
    let refused: Vec<_> = outputs.enumerate().filter(|(_, output)| !output.status.success()).collect();
    let [(last, output)] = &refused[..] else { panic!("{refused:?}") };
    assert!(String::from_utf8_lossy(&output.stderr).contains("--force"));
    scene.await_only(&[*last]);

    let drain = format!("drain web{}", last + 1);
    expect(&scene.install, &format!("weight web{} 0", last + 1), 1, &["--force"]);
    expect(&scene.install, &format!("{drain} --force --wait"), 1, &["every backend", "onionbraid withdraw"]);
}

#[test]
fn a_backend_that_is_down_is_no_successor_and_a_backup_is() {
    let scene = Scene::new(3);
    scene.tor.state().descriptors.remove(&scene.addresses()[1].bare());
    scene.install.set_on("web3", "backup: true");
    let _daemon = scene.start();
    expect(&scene.install, "wait", 0, &["warning", "web2 is missing"]);
    expect(&scene.install, "status", 1, &["backup, standing by"]);
    expect(&scene.install, "drain web1 --wait", 0, &["go to its backups"]);
    assert_eq!(listed(&scene), [false, false, true]);
    expect(&scene.install, "drain web3", 1, &["--force"]);
    expect(&scene.install, "drain web2", 0, &[]);
    expect(&scene.install, "undrain web2 --wait --timeout 2s", 1, &["outstanding", "web2 is missing"]);
}

#[test]
fn while_nothing_is_known_of_the_others_a_drain_is_refused() {
    let scene = Scene::without_tor(100, 2);
    let _daemon = scene.start();
    wait_until("the status socket", 30, || scene.install.run(&["status"]).0 != 3);
    expect(&scene.install, "drain web1", 1, &["is known to serve", "--force"]);
    expect(&scene.install, "drain web1 --force", 0, &["warning: no backend of"]);
}

#[test]
fn a_weight_does_not_end_the_wait_for_a_drain() {
    let (scene, _daemon) = running(2);
    scene.tor.script(|line| line.starts_with("+HSPOST").then(|| "250 OK\r\n".to_owned()));
    let mut drain = scene.install.spawn(scene.install.command().args(["drain", "web1", "--wait"]));
    wait_until("the drain to be taken up", 30, || scene.install.states() == "draining up");
    expect(&scene.install, "weight web1 3", 0, &[]);

    scene.tor.script(|_| None);
    scene.tor.state().disconnect();
    assert!(drain.exit_status().success(), "{}", drain.log());
}

#[test]
fn the_rolling_deploy_script_needs_known_backends_and_a_check_through_tor() {
    let (scene, _daemon) = running(2);
    for (second, words) in [("wbe2", "no backend wbe2"), (&scene.addresses()[1].bare(), "check through tor")]
    {
        let mut command = scene.install.rolling_deploy();
        let mut script = scene.install.spawn(command.args(["false", "web1", second]).env("GRACE", "0"));
        assert!(!script.exit_status().success());
        assert!(script.log().contains(words), "{}", script.log());
        assert_eq!(scene.install.states(), "up up");
    }
}

#[test]
fn wait_fails_while_every_backend_fails_its_check() {
    let scene = Scene::new(1);
    let app = App::new("web1");
    scene.install.set("health-check: {via: direct, interval: 1s, fall: 1}");
    scene.install.set_on("web1", &format!("check-address: 127.0.0.1:{}", app.port));
    let _daemon = scene.start();
    expect(&scene.install, "wait", 0, &[]);
    app.stop();
    wait_until("the check to fail", 30, || scene.install.states() == "unhealthy");
    expect(&scene.install, "wait --timeout 3", 1, &["none of its backends is up"]);
}

#[test]
fn a_wait_that_runs_out_names_the_hsdirs_and_the_change_stays() {
    let (scene, _daemon) = running(2);
    let view = scene.tor.state().view.clone();
    let ring = view.current_ring();
    let asked = ring.fetch_set(&scene.key.address.blind(ring.slot.period))[0].to_string();
    scene.tor.script(|line| line.starts_with("+HSPOST").then(|| "250 OK\r\n".to_owned()));
    expect(&scene.install, "drain web1 --wait --timeout 3", 1, &["yet to confirm", &asked, "stays in force"]);
    expect(&scene.install, "wait --timeout 1", 1, &[&asked]);

    scene.tor.script(|_| None);
    scene.tor.state().disconnect();
    expect(&scene.install, "wait", 0, &[]);
    assert_eq!(listed(&scene), [false, true]);
}

#[test]
fn wait_is_about_the_files_as_they_are_now() {
    let (scene, mut daemon) = running(3);
    let install = &scene.install;
    for (old, new, is_listed) in
        [("web1\n", "web1\n    drain: true\n", false), ("    drain: true\n", "", true)]
    {
        install.edit(old, new);
        expect(install, "wait", 0, &[]);
        assert_eq!(listed(&scene)[0], is_listed);
    }

    let config = fs::read_to_string(install.path("config.yaml")).unwrap();
    install.write("other.yaml", &config.replace("name: web1", "weight: 2"));
    expect(install, "wait -c other.yaml --timeout 1", 1, &["other settings than other.yaml"]);
    install.set("max-intro-points: many");
    expect(install, "wait", 1, &["max-intro-points"]);
    // An emergency does not wait for the config to be mended.
    expect(install, "drain web1 --wait", 0, &[]);

    install.write("config.yaml", &config);
    daemon.kill();
    expect(install, "wait --timeout 1", 3, &["cannot reach the daemon"]);
    expect(install, "undrain web1", 3, &["cannot reach the daemon"]);
}

#[test]
fn wait_fails_over_a_list_that_the_daemon_skips() {
    let scene = Scene::new(2);
    scene.install.write("backends.d/new", "not an address\n");
    scene.install.set("instances-from: backends.d");
    let _daemon = scene.start();
    scene.await_published();
    expect(&scene.install, "wait", 1, &["backends.d/new"]);
}

#[test]
fn a_withdrawal_lists_nothing_and_outlasts_a_restart() {
    let scene = Scene::new(2);
    scene.install.set("name: shop");
    let mut daemon = scene.start();
    scene.await_published();
    expect(&scene.install, "withdraw blog", 1, &["no service \"blog\"", "shop"]);
    expect(&scene.install, "withdraw shop --wait", 0, &["shop is withdrawn"]);
    assert_eq!(listed(&scene), [false; 2]);

    daemon.kill();
    let _daemon = scene.start();
    expect(&scene.install, "wait", 0, &[]);
    assert_eq!(listed(&scene), [false; 2]);
    expect(&scene.install, "status", 1, &["is withdrawn", "withdraw --undo"]);
    expect(&scene.install, "withdraw shop --undo --wait", 0, &[]);
    assert_eq!(listed(&scene), [true; 2]);
}

#[test]
fn a_damaged_or_newer_file_changes_nothing_and_is_never_overwritten() {
    let (scene, _daemon) = running(3);
    let install = &scene.install;
    expect(install, "drain web1 --wait", 0, &[]);
    let good = fs::read_to_string(install.path("overrides.yaml")).unwrap();
    for (text, words) in [
        (good.replace("overrides: 2", "overrides: 3"), "format 3"),
        (good[..50].to_owned(), "cut short"),
        (good.replace("drain: true", "dran: true"), "dran"),
        ("\0".repeat(good.len()), "cut short"),
        (good.replace("drain: true", "weight: 0"), "from 1 to 1000"),
        (good.replace(&scene.addresses()[0].bare(), "web1"), "not an onion address"),
        (good.replace("onionbraid-overrides: 2\n", ""), "onionbraid-overrides"),
    ] {
        install.write("overrides.yaml", &text);
        wait_until("the daemon to complain", 30, || {
            install.status()["onionbraid"]["configError"].as_str().is_some_and(|error| error.contains(words))
        });
        assert_eq!(install.states(), "draining up up");
        expect(install, "drain web2", 1, &[words]);
        expect(install, "check", 1, &[words]);
        assert_eq!(fs::read_to_string(install.path("overrides.yaml")).unwrap(), text);
    }
    install.write("overrides.yaml", "");
    expect(install, "wait", 1, &["is empty"]);
    assert_eq!(install.states(), "draining up up");
    install.write("overrides.yaml", &format!("\u{feff}{}", good.replace('\n', "\r\n")));
    expect(install, "wait", 0, &[]);
    assert_eq!(install.states(), "draining up up");
    fs::remove_file(install.path("overrides.yaml")).unwrap();
    expect(install, "undrain web1", 0, &[]);
    scene.await_published();
}

#[test]
fn another_programs_file_of_that_name_is_left_alone() {
    let scene = Scene::new(2);
    let install = &scene.install;
    install.write("overrides.yaml", "replicas: 3\n");
    let _daemon = scene.start();
    scene.await_published();
    expect(install, "check --strict", 1, &["overrides.yaml is ignored"]);
    expect(install, "drain web1", 1, &["did not write it", "`overrides`"]);
    assert_eq!(fs::read_to_string(install.path("overrides.yaml")).unwrap(), "replicas: 3\n");

    install.edit("services:", "overrides: state/overrides.yaml\nservices:");
    expect(install, "drain web1", 1, &["make its folder"]);
    fs::create_dir(install.path("state")).unwrap();
    fs::set_permissions(install.path("config.yaml"), fs::Permissions::from_mode(0o640)).unwrap();
    expect(install, "drain web1 --wait", 0, &[]);
    assert_eq!(
        fs::metadata(install.path("state/overrides.yaml")).unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn overrides_stay_in_force_until_their_file_has_moved_with_the_setting() {
    let (scene, _daemon) = running(2);
    let install = &scene.install;
    let error = || install.status()["onionbraid"]["configError"].as_str().map(str::to_owned);
    expect(install, "drain web1 --wait", 0, &[]);
    install.edit("services:", "overrides: elsewhere.yaml\nservices:");
    wait_until("the daemon to complain", 30, || error().is_some_and(|error| error.contains("put it there")));
    assert_eq!(install.states(), "draining up");

    fs::rename(install.path("overrides.yaml"), install.path("elsewhere.yaml")).unwrap();
    wait_until("the complaint to end", 30, || error().is_none());
    assert_eq!(install.states(), "draining up");
    install.write("elsewhere.yaml", "{onionbraid-overrides: 2, end: true}");
    scene.await_published();
}

/// Files that users have stored must open in every later release.
#[test]
fn format_1_opens() {
    let scene = Scene::new(3);
    let [first, second, _] = scene.addresses()[..] else { unreachable!() };
    let frontend = scene.key.address;
    let text = format!(
        "onionbraid-overrides: 1\nservices:\n  {frontend}:\n    withdrawn: true\n    backends:\n      {first}:\n        \
         drain: true\n      {second}:\n        drain: false\n        weight: 7\n"
    );
    scene.install.write("overrides.yaml", &text);
    let _daemon = scene.start();
    expect(&scene.install, "wait", 0, &[]);
    let service = &scene.install.status()["services"][0];
    assert_eq!(service["withdrawn"], true);
    assert_eq!([0, 1, 2].map(|index| service["instances"][index]["weight"].clone()), [0, 7, 1]);
}
