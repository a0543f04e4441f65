//! Variables as Compose, `docker --env-file`, Kubernetes and systemd pass them.

use std::fs;

use super::files::assert_says;
use crate::support::daemon::Http;
use crate::support::scene::Scene;
use crate::support::wait_until;

const VARIABLES: [&str; 11] = [
    "ONIONBALANCE_CONFIG",
    "ONIONBALANCE_LOG_LEVEL",
    "ONIONBALANCE_STATUS_SOCKET_LOCATION",
    "ONIONBRAID_LISTEN",
    "ONIONBRAID_LOG_FORMAT",
    "ONIONBRAID_TOR_COOKIE_FILE",
    "ONIONBRAID_TOR_DATA",
    "ONIONBRAID_TOR_PASSWORD",
    "ONIONBRAID_TOR_PASSWORD_FILE",
    "RUNTIME_DIRECTORY",
    "STATE_DIRECTORY",
];

#[test]
fn an_empty_one_is_as_if_unset_for_every_command() {
    for empty in ["", "\"\"", " \r"] {
        let scene = Scene::new(1);
        let install = &scene.install;
        let variables = VARIABLES.map(|name| (name, empty));
        let daemon = install.spawn(install.daemon(&scene.tor.socket()).envs(variables));
        daemon.await_log("published", 2, 10);
        assert!(!daemon.log().contains("WARN"), "{}", daemon.log());
        for args in [&["check"][..], &["status"], &["client-key", "editor"]] {
            wait_until(&format!("{args:?} to succeed"), 10, || {
                install.command().args(args).envs(variables).output().unwrap().status.success()
            });
        }
    }
}

#[test]
fn an_empty_control_socket_still_turns_the_socket_off() {
    let scene = Scene::new(1);
    // Were the variable dropped, the daemon would go for the host's own tor, so the help has to vouch for it first.
    let mut command = scene.install.command();
    let output =
        command.args(["check", "--help"]).env("ONIONBALANCE_TOR_CONTROL_SOCKET", "").output().unwrap();
    assert_says(&String::from_utf8_lossy(&output.stdout), &["ONIONBALANCE_TOR_CONTROL_SOCKET=]"]);

    let mut command = scene.install.command();
    let mut daemon =
        scene.install.spawn(command.args(["-p", "0"]).env("ONIONBALANCE_TOR_CONTROL_SOCKET", ""));
    assert_eq!(daemon.exit_status().code(), Some(1));
    assert_says(&daemon.log(), &["leave no way to reach tor"]);
}

#[test]
fn quotes_and_line_ends_around_a_value_are_dropped() {
    for (before, after) in [("\"", "\""), ("'", "'\r"), ("", "\n")] {
        let scene = Scene::new(1);
        let install = &scene.install;
        fs::rename(install.path("config.yaml"), install.path("other")).unwrap();
        let variables = [
            ("ONIONBALANCE_CONFIG", "other"),
            ("ONIONBALANCE_LOG_LEVEL", "debug"),
            ("ONIONBALANCE_STATUS_SOCKET_LOCATION", "elsewhere"),
            ("ONIONBRAID_LISTEN", "127.0.0.1:0"),
            ("ONIONBRAID_LOG_FORMAT", "JSON"),
        ];
        let variables = variables.map(|(name, value)| (name, format!("{before}{value}{after}")));
        let daemon = install.spawn(install.daemon(&scene.tor.socket()).envs(variables));
        daemon.await_log("DEBUG\"", 1, 10);
        assert_eq!(Http::of(&daemon).code("/healthz"), 200);
        assert!(install.path("elsewhere").exists());
    }
}

#[test]
fn of_systemds_several_folders_the_first_is_used() {
    let scene = Scene::new(1);
    let install = &scene.install;
    install.edit("status-socket-location:", "#");
    for folder in ["a", "b"] {
        fs::create_dir(install.path(folder)).unwrap();
    }
    let both = format!("{}:{}", install.path("a").display(), install.path("b").display());

    let _daemon = install.spawn(install.daemon(&scene.tor.socket()).env("RUNTIME_DIRECTORY", &both));
    wait_until("the status socket", 10, || install.path("a/control").exists());

    // With no tor on the PATH, it gets as far as making the folder.
    let mut command = install.command();
    let mut daemon =
        install.spawn(command.arg("--spawn-tor").env("STATE_DIRECTORY", &both).env("PATH", "absent"));
    assert_eq!(daemon.exit_status().code(), Some(1));
    assert!(install.path("a/tor-data").is_dir());
}
