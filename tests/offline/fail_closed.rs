//! Files that are missing, cut short or left beside a key, and what the real binary makes of them.

use std::fs;

use onionbraid::clock;
use onionbraid::config::Overrides;
use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::DescriptorReader;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::scene::Scene;
use crate::support::wait_until;

fn client_file() -> String {
    ClientKey::generate(&mut rand::rng()).id().file_text()
}

/// A `HiddenServiceDir` named `site`.
fn tors_folder(install: &Install) -> KeyFile {
    let key = KeyFile::new(KeyFormat::Tor);
    fs::create_dir_all(install.path("site/authorized_clients")).unwrap();
    key.write(&install.path("site/hs_ed25519_secret_key"));
    key
}

fn has_condition(install: &Install, name: &str) -> bool {
    install.status()["services"][0]["conditions"].as_array().is_some_and(|all| all.contains(&name.into()))
}

/// Whether any HSDir holds a descriptor that needs no key.
fn is_public(scene: &Scene) -> bool {
    let state = scene.tor.state();
    state.view.rings.iter().any(|ring| {
        let reader = DescriptorReader::new(&scene.key.address, ring.slot.period);
        state.stores.0.values().any(|text| reader.verify(text, clock::wall()).is_ok())
    })
}

#[track_caller]
fn succeed(install: &Install, args: &[&str]) -> String {
    let (code, output) = install.run(args);
    assert_eq!(code, 0, "{output}");
    output
}

#[track_caller]
fn assert_refused(install: &Install, args: &[&str], words: &str) {
    let (code, output) = install.run(args);
    assert!(code == 1 && output.contains(words), "{code}: {output}");
}

#[test]
fn init_carries_over_the_clients_of_tors_folder_or_writes_nothing() {
    for named in ["site", "site/hs_ed25519_secret_key"] {
        let install = Install::empty();
        let key = tors_folder(&install);
        let backend = KeyFile::new(KeyFormat::Tor).address.to_string();
        let init = ["init", "--key", named, &backend];
        install.write("site/authorized_clients/editor.auth", &client_file());
        install.write("site/authorized_clients/intern.auth", "descriptor:x25519:");
        assert_refused(&install, &init, "intern.auth");
        assert!(!install.path("config").exists());

        let intern = client_file();
        install.write("site/authorized_clients/intern.auth", &intern);
        assert!(succeed(&install, &init).contains("Private: only the 2 clients"));
        fs::remove_dir_all(install.path("site")).unwrap();
        let check = succeed(&install, &["check", "--strict", "-c", "config/config.yaml"]);
        assert!(check.contains("authorized clients: 2"), "{check}");
        let copy = install.path(&format!("config/{}.clients/intern.auth", key.address.bare()));
        assert_eq!(fs::read_to_string(copy).unwrap(), intern);
    }
}

#[test]
fn the_clients_in_a_keys_own_folder_count_unless_it_is_declared_public() {
    for (key, client) in [
        ("site", "site/authorized_clients/a.auth"),
        ("site/hs_ed25519_secret_key", "site/authorized_clients/a.auth"),
        ("secret/privateKeyFile", "secret/a.auth"),
        ("mounted/any.key", "mounted/a.auth"),
    ] {
        let install = Install::empty();
        let key_file = tors_folder(&install);
        install.write("secret/.keep", "");
        install.write("mounted/..data", "");
        key_file.write(&install.path("secret/privateKeyFile"));
        key_file.write(&install.path("mounted/any.key"));
        let check = |more: &str| {
            install.write("config.yaml", &format!("services: [{{key: {key}, instances: []{more}}}]"));
            succeed(&install, &["check"])
        };
        assert!(!check("").contains("restricted"), "{key}");
        install.write(client, "not a key");
        assert!(check("").contains("restricted; authorized clients: 0"), "{key}");
        install.write(client, &client_file());
        assert!(check("").contains("restricted; authorized clients: 1"), "{key}");
        assert!(!check(", public: true").contains("restricted"), "{key}");
    }
}

#[test]
fn a_link_to_a_key_and_a_delegation_of_it_keep_its_clients() {
    let install = Install::empty();
    tors_folder(&install);
    install.write("site/authorized_clients/editor.auth", &client_file());
    install.write("links/.keep", "");
    for link in ["links/site.key", "links/hs_ed25519_secret_key"] {
        std::os::unix::fs::symlink("../site/hs_ed25519_secret_key", install.path(link)).unwrap();
    }
    let delegate = ["delegate", "--key", "site", "--days", "2", "--output", "links/front.delegation"];
    assert!(succeed(&install, &delegate).contains("Keep links/front.clients beside"));
    for key in ["site.key", "hs_ed25519_secret_key", "front.delegation"] {
        install.write("config.yaml", &format!("services: [{{key: links/{key}, instances: []}}]"));
        assert!(succeed(&install, &["check"]).contains("restricted; authorized clients: 1"), "{key}");
    }

    // A renewal brings back no client that has been removed.
    fs::remove_file(install.path("links/front.clients/editor.auth")).unwrap();
    succeed(&install, &delegate);
    assert!(!install.path("links/front.clients/editor.auth").exists());
}

#[test]
fn public_in_the_wrong_case_or_place_is_an_error() {
    let install = Install::empty();
    tors_folder(&install);
    for config in [
        "services: [{key: site, instances: [], Public: false}]",
        "public: false\nservices: [{key: site, instances: []}]",
    ] {
        install.write("config.yaml", config);
        assert_refused(&install, &["check"], "ublic`");
    }
}

#[test]
fn a_client_added_to_tors_folder_restricts_a_running_service_and_its_removal_does_not_open_it() {
    let mut scene = Scene::new(2);
    let old_name = format!("{}.key", scene.key.address.bare());
    scene.key = tors_folder(&scene.install);
    scene.install.edit(&old_name, "site");
    let _daemon = scene.start();
    scene.await_published();
    scene.install.write("site/authorized_clients/a.auth", &client_file());
    wait_until("it to be private", 30, || !is_public(&scene));
    fs::remove_dir_all(scene.install.path("site/authorized_clients")).unwrap();
    scene.install.await_confirmed(|service| service["authorizedClients"] == 0);
    assert!(has_condition(&scene.install, "closed") && !is_public(&scene));
}

#[test]
fn a_folder_of_clients_that_no_service_names_keeps_an_unpublished_service_closed() {
    let scene = Scene::new(2);
    scene.install.write("members/editor.auth", &client_file());
    assert_refused(&scene.install, &["check", "--strict"], "editor.auth lies beside its key");
    let _daemon = scene.start();
    scene.install.await_confirmed(|service| service["authorizedClients"] == 0);
    assert!(has_condition(&scene.install, "closed") && !is_public(&scene));
    scene.install.set("public: true");
    wait_until("it to be public", 30, || is_public(&scene));
}

#[test]
fn public_and_authorized_clients_contradict_each_other_and_public_false_alone_lets_nobody_in() {
    let scene = Scene::new(1);
    scene.install.set("public: false");
    assert!(succeed(&scene.install, &["check"]).contains("authorized clients: 0"));
    scene.install.edit("public: false", "public: true\n  authorized-clients: .");
    assert_refused(&scene.install, &["check"], "contradicts");
    scene.install.edit("public: true\n  authorized-clients: .", "private: true");
    assert_refused(&scene.install, &["check"], "authorized-clients");
}

#[test]
fn a_backend_of_a_public_and_a_private_service_is_an_error_and_of_two_public_ones_a_link() {
    let scene = Scene::new(3);
    let (install, backends, other) = (&scene.install, scene.addresses(), KeyFile::new(KeyFormat::Pem));
    let configure = |second: &[_]| {
        install.write("config.yaml", &install.config_text(&[(&scene.key, &backends[..2]), (&other, second)]));
    };
    configure(&backends[2..]);
    assert!(!succeed(install, &["check", "--strict"]).contains("links the two sites"));
    configure(&backends[1..]);
    assert!(succeed(install, &["check", "--strict"]).contains("links the two sites"));
    install.write("members/editor.auth", &client_file());
    install.set("authorized-clients: members");
    assert_refused(install, &["check"], &format!("{} serves both", backends[1]));

    // A list can bring it about while the daemon runs.
    configure(&backends[2..]);
    install.write("list", "# none");
    install.set("authorized-clients: members\n  instances-from: list");
    let _daemon = scene.start();
    scene.tor.await_published(&other.address, &scene.backends[2..]);
    install.write("list", &backends[2].to_string());
    scene.tor.await_published(&other.address, &[]);
    assert!(has_condition(install, "shared_backends"));
    assert_eq!(install.states(), "up up missing");
    assert_refused(install, &["check"], "serves both");
}

#[test]
fn clients_in_a_keys_own_folder_decide_which_services_may_share_a_backend() {
    let install = Install::empty();
    tors_folder(&install);
    KeyFile::new(KeyFormat::Tor).write(&install.path("other.key"));
    install.write("members/editor.auth", &client_file());
    let instances = format!("instances: [{{address: {}}}]", KeyFile::new(KeyFormat::Tor).address);
    let configure = |other: &str| {
        let services =
            format!("services: [{{key: site, {instances}}}, {{key: other.key, {instances}, {other}}}]");
        install.write("config.yaml", &services);
    };
    let (public, private) = ("public: true", "authorized-clients: members");
    for (allowed, refused) in [(public, private), (private, public)] {
        configure(allowed);
        succeed(&install, &["check"]);
        configure(refused);
        assert_refused(&install, &["check"], "config.yaml: the backend");
        install.write("site/authorized_clients/editor.auth", &client_file());
    }
}

#[test]
fn no_beginning_of_an_overrides_file_passes_for_the_whole() {
    let scene = Scene::new(3);
    let _daemon = scene.start();
    scene.await_published();
    succeed(&scene.install, &["drain", "web1"]);
    succeed(&scene.install, &["weight", "web2", "12"]);
    succeed(&scene.install, &["withdraw", &scene.key.address.to_string()]);
    let text = fs::read_to_string(scene.install.path("overrides.yaml")).unwrap();
    let whole = Overrides::parse(&text).unwrap();
    assert!(whole.is_whole);
    for length in 0..text.trim_end().len() {
        scene.install.write("overrides.yaml", &text[..length]);
        assert_refused(&scene.install, &["check"], "cannot read the overrides file");
    }
}

#[test]
fn a_file_in_the_first_format_opens_whole_and_the_next_command_keeps_all_of_it() {
    let scene = Scene::new(3);
    let (frontend, backends) = (scene.key.address, scene.addresses());
    let away = KeyFile::new(KeyFormat::Pem).address;
    let first_format = format!(
        "# Written by onionbraid's commands drain, undrain, weight and withdraw.\n# Deleting this file undoes them all.\n\
         onionbraid-overrides: 1\nservices:\n  {frontend}:\n    backends:\n      {}:\n        drain: true\n      \
         {away}:\n        weight: 12\n",
        backends[0]
    );
    let has_override =
        |text: &str| Overrides::parse(text).is_ok_and(|it| it.backend(frontend, backends[0]).drain.is_some());
    for start in (0..first_format.len()).map(|length| &first_format[..length]) {
        assert!(Overrides::parse(start).is_err() || has_override(start), "{start}");
    }
    scene.install.write("overrides.yaml", &first_format);
    let _daemon = scene.start();
    scene.await_only(&[1, 2]);
    succeed(&scene.install, &["drain", "web2"]);
    let written =
        Overrides::parse(&fs::read_to_string(scene.install.path("overrides.yaml")).unwrap()).unwrap();
    assert!(written.is_whole);
    assert_eq!(written.backend(frontend, away).weight, Some(12));
    scene.await_only(&[2]);
}

#[test]
fn overrides_outlast_their_file_and_a_command_writes_them_all_again() {
    let scene = Scene::new(3);
    let install = &scene.install;
    install.edit("services:", "overrides: state/overrides.yaml\nservices:");
    assert_refused(install, &["check"], "its folder");
    fs::create_dir(install.path("state")).unwrap();
    let mut daemon = scene.start();
    scene.await_published();
    succeed(install, &["drain", "web1", "--wait"]);
    succeed(install, &["drain", "web2", "--wait"]);

    fs::remove_file(install.path("state/overrides.yaml")).unwrap();
    daemon.await_log("the overrides stay in force", 1, 30);
    assert_eq!(install.states(), "draining draining up");
    daemon.kill();
    let _daemon = scene.start();
    install.await_confirmed(|_| has_condition(install, "overrides_lost"));
    scene.await_only(&[2]);

    succeed(install, &["undrain", "web1"]);
    scene.await_only(&[0, 2]);
    assert!(!has_condition(install, "overrides_lost"));
    assert_eq!(install.states(), "up draining up");
}

#[test]
fn a_tor_that_others_can_use_gets_no_key_of_a_private_site() {
    let scene = Scene::new(2);
    scene.tor.open_socks(&[]);
    scene.install.write("members/editor.auth", &client_file());
    succeed(&scene.install, &["client-key", "balancer"]);
    scene.install.set("authorized-clients: members\n  health-check: {port: 80}");
    scene.install.set_on("web1", "client-key: balancer.auth_private");
    let daemon = scene.start();
    daemon.await_log("would get into a backend with its `client-key`", 1, 60);
    wait_until("an attempt at the ob_config check to end", 60, || scene.tor.count("ONION_CLIENT_AUTH") > 0);
    let socket = scene.tor.socket();
    let (_, output) = scene.install.run(&["check", "--live", "-p", "0", "-s", socket.to_str().unwrap()]);
    assert_eq!(output.matches("other users can reach one of tor's listeners").count(), 2, "{output}");
    assert_eq!(scene.tor.count("ONION_CLIENT_AUTH_ADD"), 0);
}

#[test]
fn a_crash_leaves_no_core_dump_with_the_key_in_it() {
    let scene = Scene::new(1);
    let daemon = scene.start();
    scene.await_published();
    let limits = fs::read_to_string(format!("/proc/{}/limits", daemon.id())).unwrap();
    let line = limits.lines().find(|line| line.contains("core file size")).unwrap();
    assert_eq!(line.split_whitespace().filter(|word| *word == "0").count(), 2, "{line}");
}
