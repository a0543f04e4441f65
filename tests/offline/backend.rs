//! What `onionbraid backend` does before it starts tor. No tor is on its PATH here.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use onionbraid::crypto::{IdentityKey, OnionAddress};

use crate::support::daemon::Install;
use crate::support::guards::new_sample;
use crate::support::keys::{KeyFile, KeyFormat};

const KEY: &str = "tor-data/hs_ed25519_secret_key";
const NO_TOR: &str = "install the package `tor`";
const KEEP_GUARDS: [&str; 2] = ["--keep-guards", "kept"];

struct Run {
    printed: String,
    log: String,
}

fn run(install: &Install, frontend: &OnionAddress, more: &[&str]) -> Run {
    let mut command = install.command();
    command.env("PATH", "/nonexistent").args(["backend", "--port", "80=8080", "--frontend"]);
    let output = command.arg(frontend.to_string()).args(more).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let [printed, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { printed, log }
}

#[test]
fn it_makes_a_private_key_once_and_prints_only_its_address() {
    let install = Install::empty();
    let frontend = KeyFile::new(KeyFormat::Pem).address;
    let first = run(&install, &frontend, &[]);
    assert!(first.log.contains(NO_TOR), "{}", first.log);
    let key = IdentityKey::from_file_bytes(&fs::read(install.path(KEY)).unwrap()).unwrap();
    assert_eq!(first.printed, format!("{}\n", key.address()));
    assert_eq!(fs::metadata(install.path(KEY)).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(run(&install, &frontend, &[]).printed, first.printed);
    assert_ne!(run(&install, &frontend, &["--tor-data", "other"]).printed, first.printed);
}

#[test]
fn a_key_that_tor_would_replace_or_that_is_the_frontends_is_refused_and_kept() {
    let frontend = KeyFile::new(KeyFormat::Tor);
    let good = KeyFile::new(KeyFormat::Tor).bytes;
    for (bytes, complaint) in [
        (Vec::new(), "cannot use the key file"),
        (good[..90].to_vec(), "cannot use the key file"),
        ([&good[..], b"\n"].concat(), "tor would replace it"),
        (KeyFile::new(KeyFormat::Pem).bytes, "tor would replace it"),
        (frontend.bytes.clone(), "the key of the frontend"),
    ] {
        let install = Install::empty();
        install.write(KEY, "");
        fs::write(install.path(KEY), &bytes).unwrap();
        let Run { printed, log } = run(&install, &frontend.address, &[]);
        assert!(printed.is_empty() && log.contains(complaint), "{complaint}: {log}");
        assert_eq!(fs::read(install.path(KEY)).unwrap(), bytes);
    }
}

#[test]
fn a_lost_key_is_not_made_up_for_with_a_new_address() {
    let install = Install::empty();
    install.write("tor-data/hostname", &KeyFile::new(KeyFormat::Tor).address.to_string());
    let log = run(&install, &KeyFile::new(KeyFormat::Pem).address, &[]).log;
    assert!(log.contains("restore the key"), "{log}");
    assert!(!install.path(KEY).exists());
}

#[test]
fn a_torrc_is_read_as_an_editor_saved_it_and_a_missing_one_is_named() {
    let install = Install::empty();
    let frontend = KeyFile::new(KeyFormat::Pem).address;
    assert!(run(&install, &frontend, &["--torrc", "extra"]).log.contains("cannot read the torrc extra"));
    install.write("extra", "\u{feff}HiddenServiceMaxStreams 9");
    run(&install, &frontend, &["--torrc", "extra"]);
    let torrc = fs::read_to_string(install.path("tor-data/torrc-backend")).unwrap();
    assert!(torrc.ends_with("HiddenServicePort 80 127.0.0.1:8080\n\nHiddenServiceMaxStreams 9\n"), "{torrc}");
}

#[test]
fn every_line_that_adds_a_service_or_undoes_a_flag_is_named_with_its_place() {
    let install = Install::empty();
    install.write(
        "extra",
        "# The old site\nHiddenServiceDir /srv/shop\n\nHiddenServicePort 80 8081\n%include more/*.conf\n",
    );
    install.write("more/a.conf", "ContactInfo a \\\n# b\n c\nDataDirectory /var/lib/tor\n");
    install.write("more/b.conf", "HiddenServiceOnionbalanceInstance 0\n__ReloadTorrcOnSIGHUP 0");
    let Run { printed, log } = run(&install, &KeyFile::new(KeyFormat::Pem).address, &["--torrc", "extra"]);
    for complaint in [
        "extra, line 2: `HiddenServiceDir` adds a second onion service",
        "extra, line 4: `HiddenServicePort`",
        "more/a.conf, line 4: `DataDirectory`",
        "more/b.conf, line 1: `HiddenServiceOnionbalanceInstance`",
        "more/b.conf, line 2: `__ReloadTorrcOnSIGHUP`",
    ] {
        assert!(log.contains(complaint), "{complaint}: {log}");
    }
    assert!(printed.is_empty() && !install.path("tor-data").exists());

    install.write("extra", "%include extra");
    let log = run(&install, &KeyFile::new(KeyFormat::Pem).address, &["--torrc", "extra"]).log;
    assert!(log.contains("extra, line 1: `%include` goes too deep"), "{log}");
}

#[test]
fn the_daemons_tor_is_given_no_onion_service_either() {
    let install = Install::new(&[(&KeyFile::new(KeyFormat::Pem), &[])]);
    install.write("extra", "UseBridges 0\nHiddenServiceDir /srv/shop\nHiddenServicePort 80\n");
    for command in [&[][..], &["check", "--live"]] {
        let mut daemon = install.command();
        daemon.env("PATH", "/nonexistent").args(command).args(["--spawn-tor", "--torrc", "extra"]);
        let mut daemon = install.spawn(&mut daemon);
        assert_eq!(daemon.exit_status().code(), Some(1));
        assert!(daemon.log().contains("extra, line 2: `HiddenServiceDir` adds"), "{}", daemon.log());
    }
}

#[test]
fn tor_is_not_given_a_key_that_its_signatures_would_reveal() {
    let install = Install::empty();
    let frontend = KeyFile::new(KeyFormat::Pem).address;
    let key = KeyFile::new(KeyFormat::Tor);
    install.write(KEY, "");
    fs::write(install.path(KEY), [&key.bytes[..64], key.address.as_bytes()].concat()).unwrap();
    let Run { printed, log } = run(&install, &frontend, &[]);
    assert!(log.contains("is exposed if anything else has signed") && log.contains(NO_TOR), "{log}");
    assert_eq!(printed, format!("{}\n", key.address));
    let mended = fs::read(install.path(KEY)).unwrap();
    assert!(mended.len() == 96 && mended[..64] == key.bytes[..64] && mended[64..] != *key.address.as_bytes());
    assert!(!run(&install, &frontend, &[]).log.contains("exposed"));
    assert_eq!(fs::read(install.path(KEY)).unwrap(), mended);

    let seed = rand::random();
    let frontend = IdentityKey::from_seed(&seed).address();
    fs::write(install.path(KEY), [&key.bytes[..32], &seed, frontend.as_bytes()].concat()).unwrap();
    assert!(run(&install, &frontend, &[]).log.contains("the key of the frontend"));
}

#[test]
fn a_port_with_two_targets_is_refused() {
    let log = run(&Install::empty(), &KeyFile::new(KeyFormat::Pem).address, &["--port", "80=8443"]).log;
    assert!(log.contains("port 80 twice"), "{log}");
}

#[test]
fn a_restarted_backend_gives_up_the_guards_that_another_has_taken_over() {
    let install = Install::empty();
    let frontend = KeyFile::new(KeyFormat::Pem).address;
    let [first, second] = [new_sample(), new_sample()];
    install.write("kept/0", &first);
    install.write("kept/1", &second);
    install.write("tor-data/state", &format!("{first}Dormant 0\n"));
    let locks = ["kept/0.lock", "kept/1.lock"].map(|name| fs::File::create(install.path(name)).unwrap());
    for (lock, expected) in locks.iter().zip([second.as_str(), ""]) {
        lock.lock().unwrap();
        run(&install, &frontend, &KEEP_GUARDS);
        assert_eq!(
            fs::read_to_string(install.path("tor-data/state")).unwrap(),
            format!("Dormant 0\n{expected}")
        );
    }
}

#[test]
fn no_tor_is_started_if_the_folder_for_guards_cannot_be_used() {
    let install = Install::empty();
    install.write("kept", "");
    let log = run(&install, &KeyFile::new(KeyFormat::Pem).address, &KEEP_GUARDS).log;
    assert!(log.contains("cannot keep guards in kept") && !log.contains(NO_TOR), "{log}");
}
