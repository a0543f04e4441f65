//! `onionbraid init`, beside onionbalance-config.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use onionbraid::config::{HealthCheck, Via};
use serde_json::Value;

use crate::support::daemon::{Install, binary};
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::process::run;
use crate::support::synthetic::identity;

/// What two runs with different random keys must agree on.
#[derive(Debug, PartialEq)]
struct Written {
    /// With the names of its key files blanked, and without the settings that only onionbraid has.
    config: Value,
    key_modes: Vec<u32>,
    key_sizes: Vec<u64>,
}

fn written_in(folder: &Path) -> Written {
    let mut config: Value = serde_yaml::from_reader(File::open(folder.join("config.yaml")).unwrap()).unwrap();
    let mut key_modes = Vec::new();
    let mut key_sizes = Vec::new();
    for service in config["services"].as_array_mut().unwrap() {
        service.as_object_mut().unwrap().remove("health-check");
        service.as_object_mut().unwrap().remove("revision-counter");
        let name = service["key"].take();
        assert_eq!(name.as_str().unwrap().len(), 60);
        let file = fs::metadata(folder.join(name.as_str().unwrap())).unwrap();
        key_modes.push(file.permissions().mode() & 0o777);
        key_sizes.push(file.len());
    }
    Written { config, key_modes, key_sizes }
}

#[test]
fn the_same_flags_and_answers_give_the_files_of_onionbalance_config() {
    let key = KeyFile::new(KeyFormat::Tor);
    for (args, answers, folder) in [
        ("--no-interactive", "", "config"),
        ("-n 3 -s 2 -t web --output out --hs-version v3 -v WARNING -p secret", "", "out"),
        ("--key old.key --service-virtual-port 443 --service-target 127.0.0.1:8443", "", "config"),
        ("", "\n\n\n\n\n", "config"),
        ("", "config\n1\nold.key\n3\n\n", "config"),
        // onionbalance-config asks each service for a tag and gives them all the last, so these two agree.
        ("-v info", "there\n2\n\n1\nweb\n\n4\nweb\n", "there"),
    ] {
        let [theirs, ours] = ["onionbalance-config", "./onionbalance-config"].map(|program| {
            let install = Install::empty();
            key.write(&install.path("old.key"));
            install.write("answers", answers);
            symlink(binary(), install.path("onionbalance-config")).unwrap();
            let mut command = install.command_for(Path::new(program));
            run(command.args(args.split_whitespace()).stdin(File::open(install.path("answers")).unwrap()));
            let (code, message) = install.run(&["check", "-c", &format!("{folder}/config.yaml")]);
            assert!(code == 1 && message.contains("still the placeholder"), "{message}");
            written_in(&install.path(folder))
        });
        assert_eq!(ours, theirs, "{args}");
    }
}

#[test]
fn with_addresses_it_writes_a_complete_setup_around_an_adopted_key() {
    let install = Install::empty();
    let key = KeyFile::new(KeyFormat::Tor);
    fs::create_dir(install.path("service")).unwrap();
    key.write(&install.path("service/hs_ed25519_secret_key"));
    let [one, two] = [1, 2].map(|number| identity(number).address());
    let args = [
        "init",
        "--key",
        "service",
        "--service-target",
        "unix:/run/site",
        &one.bare(),
        &format!("http://{two}/"),
    ];
    let (code, output) = install.run(&args);
    assert!(code == 0 && output.contains(&key.address.to_string()), "{output}");
    assert_eq!(fs::read(install.path(&format!("config/{}.key", key.address.bare()))).unwrap(), key.bytes);
    let read = |name: &str| fs::read_to_string(install.path("config/backends/node2").join(name)).unwrap();
    assert_eq!(read("ob_config"), format!("MasterOnionAddress {}\n", key.address));
    assert!(
        read("torrc").ends_with("HiddenServicePort 80 unix:/run/site\nHiddenServiceOnionbalanceInstance 1\n")
    );
    let (code, output) = install.run(&["check", "-c", "config/config.yaml"]);
    assert!(code == 0 && output.contains(&format!("node2 ({two})")) && !output.contains("warning"));
}

#[test]
fn it_writes_a_health_check_for_the_port_that_its_backends_offer() {
    let backend = identity(1).address().to_string();
    for (flags, port) in [("", 80), ("--service-virtual-port 443 --service-target 127.0.0.1:8443", 443)] {
        let install = Install::empty();
        run(install.command().args(["init", &backend]).args(flags.split_whitespace()));
        let torrc = fs::read_to_string(install.path("config/backends/node1/torrc")).unwrap();
        assert!(torrc.contains(&format!("HiddenServicePort {port} ")), "{torrc}");
        let loaded = onionbraid::discovery::files::load(&install.path("config/config.yaml")).unwrap();
        // It has no path, since the backends need not speak plain HTTP.
        let expected = HealthCheck { port, http: None, ..HealthCheck::new(Via::Tor) };
        assert_eq!(loaded.wanted.services[0].health_check.as_deref(), Some(&expected));
    }
}

#[test]
fn nothing_is_overwritten_and_a_refusal_writes_nothing() {
    let install = Install::empty();
    let key = KeyFile::new(KeyFormat::Pem);
    key.write(&install.path("old.key"));
    install.write("used/config.yaml", "mine");
    install.write(&format!("clash/{}.key", key.address.bare()), "mine");
    let listing = |folder: &str| {
        fs::read_dir(install.path(folder))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect::<BTreeSet<_>>()
    };
    let before = ["", "used", "clash"].map(listing);
    for (args, message) in [
        ("--output used", "exists already"),
        ("--output clash --key old.key", "exists already and differs"),
        ("--key used/config.yaml", "neither tor's"),
        ("--key old.key -s 2", "belong to one service"),
        (&format!("--key old.key {}", key.address), "used twice"),
        ("expyuzz4wqqyqhjn.onion", "v2 address"),
        ("-t ../up", "no slash"),
        ("", "--no-interactive"),
    ] {
        let (code, output) =
            install.run(&["init"].into_iter().chain(args.split_whitespace()).collect::<Vec<_>>());
        assert!(code != 0 && output.contains(message), "{args}: {output}");
    }
    assert_eq!(["", "used", "clash"].map(listing), before);
    assert!(before[1].union(&before[2]).all(|path| fs::read(path).unwrap() == b"mine"));
}
