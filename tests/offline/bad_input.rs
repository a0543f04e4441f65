//! Each mistake in an operator's files ends the real binary with one message: the file, the place, the cure.

use std::fs;

use crate::support::daemon::Install;
use crate::support::in_project;
use crate::support::keys::{KeyFile, KeyFormat, write_private};
use crate::support::scripted::{ScriptedTor, protocol_info};
use crate::support::synthetic::identity;

#[track_caller]
fn assert_refused(install: &Install, socket: &std::path::Path, expected: &[&str]) {
    let mut daemon = install.spawn(install.daemon(socket).args(["-v", "critical"]));
    assert_eq!(daemon.exit_status().code(), Some(1));
    let log = daemon.log();
    assert!(
        log.lines().count() == 1 && expected.iter().all(|part| log.contains(part)),
        "{expected:?} in {log}"
    );
}

#[test]
fn a_missing_or_malformed_config() {
    let install = Install::empty();
    let key = KeyFile::new(KeyFormat::Tor);
    let nowhere = install.path("no-tor");
    assert_refused(&install, &nowhere, &["config.yaml", "does not exist"]);

    key.write(&install.path("k"));
    let good = identity(1).address().bare();
    let with = |address: &str| {
        format!("services:\n- key: k\n  instances:\n  - address: {good}\n  - address: {address}\n")
    };
    let mistyped = format!("{}{}", if good.starts_with('a') { 'b' } else { 'a' }, &good[1..]);
    let bomb = (1..30)
        .fold("a0: &a0 [x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let cases: &[(&str, &[&str])] = &[
        ("", &["is empty"]),
        ("# note\nservices: [\n", &["not valid YAML", "line 2", "brackets"]),
        ("services: []\n---\nservices: []\n", &["line 3", "remove the `---`"]),
        ("services: []\nlisten: *:80\n", &["line 2", "in quotes"]),
        ("services: []\nstatus-socket-location: !ENV SOCKET\n", &["line 2", "`!` tag"]),
        ("services: []\nlisten: [80]\n", &["line 2", "`listen` takes a single value"]),
        ("services:\n- <<: words\n", &["line 2", "service 1", "starting with `key:`"]),
        ("services:\n\t- key: k\n", &["line 2", "not tabs"]),
        ("just words\n", &["line 1", "starting with `services:`"]),
        ("services:\n", &["line 1", "`services` is empty"]),
        ("servcies: []\n", &["line 1", "did you mean `services`?"]),
        ("services:\n  key: k\n", &["line 2", "must be a list"]),
        ("services:\n- instances: []\n", &["line 2", "service 1", "`key` is missing"]),
        ("services:\n- key: k\n", &["line 2", "`instances` is missing"]),
        ("services:\n- key: gone.key\n  instances: []\n", &["line 2", "gone.key", "does not exist"]),
        ("services:\n- key: /dev/zero\n  instances: []\n", &["line 2", "regular file"]),
        (
            "services:\n- {key: k, instances: []}\n- {key: k, instances: []}\n",
            &["line 3", "same key as service 1"],
        ),
        ("services:\n- {key: k, instances: [], max-intro-points: 21}\n", &["line 2", "from 1 to 20"]),
        (
            "services:\n- {key: k, instances: [], revision-counter: arti}\n",
            &["line 2", "`tor` or `onionbalance`"],
        ),
        ("refresh-interval: soon\nservices: []\n", &["line 1", "like 60s"]),
        (&with(&mistyped), &["line 5", "service 1, instance 2", "mistyped", "`hostname` file"]),
        (&with(&good[1..]), &["line 5", "55 characters"]),
        (&with("expyuzz4wqqyqhjn.onion"), &["line 5", "v2 address"]),
        (&with(&key.address.to_string()), &["line 5", "frontend's own address"]),
        (&with("<Enter the instance onion address here>"), &["line 5", "still the placeholder"]),
        (&with("\"a\\r\\nQUIT\""), &["line 5", "not an onion address"]),
        (&with(""), &["line 5", "`address` is empty"]),
        (&bomb, &["not valid YAML"]),
        (&"[".repeat(10_000), &["not valid YAML"]),
    ];
    for (text, expected) in cases {
        install.write("config.yaml", text);
        assert_refused(&install, &nowhere, &[&["config.yaml"], *expected].concat());
    }
}

#[test]
fn the_wrong_kind_of_key() {
    let install = Install::empty();
    install.write("config.yaml", "services:\n- key: site.key\n  instances: []\n");
    let fixture = |name: &str| fs::read(in_project("fixtures/keys").join(name)).unwrap();
    let tor = KeyFile::new(KeyFormat::Tor);
    for (bytes, cause) in [
        (fixture("public.pem"), "public key"),
        ([*b"== ed25519v1-public: type0 ==\0\0\0", *tor.address.as_bytes()].concat(), "public key"),
        (fixture("rsa.pem"), "RSA key"),
        (fixture("rsa-pkcs8.pem"), "RSA key"),
        (fixture("encrypted.pem"), "is encrypted"),
        (fixture("x25519.pem"), "not an Ed25519 key"),
        (fixture("ed25519.pem")[..60].to_vec(), "truncated"),
        (tor.bytes[..90].to_vec(), "truncated"),
        ([&tor.bytes[..64], &[0; 32]].concat(), "prefix is all zero"),
        (format!("{}\n", tor.address).into_bytes(), "an address, not a key"),
        (Vec::new(), "is empty"),
    ] {
        write_private(&install.path("site.key"), &bytes);
        assert_refused(&install, &install.path("no-tor"), &["config.yaml, line 2", "site.key", cause]);
    }
}

#[test]
fn an_unreadable_cookie() {
    let tor = ScriptedTor::start(10, &[]);
    let install = Install::new(&[(&KeyFile::new(KeyFormat::Pem), &[])]);
    install.write("short", "abc");
    for (name, cause) in [("absent", "does not exist"), ("short", "3 bytes, not 32")] {
        let info = protocol_info(&format!("METHODS=COOKIE,SAFECOOKIE COOKIEFILE={:?}", install.path(name)));
        tor.script(move |line| line.starts_with("PROTOCOLINFO").then(|| info.clone()));
        assert_refused(&install, &tor.socket(), &[name, cause, "--tor-cookie-file"]);
    }
    assert_eq!(tor.count("AUTHENTICATE"), 0);
}
