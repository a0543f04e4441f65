//! Changes to the files of a running daemon.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use crate::support::daemon::Http;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::process::Signal;
use crate::support::scene::Scene;
use crate::support::wait_until;

impl Scene {
    fn config_with(&self, indices: &[usize]) -> String {
        self.install.config_text(&[(
            &self.key,
            &indices.iter().map(|index| self.addresses()[*index]).collect::<Vec<_>>(),
        )])
    }

    fn list_of(&self, indices: &[usize]) -> String {
        indices.iter().map(|index| format!("{}\n", self.addresses()[*index])).collect()
    }

    fn take_backends_from(&self, path: &str) {
        self.install.write("config.yaml", &format!("{}  instances-from: {path}\n", self.config_with(&[])));
    }
}

#[test]
fn edits_in_place_and_by_rename_apply_only_the_difference() {
    let scene = Scene::new(4);
    scene.install.write("config.yaml", &scene.config_with(&[0, 1]));
    let daemon = scene.start();
    scene.await_only(&[0, 1]);
    scene.install.write("config.yaml", &scene.config_with(&[0, 1, 2]));
    scene.await_only(&[0, 1, 2]);
    for indices in [&[1, 2][..], &[1, 2, 3]] {
        scene.install.write("new", &scene.config_with(indices));
        fs::rename(scene.install.path("config.yaml"), scene.install.path("config.yaml~")).unwrap();
        fs::rename(scene.install.path("new"), scene.install.path("config.yaml")).unwrap();
        scene.await_only(indices);
    }
    assert_eq!((scene.tor.count("AUTHENTICATE"), scene.backend_fetches()), (1, 4));
    daemon.assert_logged("added backend", 2);
    daemon.assert_logged("removed backend", 1);
}

#[test]
fn a_kubernetes_volume_is_followed_through_its_swaps() {
    let scene = Scene::new(3);
    let path = |name: &str| scene.install.path(&format!("volume/{name}"));
    // The steps of the kubelet's atomic writer.
    let project = |version: usize, indices: &[usize]| {
        scene.install.write(&format!("volume/..v{version}/list"), &scene.list_of(indices));
        symlink(format!("..v{version}"), path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
        _ = symlink("..data/list", path("list"));
        _ = fs::remove_dir_all(path(&format!("..v{}", version - 1)));
    };
    for (first, from) in [(1, "volume/list"), (4, "volume")] {
        project(first, &[0]);
        scene.take_backends_from(from);
        let daemon = scene.start();
        daemon.await_log("published", 2, 30);
        for (version, indices) in [(first + 1, [0, 1]), (first + 2, [1, 2])] {
            project(version, &indices);
            scene.await_only(&indices);
        }
        assert!(!daemon.log().contains("ERROR"));
    }
}

#[test]
fn files_may_come_and_go_in_a_folder_and_the_folder_may_be_replaced() {
    let scene = Scene::new(3);
    fs::create_dir(scene.install.path("lists")).unwrap();
    scene.take_backends_from("lists");
    let daemon = scene.start();
    daemon.await_log("has no backends", 1, 30);
    scene.install.write("lists/a", &scene.list_of(&[0]));
    fs::create_dir(scene.install.path("lists/b")).unwrap();
    scene.await_only(&[0]);
    scene.install.write("lists/b/hostname", &scene.list_of(&[1]));
    scene.await_only(&[0, 1]);
    fs::remove_file(scene.install.path("lists/a")).unwrap();
    scene.await_only(&[1]);
    fs::rename(scene.install.path("lists"), scene.install.path("old")).unwrap();
    daemon.await_log("keeping the last good settings", 1, 30);
    scene.install.write("lists/c", &scene.list_of(&[2]));
    scene.await_only(&[2]);
}

#[test]
fn a_new_key_file_moves_the_service_without_refetching() {
    let scene = Scene::new(2);
    let new = KeyFile::new(KeyFormat::Tor);
    let _daemon = scene.start();
    scene.await_published();
    new.write(&scene.install.path(&format!("{}.key", scene.key.address.bare())));
    scene.tor.await_published(&new.address, &scene.backends);
    assert_eq!(
        (scene.backend_fetches(), scene.install.status()["services"].as_array().unwrap().len()),
        (2, 1)
    );
}

#[test]
fn a_broken_file_keeps_the_last_good_settings_and_shows_everywhere() {
    let scene = Scene::new(2);
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    scene.await_published();
    let whole = scene.config_with(&[0]);
    for (failures, broken) in (1..).zip([&whole[..whole.len() - 30], "", "services: [\n"]) {
        scene.install.write("config.yaml", broken);
        daemon.await_log("keeping the last good settings: config.yaml", failures, 30);
        let status = scene.install.status();
        assert!(status["onionbraid"]["configError"].is_string());
        assert_eq!(status["services"][0]["instances"].as_array().unwrap().len(), 2);
        assert_eq!((http.metric("config_ok", ""), http.code("/readyz")), (0.0, 200));
        assert!(http.metric("reloads_total", "failed") >= failures as f64);
    }
    scene.install.write("config.yaml", &format!("{whole}oops: [\n"));
    let (code, table) = scene.install.run(&["status"]);
    assert!(code == 1 && table.contains("last good settings"), "{table}");

    scene.install.write("config.yaml", &whole);
    scene.await_only(&[0]);
    assert!(
        scene.install.status()["onionbraid"]["configError"].is_null() && http.metric("config_ok", "") == 1.0
    );
}

#[test]
fn a_list_that_is_valid_half_way_is_not_read_until_its_writer_closes_it() {
    let scene = Scene::new(3);
    scene.install.write("list", &scene.list_of(&[0, 1]));
    scene.take_backends_from("list");
    let daemon = scene.start();
    scene.await_only(&[0, 1]);
    let mut list = File::create(scene.install.path("list")).unwrap();
    for index in [2, 0, 1] {
        list.write_all(scene.list_of(&[index]).as_bytes()).unwrap();
        // The slow writer that is under test, not a wait for the daemon.
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    drop(list);
    scene.await_published();
    assert!(!daemon.log().contains("removed backend"));
}

#[test]
fn sighup_rereads_and_an_unchanged_config_causes_no_traffic() {
    let scene = Scene::new(2);
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    scene.await_published();
    daemon.signal(Signal::HUP);
    wait_until("the reload", 30, || http.metric("reloads_total", "ok") >= 1.0);
    // Through a second name the file changes with no event in any watched folder.
    let elsewhere = crate::support::scratch();
    fs::hard_link(scene.install.path("config.yaml"), elsewhere.path().join("link")).unwrap();
    assert_eq!((scene.backend_fetches(), scene.tor.count("+HSPOST")), (2, 2));
    fs::write(elsewhere.path().join("link"), scene.config_with(&[1])).unwrap();
    daemon.signal(Signal::HUP);
    scene.await_only(&[1]);
    assert_eq!(
        (scene.tor.count("AUTHENTICATE"), scene.backend_fetches(), scene.tor.count("+HSPOST")),
        (1, 2, 4)
    );
}

#[test]
fn the_socket_and_the_port_follow_the_config() {
    let scene = Scene::new(1);
    let daemon = scene.start();
    scene.await_published();
    let moved = scene.config_with(&[0]).replace("/status\n", "/moved\n");
    scene.install.write("config.yaml", &format!("listen: 127.0.0.1:0\n{moved}"));
    assert_eq!(Http::of(&daemon).code("/healthz"), 200);
    assert!(scene.install.path("moved").exists() && !scene.install.path("status").exists());

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    scene.install.write("config.yaml", &format!("listen: {}\n{moved}", taken.local_addr().unwrap()));
    daemon.await_log("cannot listen on", 1, 30);
    assert_eq!(Http::of(&daemon).metric("config_ok", ""), 0.0);
}

#[test]
fn a_broken_list_holds_back_only_itself() {
    let scene = Scene::new(4);
    let [second, third] = [KeyFormat::Pem; 2].map(KeyFile::new);
    second.write(&scene.install.path("second.key"));
    third.write(&scene.install.path("third.key"));
    scene.install.write("list", &scene.list_of(&[0]));
    scene.install.write("second", &scene.list_of(&[1]));
    scene.take_backends_from("list\n- {key: second.key, instances-from: second}");
    let daemon = scene.start();
    scene.await_only(&[0]);

    scene.install.write("list", &format!("{}mistyped\n", scene.list_of(&[3])));
    daemon.await_log("list, line 2", 1, 30);
    scene.install.write("second", &scene.list_of(&[2]));
    scene.tor.await_published(&second.address, &scene.backends[2..3]);
    scene.await_only(&[0]);

    // A new service waits for its list, although it has a backend of its own.
    let entry = format!("{{key: third.key, instances: [{}], instances-from: third}}", scene.addresses()[0]);
    scene.install.edit("- {key: second.key", &format!("- {entry}\n- {{key: second.key"));
    daemon.await_log("third: it does not exist", 1, 30);
    assert_eq!(scene.install.status()["services"].as_array().unwrap().len(), 2);
    scene.install.write("third", &scene.list_of(&[1]));
    scene.tor.await_published(&third.address, &scene.backends[..2]);

    assert!(scene.install.status()["onionbraid"]["configError"].as_str().unwrap().contains("list, line 2"));
    scene.install.write("list", &scene.list_of(&[3]));
    scene.await_only(&[3]);
    assert!(scene.install.status()["onionbraid"]["configError"].is_null());
}

#[test]
fn a_new_list_is_not_read_before_its_writer_has_begun() {
    let scene = Scene::new(2);
    scene.install.write("list", &scene.list_of(&[0]));
    scene.take_backends_from("list");
    let daemon = scene.start();
    scene.await_only(&[0]);
    fs::remove_file(scene.install.path("list")).unwrap();
    let mut list = File::create(scene.install.path("list")).unwrap();
    // The slow writer that is under test, not a wait for the daemon.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    list.write_all(scene.list_of(&[0, 1]).as_bytes()).unwrap();
    drop(list);
    scene.await_published();
    assert!(!daemon.log().contains("removed backend"));
}
