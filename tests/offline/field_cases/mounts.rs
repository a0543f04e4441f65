//! A file that is written through another name, as when a container has it mounted by itself.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::daemon::{Install, binary};
use crate::support::process::Process;
use crate::support::scene::Scene;

/// The daemon compares its files with the disk only after a minute, so each edit must have been announced.
#[track_caller]
fn assert_edits_apply(scene: &Scene, daemon: &Process, outside: &Path) {
    scene.await_published();
    for (count, index) in [(1, 0), (2, 1)] {
        fs::write(outside, scene.install.config_text(&[(&scene.key, &[scene.addresses()[index]])])).unwrap();
        daemon.await_log("removed backend", count, 10);
        scene.await_only(&[index]);
    }
    assert!(!daemon.log().contains("ERROR"), "{}", daemon.log());
}

#[test]
fn a_config_with_a_second_hard_link_is_followed() {
    let scene = Scene::new(2);
    let host = Install::empty();
    fs::hard_link(scene.install.path("config.yaml"), host.path("config.yaml")).unwrap();
    assert_edits_apply(&scene, &scene.start(), &host.path("config.yaml"));
}

#[test]
fn a_config_that_is_bind_mounted_by_itself_is_followed() {
    const NAMESPACE: [&str; 2] = ["--map-root-user", "--mount"];
    if !Command::new("unshare").args(NAMESPACE).arg("true").status().is_ok_and(|status| status.success()) {
        crate::support::skip("this user may not make a mount namespace");
        return;
    }
    let scene = Scene::new(2);
    let install = &scene.install;
    let host = Install::empty();
    fs::rename(install.path("config.yaml"), host.path("config.yaml")).unwrap();
    install.write("config.yaml", "");
    let mut command = install.command_for(Path::new("unshare"));
    command.args(NAMESPACE).args([
        "sh",
        "-c",
        r#"mount --bind "$1" config.yaml && exec "$2" -p 0 -s "$3""#,
        "sh",
    ]);
    command.args([host.path("config.yaml"), binary(), scene.tor.socket()]);
    assert_edits_apply(&scene, &install.spawn(&mut command), &host.path("config.yaml"));
}
