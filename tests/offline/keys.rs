//! `client-key`, `delegate`, and the files that they make as the daemon reads them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use onionbraid::clock;
use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::{DescriptorReader, most_clients};

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::scene::Scene;
use crate::support::wait_until;

fn mode(install: &Install, name: &str) -> u32 {
    fs::metadata(install.path(name)).unwrap().permissions().mode() & 0o777
}

pub fn new_client(install: &Install, name: &str) -> Arc<ClientKey> {
    assert_eq!(install.run(&["client-key", name]).0, 0);
    let read = |ending| fs::read_to_string(install.path(&format!("{name}.{ending}"))).unwrap();
    install.write(&format!("members/{name}.auth"), &read("auth"));
    Arc::new(ClientKey::from_file_bytes(read("auth_private").as_bytes()).unwrap())
}

/// How many of the eight HSDirs of the current period hold something that this client can read.
pub fn readable(scene: &Scene, key: Option<&Arc<ClientKey>>) -> usize {
    let state = scene.tor.state();
    let reader = DescriptorReader::new(&scene.key.address, state.view.current_ring().slot.period)
        .with_client_key(key.cloned());
    state.stores.0.values().filter(|text| reader.verify(text, clock::wall()).is_ok()).count()
}

#[test]
fn client_key_writes_tors_two_formats_and_replaces_nothing() {
    let scene = Scene::without_tor(10, 1);
    let (code, said) = scene.install.run(&["client-key", "editor"]);
    assert!(
        code == 0 && said.contains("authorized-clients") && said.contains("ClientOnionAuthDir"),
        "{said}"
    );
    let read = |name| fs::read_to_string(scene.install.path(name)).unwrap();
    let public = read("editor.auth");
    let secret = read("editor.auth_private");
    let encoded =
        secret.strip_prefix(&format!("{}:descriptor:x25519:", scene.key.address.bare())).unwrap().trim();
    assert_eq!((public.strip_prefix("descriptor:x25519:").unwrap().trim().len(), encoded.len()), (52, 52));
    assert!(!said.contains(encoded) && mode(&scene.install, "editor.auth_private") == 0o600);
    for name in ["editor", "../up", ".hidden"] {
        assert_ne!(scene.install.run(&["client-key", name]).0, 0, "{name}");
    }
    assert_eq!(read("editor.auth_private"), secret);
}

#[test]
fn the_folder_is_watched_and_whatever_goes_wrong_with_it_lets_nobody_in() {
    let scene = Scene::new(2);
    let first = new_client(&scene.install, "first");
    let install = &scene.install;
    install.set("authorized-clients: members");
    let (daemon, http) = install.start_listening(&scene.tor.socket());
    let await_readers = |key, count| {
        wait_until("the new audience", 30, || {
            assert_eq!(readable(&scene, None), 0);
            readable(&scene, Some(key)) == count
        });
    };
    await_readers(&first, 8);
    let second = new_client(install, "second");
    await_readers(&second, 8);
    assert_eq!(http.metric("authorized_clients", ""), 2.0);

    // The secret half in the wrong place must not reach the log either.
    let secret = fs::read_to_string(install.path("second.auth_private")).unwrap();
    install.write("members/second.auth", &secret);
    await_readers(&second, 0);
    daemon.await_log("second.auth lets nobody in", 1, 30);
    assert!(!daemon.log().contains(secret.trim().rsplit(':').next().unwrap()));
    assert_eq!(readable(&scene, Some(&first)), 8);

    fs::rename(install.path("members"), install.path("away")).unwrap();
    await_readers(&first, 0);
    assert_eq!(http.code("/readyz"), 503);
    fs::rename(install.path("away"), install.path("members")).unwrap();
    await_readers(&first, 8);
}

#[test]
fn a_fault_elsewhere_does_not_keep_a_removed_client_in() {
    let scene = Scene::new(1);
    let [staying, leaving] = ["staying", "leaving"].map(|name| new_client(&scene.install, name));
    scene.install.set("authorized-clients: members");
    let daemon = scene.start();
    wait_until("the first descriptor", 30, || readable(&scene, Some(&leaving)) == 8);
    scene.install.edit("services:", "services: [");
    daemon.await_log("keeping the last good settings", 1, 30);
    fs::remove_file(scene.install.path("members/leaving.auth")).unwrap();
    wait_until("the removal", 30, || readable(&scene, Some(&leaving)) == 0);
    assert_eq!((readable(&scene, Some(&staying)), scene.install.run(&["status"]).0), (8, 1));
}

#[test]
fn a_restriction_that_cannot_be_honoured_stops_the_start() {
    let crowd = |install: &Install| {
        for number in 0..=most_clients() {
            install.write(
                &format!("crowd/{number}.auth"),
                &ClientKey::generate(&mut rand::rng()).id().file_text(),
            );
        }
    };
    for (line, expected) in [
        ("authorized-clients: absent", "cannot read the folder of authorized clients"),
        ("authorized-clients:", "authorized-clients"),
        ("authorised_clients: crowd", "authorized-clients"),
        ("security: {authorized-clients: crowd}", "authorized-clients"),
        ("restricted_discovery: crowd", "authorized-clients"),
        ("authorized-clients: crowd", "at most 400 fit"),
    ] {
        let scene = Scene::new(1);
        crowd(&scene.install);
        scene.install.set(line);
        let mut daemon = scene.start();
        assert!(
            !daemon.exit_status().success() && daemon.log().contains(expected),
            "{line}: {}",
            daemon.log()
        );
        assert_eq!((scene.install.run(&["check"]).0, scene.tor.count("+HSPOST")), (1, 0));
    }
}

#[test]
fn a_delegation_stands_in_for_the_key_and_a_new_one_is_picked_up() {
    let scene = Scene::new(2);
    let vault = Install::empty();
    let install = &scene.install;
    let name = format!("{}.key", scene.key.address.bare());
    fs::rename(install.path(&name), vault.path("identity")).unwrap();
    let output = install.path(&name);
    let delegate = |days| {
        vault.run(&["delegate", "--key", "identity", "--days", days, "--output", output.to_str().unwrap()]).0
    };
    assert_eq!((delegate("2"), mode(install, &name)), (0, 0o600));

    let (daemon, http) = install.start_listening(&scene.tor.socket());
    scene.await_published();
    let days_left = || (http.metric("delegation_expiry", "") as u64 - clock::wall().0) / 86_400;
    daemon.await_log("its delegation runs out within 3 days", 1, 30);
    assert_eq!((days_left(), install.run(&["status"]).0), (2, 1));

    assert_eq!(delegate("30"), 0);
    wait_until("the new delegation", 30, || days_left() == 30 && install.run(&["status"]).0 == 0);
    assert_eq!(install.status()["services"][0]["delegation"]["secondsLeft"].as_u64().unwrap() / 86_400, 30);

    let whole = fs::read_to_string(&output).unwrap();
    fs::write(&output, &whole[..whole.len() / 2]).unwrap();
    daemon.await_log("keeping the last good settings", 1, 30);
    assert_eq!((days_left(), http.code("/readyz"), install.run(&["check"]).0), (30, 200, 1));
}

#[test]
fn delegate_never_overwrites_a_key_or_delegates_a_delegation() {
    let install = Install::empty();
    let key = KeyFile::new(KeyFormat::Tor);
    key.write(&install.path("identity"));
    let delegate = |from, to| install.run(&["delegate", "--key", from, "--days", "1", "--output", to]);
    assert!(delegate("identity", "identity").1.contains("not a delegation for this address"));
    assert_eq!(fs::read(install.path("identity")).unwrap(), key.bytes);
    assert_eq!((delegate("identity", "first").0, delegate("first", "second").0), (0, 1));
    assert!(!install.path("second").exists());
}

#[test]
fn a_list_that_is_not_known_yet_does_not_keep_a_removed_client_in() {
    let scene = Scene::new(1);
    let [staying, leaving] = ["staying", "leaving"].map(|name| new_client(&scene.install, name));
    scene.install.set("authorized-clients: members");
    let daemon = scene.start();
    wait_until("the first descriptor", 30, || readable(&scene, Some(&leaving)) == 8);
    scene.install.set("instances-from: absent");
    daemon.await_log("absent: it does not exist", 1, 30);
    fs::remove_file(scene.install.path("members/leaving.auth")).unwrap();
    wait_until("the removal", 30, || readable(&scene, Some(&leaving)) == 0);
    assert_eq!(readable(&scene, Some(&staying)), 8);
}
