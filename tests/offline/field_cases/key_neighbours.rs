//! A key that disagrees with the address or the public key that is kept with it.

use std::fs;

use data_encoding::BASE64;
use onionbraid::crypto::{IdentityKey, OnionAddress};

use super::files::assert_says;
use super::key_files::{
    ARTI, Secret, TOR_HEADER, armor, assert_adopted, assert_refused, counted, openssh, run_readers,
};
use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat, write_private};
use crate::support::scene::Scene;

const SECRET_KEY: &str = "hs_ed25519_secret_key";
const PUBLIC_KEY: &str = "hs_ed25519_public_key";
const ARTIS_KEY: &str = "ks_hs_id.ed25519_expanded_private";

fn hostname(address: OnionAddress) -> Vec<u8> {
    format!("{address}\n").into()
}

fn tors_public_key(address: OnionAddress) -> Vec<u8> {
    [*b"== ed25519v1-public: type0 ==\0\0\0", *address.as_bytes()].concat()
}

fn artis_public_key(address: OnionAddress) -> Vec<u8> {
    let blob = [counted(b"ssh-ed25519"), counted(address.as_bytes())].concat();
    format!("ssh-ed25519 {} \n", BASE64.encode(&blob)).into()
}

fn folder(files: &[(&str, &[u8])]) -> Install {
    let install = Install::empty();
    for (name, bytes) in files {
        write_private(&install.path(name), bytes);
    }
    install
}

/// The file, and the address that tor makes of it.
fn seed_under_tors_header(secret: &Secret) -> (Vec<u8>, String) {
    let misread = IdentityKey::from_expanded(&secret.seed_and_public()).unwrap().address();
    ([TOR_HEADER, &secret.seed_and_public()].concat(), misread.to_string())
}

#[test]
fn a_seed_under_tors_header_is_refused_beside_the_seeds_address_and_the_cure_keeps_that() {
    let secret = Secret::new();
    let (file, misread) = seed_under_tors_header(&secret);
    for name in [SECRET_KEY, "frontend.key"] {
        for (neighbour, bytes) in
            [("hostname", hostname(secret.address)), (PUBLIC_KEY, tors_public_key(secret.address))]
        {
            let install = folder(&[(name, &file), (neighbour, &bytes)]);
            for said in assert_refused(&install, name, &[&misread, neighbour, "tail -c 64"]) {
                assert!(!said.contains(&secret.address.bare()), "{said}");
            }
            write_private(&install.path(name), &file[32..]);
            assert_adopted(&install, name, secret.address);
        }
    }
}

#[test]
fn otherwise_such_a_seed_keeps_the_address_that_tor_gives_it_with_a_warning() {
    let secret = Secret::new();
    let (file, misread) = seed_under_tors_header(&secret);
    for beside in ["notes", "hostname"] {
        let install = folder(&[(SECRET_KEY, &file), (beside, misread.as_bytes())]);
        for (code, said) in run_readers(&install, SECRET_KEY) {
            assert_eq!(code, 0, "{said}");
            assert_says(
                &said,
                &["warning", &misread, "is exposed if anything else has signed", "tail -c 64"],
            );
            assert!(!said.contains(&secret.address.bare()), "{said}");
        }
    }
}

#[test]
fn a_seeds_address_is_not_shown_from_the_keys_own_file_or_from_any_neighbour() {
    let secret = Secret::new();
    let (file, misread) = seed_under_tors_header(&secret);
    let halves = secret.seed_and_public();
    let reply =
        format!("ServiceID={}\nPrivateKey=ED25519-V3:{}", secret.address.bare(), BASE64.encode(&halves));
    let in_arti = openssh("none", ARTI, secret.address.as_bytes(), &halves);
    for (name, key) in
        [("shop.hs_ed25519_secret_key", &file[..]), ("key", reply.as_bytes()), ("key", in_arti.as_bytes())]
    {
        let install = folder(&[(name, key), ("shop.hostname", &hostname(secret.address))]);
        for said in assert_refused(&install, name, &[&misread, "64 key bytes"]) {
            assert!(!said.contains(&secret.address.bare()), "{said}");
        }
    }
}

#[test]
fn a_key_whose_second_half_is_public_keeps_its_address_in_every_form_and_is_called_exposed() {
    let secret = Secret::new();
    for second_half in [*secret.address.as_bytes(), [0xaa; 32], *b"any words that fill up 32 bytes."] {
        let halves = [&secret.expanded[..32], &second_half].concat();
        for file in [
            [TOR_HEADER, &halves].concat(),
            format!("ED25519-V3:{}", BASE64.encode(&halves)).into(),
            openssh("none", ARTI, secret.address.as_bytes(), &halves).into(),
            BASE64.encode(&halves).into(),
        ] {
            for (code, said) in run_readers(&folder(&[("key", &file)]), "key") {
                assert_eq!(code, 0, "{said}");
                assert_says(&said, &[&secret.address.to_string(), "is exposed if anything else has signed"]);
            }
        }
    }
}

#[test]
fn a_key_must_agree_with_the_files_that_its_tool_writes_beside_it() {
    let secret = Secret::new();
    let other = Secret::new().address;
    let cases: [(_, _, _, fn(_) -> _); 4] = [
        (SECRET_KEY, secret.tor_file(), "hostname", hostname),
        (SECRET_KEY, secret.tor_file(), PUBLIC_KEY, tors_public_key),
        ("shop.hs_ed25519_secret_key", secret.tor_file(), "shop.hostname", hostname),
        (ARTIS_KEY, secret.arti_file().into(), "ks_hs_id.ed25519_public", artis_public_key),
    ];
    for (name, key, neighbour, content) in cases {
        let install = folder(&[(name, &key), (neighbour, &content(other))]);
        assert_refused(&install, name, &[&secret.address.to_string(), &other.to_string(), neighbour]);
        write_private(&install.path(neighbour), &content(secret.address));
        assert_adopted(&install, name, secret.address);
    }
}

#[test]
fn a_key_must_agree_with_the_address_in_its_own_file() {
    let secret = Secret::new();
    let other = Secret::new().address;
    for text in [
        armor("PRIVATE KEY", &secret.pkcs8_v2(other)),
        armor("PRIVATE KEY", &secret.pkcs8_of_old_ring(other)),
        openssh("none", ARTI, other.as_bytes(), &secret.expanded),
        format!(
            "250-ServiceID={}\n250-PrivateKey=ED25519-V3:{}\n",
            other.bare(),
            BASE64.encode(&secret.expanded)
        ),
        format!("hostname: {other}\nhs_ed25519_secret_key: {}\n", BASE64.encode(&secret.tor_file())),
    ] {
        let install = folder(&[("key", text.as_bytes())]);
        assert_refused(&install, "key", &[&secret.address.to_string(), &other.to_string()]);
    }
}

#[test]
fn artis_key_for_one_time_period_is_not_taken_for_the_identity_key() {
    let name = "ks_hs_blind_id+20000_1440_43200.ed25519_expanded_private";
    let install = folder(&[(name, Secret::new().arti_file().as_bytes())]);
    assert_refused(&install, name, &[ARTIS_KEY]);
}

#[test]
fn files_that_say_nothing_of_a_key_are_not_held_against_it() {
    let unrelated = Secret::new().address;
    let install = folder(&[("hostname", &hostname(unrelated)), (PUBLIC_KEY, &tors_public_key(unrelated))]);
    for (name, format) in [("shop.key", KeyFormat::Tor), ("forum.key", KeyFormat::Pem)] {
        let key = KeyFile::new(format);
        key.write(&install.path(name));
        assert_adopted(&install, name, key.address);
    }

    let secret = Secret::new();
    for text in ["", "web1.example.org\n", "expyuzz4wqqyqhjn.onion\n"] {
        let install = folder(&[(SECRET_KEY, &secret.tor_file()), ("hostname", text.as_bytes())]);
        fs::create_dir(install.path(PUBLIC_KEY)).unwrap();
        assert_adopted(&install, SECRET_KEY, secret.address);
    }
}

#[test]
fn a_running_daemon_takes_a_new_key_once_its_hostname_has_followed() {
    let scene = Scene::new(1);
    let install = &scene.install;
    scene.key.write(&install.path(SECRET_KEY));
    install.write("hostname", &scene.key.address.to_string());
    install.edit(&format!("{}.key", scene.key.address.bare()), SECRET_KEY);
    let daemon = scene.start();
    scene.await_published();

    let new = KeyFile::new(KeyFormat::Tor);
    new.write(&install.path(SECRET_KEY));
    daemon.await_log("keeping the last good settings", 1, 30);
    assert_says(&daemon.log(), &[&new.address.to_string(), "hostname"]);
    assert!(scene.tor.state().published(&new.address).is_none());
    install.write("hostname", &new.address.to_string());
    scene.tor.await_published(&new.address, &scene.backends);
}
