//! Files that the machine cannot read for a while, although nothing is wrong with them.
#![cfg(target_os = "linux")]

use std::fs;
use std::io;

use onionbraid::config::ReadError;
use onionbraid::crypto::ClientKey;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::keys::{new_client, readable};
use crate::support::process::{Process, Signal};
use crate::support::scene::Scene;
use crate::support::wait_until;

/// While this is held, the daemon can open no file.
struct NoFileDescriptors(Option<Pid>);

impl NoFileDescriptors {
    fn for_process(daemon: &Process) -> Self {
        let pid = Pid::from_raw(daemon.id() as i32);
        assert!(pid.is_some());
        prlimit(pid, Resource::Nofile, Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) }).unwrap();
        Self(pid)
    }
}

impl Drop for NoFileDescriptors {
    fn drop(&mut self) {
        _ = prlimit(self.0, Resource::Nofile, getrlimit(Resource::Nofile));
    }
}

#[test]
fn a_change_to_any_file_is_applied_once_it_can_be_read() {
    let scene = Scene::new(3);
    let install = &scene.install;
    let addresses = scene.addresses();
    let client_key = || ClientKey::generate(&mut rand::rng()).file_text(&addresses[0].bare());
    install.write("client", &client_key());
    install.write("list", "# none yet\n");
    install.write("config.yaml", &install.config_text(&[(&scene.key, &addresses[..1])]));
    install.set("instances-from: list");
    install.set_on("web1", "client-key: client");
    let daemon = scene.start();
    scene.await_only(&[0]);

    let key = format!("{}.key", scene.key.address.bare());
    let config = fs::read_to_string(install.path("config.yaml")).unwrap();
    let changes = [
        ("list", addresses[1].to_string(), &[0, 1][..]),
        ("config.yaml", format!("{config}  - {}\n", addresses[2]), &[0, 1, 2]),
        (&key, fs::read_to_string(install.path(&key)).unwrap(), &[0, 1, 2]),
        ("client", client_key().to_string(), &[0, 1, 2]),
    ];
    for (count, (name, text, published)) in (1..).zip(changes) {
        let shortage = NoFileDescriptors::for_process(&daemon);
        install.write(name, &text);
        daemon.await_log("Too many open files", count, 30);
        drop(shortage);
        daemon.await_log("the settings are good again", count, 15);
        scene.await_only(published);
    }
    assert!(!daemon.log().contains("removed"));
}

#[test]
fn clients_stay_in_and_a_removed_one_still_goes_out() {
    let scene = Scene::new(1);
    let install = &scene.install;
    let [staying, leaving, broken] = ["staying", "leaving", "broken"].map(|name| new_client(install, name));
    install.set("authorized-clients: members");
    let daemon = scene.start();
    wait_until("the first descriptor", 30, || readable(&scene, Some(&leaving)) == 8);
    let await_readable = |client, count| {
        wait_until("the new audience", 15, || {
            assert_eq!(readable(&scene, Some(&staying)), 8);
            readable(&scene, Some(client)) == count
        });
    };

    let shortage = NoFileDescriptors::for_process(&daemon);
    daemon.signal(Signal::HUP);
    daemon.await_log("Too many open files", 1, 30);
    fs::remove_file(install.path("members/leaving.auth")).unwrap();
    await_readable(&leaving, 0);
    install.write("members/broken.auth", "words");
    let joining = new_client(install, "joining");
    drop(shortage);
    await_readable(&joining, 8);
    await_readable(&broken, 0);
    daemon.await_log("the settings are good again", 1, 15);
}

#[test]
fn faults_of_the_machine_are_told_from_faults_of_the_file() {
    let is_transient = |errno: Errno| matches!(io::Error::from(errno).into(), ReadError::Transient(_));
    for errno in [Errno::MFILE, Errno::NFILE, Errno::IO, Errno::NOMEM, Errno::STALE, Errno::TIMEDOUT] {
        assert!(is_transient(errno), "{errno}");
    }
    for errno in [Errno::NOENT, Errno::ACCESS, Errno::PERM, Errno::NOTDIR, Errno::LOOP, Errno::NAMETOOLONG] {
        assert!(!is_transient(errno), "{errno}");
    }
}
