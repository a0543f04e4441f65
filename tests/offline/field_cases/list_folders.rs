//! A folder of lists that many hands write to.

use std::fs::{self, File};

use data_encoding::BASE64;

use super::files::{assert_says, read, service};
use super::key_files::Secret;
use crate::support::scene::Scene;
use crate::support::wait_until;

const FOLDER: &str = "instances-from: lists";

#[test]
fn a_junk_file_holds_back_only_itself_and_shows_everywhere() {
    let scene = Scene::new(4);
    let install = &scene.install;
    let addresses = scene.addresses();
    install.write("config.yaml", &format!("{}  {FOLDER}\n", install.config_text(&[(&scene.key, &[])])));
    install.write("lists/a", &addresses[0].to_string());
    install.write("lists/junk", "words");
    let (daemon, http) = install.start_listening(&scene.tor.socket());
    scene.await_only(&[0]);
    daemon.await_log("lists/junk, line 1", 1, 30);
    assert!(daemon.log().lines().any(|line| line.contains("ERROR") && line.contains("lists/junk")));
    let problem = || install.status()["onionbraid"]["configError"].as_str().unwrap_or_default().to_owned();
    assert_says(&problem(), &["lists/junk, line 1", "is skipped"]);
    assert_eq!(
        (http.metric("config_ok", ""), http.code("/readyz"), install.run(&["status"]).0),
        (0.0, 200, 1)
    );

    install.write("lists/b", &addresses[1].to_string());
    scene.await_only(&[0, 1]);
    install.write("lists/a", &format!("{}\nmistyped\n", addresses[3]));
    daemon.await_log("lists/a, line 2", 1, 30);
    install.write("lists/b", &addresses[2].to_string());
    scene.await_only(&[0, 2]);
    assert_says(&problem(), &["lists/a, line 2", "last good contents", "lists/junk"]);

    install.write("lists/a", &addresses[3].to_string());
    scene.await_only(&[2, 3]);
    install.write("lists/a", "mistyped");
    daemon.await_log("lists/a, line 1", 1, 30);
    for name in ["lists/a", "lists/junk"] {
        fs::remove_file(install.path(name)).unwrap();
    }
    scene.await_only(&[2]);
    wait_until("the problem to end", 30, || problem().is_empty());
}

#[test]
fn check_passes_what_the_daemon_starts_with_and_warns_of_every_kind_of_junk() {
    let files = [("lists/good", "$1"), ("lists/notes.txt", "words"), ("lists/old.yaml", "instances: [")];
    let install = service(FOLDER, &files);
    File::create(install.path("lists/core")).unwrap().set_len(8 << 30).unwrap();
    let (code, said) = install.run(&["check"]);
    assert_eq!(code, 0, "{said}");
    assert_says(&said, &["backend good ($1)"]);
    let warnings: String = said.lines().filter(|line| line.starts_with("warning")).collect();
    assert_says(&warnings, &["lists/core", "lists/notes.txt, line 1", "lists/old.yaml", "is skipped"]);
}

#[test]
fn a_key_that_has_strayed_into_the_folder_is_not_quoted() {
    let secret = Secret::new();
    let encoded = BASE64.encode(&secret.expanded);
    let file = BASE64.encode(&secret.tor_file());
    let install = service(FOLDER, &[("lists/a", &format!("ED25519-V3:{encoded}")), ("lists/b", &file)]);
    fs::write(install.path("lists/c"), secret.tor_file()).unwrap();
    let (_, said) = install.run(&["check"]);
    assert_eq!(said.matches("holds a secret key").count(), 3, "{said}");
    assert!(!said.contains(&encoded[..20]) && !said.contains(&file[44..64]), "{said}");
}

#[test]
fn a_second_entry_with_other_settings_gets_a_warning_that_names_both_places() {
    for (settings, files, expected) in [
        (
            FOLDER,
            &[("lists/a", "$2\n$1 weight=2"), ("lists/b", "- {address: $1, weight: 5, drain: true}")][..],
            &["lists/b, line 1", "lists/a, line 2", "$1", "`weight`", "`drain`"][..],
        ),
        (
            "instances: [$2, {address: $1, weight: 2}]\n  instances-from: list",
            &[("list", "\n$1 backup=true weight=2")],
            &["list, line 2", "config.yaml, line 3", "$1", "another `backup`"],
        ),
    ] {
        let found = read(&service(settings, files)).unwrap();
        assert_eq!((found.backends.len(), found.backends[1].effective_weight()), (2, 2));
        assert_eq!(found.warnings.len(), 1);
        assert_says(&found.warnings[0], expected);
    }
}

#[test]
fn files_that_would_lend_one_name_lend_their_whole_names() {
    let files = [
        ("lists/db.txt", "$1"),
        ("lists/shop.eu/hostname", "$2"),
        ("lists/shop.us/hostname", "$3"),
        ("lists/web", "$4"),
        ("lists/web.eu", "$5"),
        ("lists/web.us", "$6"),
    ];
    let found = read(&service(FOLDER, &files)).unwrap();
    assert_eq!(found.names(), ["db", "shop.eu", "shop.us", "web", "web.eu", "web.us"]);
}
