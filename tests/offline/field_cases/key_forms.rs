//! An identity key as other tools keep it, through every command that reads one.

use std::fs;

use data_encoding::{BASE64, BASE64_NOPAD, HEXLOWER, HEXUPPER};
use onionbraid::crypto::{FrontendKey, IdentityKey};

use super::files::assert_says;
use super::key_files::{ARTI, Secret, armor, assert_adopted, assert_refused, openssh, wrapped};
use crate::support::daemon::Install;
use crate::support::in_project;
use crate::support::keys::write_private;
use crate::support::scene::Scene;

#[track_caller]
fn assert_all_adopted(secret: &Secret, forms: &[Vec<u8>]) {
    for bytes in forms {
        let install = Install::empty();
        write_private(&install.path("key"), bytes);
        assert_adopted(&install, "key", secret.address);
    }
}

#[test]
fn as_add_onion_returns_it() {
    let secret = Secret::new();
    let blob = format!("ED25519-V3:{}", BASE64.encode(&secret.expanded));
    let id = secret.address.bare();
    let forms = [
        blob.clone(),
        format!("\u{feff}{blob}\r\n"),
        format!("{}\n", blob.trim_end_matches('=')),
        wrapped(&blob, 76),
        format!("250-ServiceID={id}\r\n250-PrivateKey={blob}\r\n250 OK\r\n"),
        format!("{{\"hostname\": \"{id}.onion\", \"private_key\": \"{blob}\"}}"),
        format!("ONION_KEY={}\nOTHER=1\n", blob.trim_end_matches('=')),
    ];
    assert_all_adopted(&secret, &forms.map(String::into_bytes));
    let by_powershell = format!("\u{feff}{blob}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_all_adopted(&secret, &[by_powershell]);
}

#[test]
fn in_an_openssh_container() {
    let secret = Secret::new();
    let public = secret.address.as_bytes();
    let forms = [
        secret.arti_file(),
        secret.arti_file().replace('\n', "\r\n"),
        openssh("none", "ssh-ed25519", public, &secret.seed_and_public()),
        // The label that some Java programs give to a bare key.
        armor("OPENSSH PRIVATE KEY", &secret.expanded),
    ];
    assert_all_adopted(&secret, &forms.map(String::into_bytes));
}

#[test]
fn in_every_kind_of_pkcs8() {
    let secret = Secret::new();
    let pem = armor("PRIVATE KEY", &secret.pkcs8_v1());
    assert_all_adopted(
        &secret,
        &[
            armor("PRIVATE KEY", &secret.pkcs8_of_old_ring(secret.address)).into(),
            armor("PRIVATE KEY", &secret.pkcs8_v2(secret.address)).into(),
            secret.pkcs8_of_old_ring(secret.address),
            secret.pkcs8_v1(),
            pem.replace('\n', "\\n").into(),
            pem.replace('\n', " ").into(),
        ],
    );
}

#[test]
fn encoded_for_a_variable_or_a_vault() {
    let secret = Secret::new();
    let file = BASE64.encode(&secret.tor_file());
    let forms = [
        file.clone(),
        wrapped(&file, 76),
        wrapped(&HEXLOWER.encode(&secret.tor_file()), 60),
        BASE64.encode(armor("PRIVATE KEY", &secret.pkcs8_v1()).as_bytes()),
        BASE64.encode(secret.arti_file().as_bytes()),
        format!("ED25519-V3:{file}"),
        format!("---\nhostname: {}\nhs_ed25519_secret_key: {file}\ntime: 2025-01-01\n", secret.address),
        format!("KEY: |\n  {}", wrapped(&file, 76).replace('\n', "\n  ")),
    ];
    assert_all_adopted(&secret, &forms.map(String::into_bytes));
}

#[test]
fn as_64_bare_bytes_in_either_layout() {
    let secret = Secret::new();
    for bytes in [secret.expanded, secret.seed_and_public()] {
        let texts = [BASE64.encode(&bytes), BASE64_NOPAD.encode(&bytes) + "\n", HEXUPPER.encode(&bytes)];
        assert_all_adopted(&secret, &texts.map(String::into_bytes));
        assert_all_adopted(&secret, &[bytes.to_vec()]);
    }
}

#[test]
fn as_the_folder_that_tor_or_arti_keeps_it_in() {
    let secret = Secret::new();
    for (name, bytes) in [
        ("hs_ed25519_secret_key", secret.tor_file()),
        ("ks_hs_id.ed25519_expanded_private", secret.arti_file().into()),
    ] {
        let install = Install::empty();
        fs::create_dir(install.path("shop")).unwrap();
        write_private(&install.path("shop").join(name), &bytes);
        assert_adopted(&install, "shop", secret.address);
    }

    let install = Install::empty();
    write_private(&install.path("hs_ed25519_secret_key"), &secret.tor_file());
    write_private(&install.path("ks_hs_id.ed25519_expanded_private"), Secret::new().arti_file().as_bytes());
    assert_adopted(&install, ".", secret.address);
}

#[test]
fn the_daemon_publishes_under_an_adopted_key() {
    let scene = Scene::new(1);
    let secret = Secret::new();
    let path = scene.install.path(&format!("{}.key", scene.key.address.bare()));
    write_private(&path, secret.arti_file().as_bytes());
    let _daemon = scene.start();
    scene.tor.await_published(&secret.address, &scene.backends);
}

#[test]
fn init_writes_a_form_that_onionbalance_reads_and_keeps_the_revision_counter() {
    let secret = Secret::new();
    for (given, expected) in [
        (format!("ED25519-V3:{}", BASE64.encode(&secret.expanded)).into_bytes(), secret.tor_file()),
        (secret.pkcs8_of_old_ring(secret.address), armor("PRIVATE KEY", &secret.pkcs8_v1()).into()),
    ] {
        let install = Install::empty();
        write_private(&install.path("key"), &given);
        assert_eq!(install.run(&["init", "--key", "key"]).0, 0);
        let written = fs::read(install.path(&format!("config/{}.key", secret.address.bare()))).unwrap();
        assert_eq!(written, expected);
        let [before, after] = [given, written].map(|bytes| FrontendKey::from_file_bytes(&bytes).unwrap());
        assert_eq!(before.revision_counter().at(1000), after.revision_counter().at(1000));
    }
}

#[test]
fn what_cannot_be_read_is_never_answered_with_a_new_key() {
    let secret = Secret::new();
    let public = secret.address.as_bytes();
    let fixture = |name: &str| fs::read(in_project("fixtures/keys").join(name)).unwrap();
    let blob = format!("ED25519-V3:{}", BASE64.encode(&secret.expanded));
    let other = format!("ED25519-V3:{}", BASE64.encode(&Secret::new().expanded));
    let cases: Vec<(Vec<u8>, &str)> = vec![
        (fixture("rsa.pem"), "RSA key"),
        (b"RSA1024:MIICXAIBAAKBgQ".to_vec(), "RSA key"),
        (fixture("x25519.pem"), "not an Ed25519 key"),
        (openssh("none", "x25519@spec.torproject.org", public, &secret.seed).into(), "not an Ed25519 key"),
        (openssh("aes256-ctr", ARTI, public, &secret.expanded).into(), "ssh-keygen -p"),
        (b"$ANSIBLE_VAULT;1.1;AES256\n6162\n".to_vec(), "is encrypted"),
        (b"age-encryption.org/v1\n".to_vec(), "is encrypted"),
        (format!("ssh-ed25519 {}", BASE64.encode(public)).into(), "public key"),
        (blob[..60].into(), "truncated"),
        (secret.arti_file()[..200].into(), "truncated"),
        (format!("{blob}\n{other}\n").into(), "several keys"),
        ([&secret.tor_file()[..64], &[0; 32]].concat(), "prefix is all zero"),
        (secret.seed.to_vec(), "32 bytes"),
        (HEXLOWER.encode(&secret.seed).into(), "32 bytes"),
        // Its first and its 32nd character would pass for the ends of a clamped scalar.
        (format!("0{}", "a".repeat(63)).into(), "32 bytes"),
        (vec![0xff; 64], "neither tor's"),
        (b"words".to_vec(), "neither tor's"),
    ];
    for (bytes, cause) in cases {
        let install = Install::empty();
        write_private(&install.path("key"), &bytes);
        for said in assert_refused(&install, "key", &[cause]) {
            for advice in ["make a new", "make one", "genpkey", &blob[11..40], &HEXLOWER.encode(&secret.seed)]
            {
                assert!(!said.contains(advice), "{said}");
            }
        }
    }
}

#[test]
fn the_cure_for_a_bare_seed_keeps_the_address() {
    let secret = Secret::new();
    let seed = HEXLOWER.encode(&secret.seed);
    let prefix = "302e020100300506032b657004220420";
    assert_says(&IdentityKey::from_file_bytes(seed.as_bytes()).unwrap_err().to_string(), &[prefix]);
    assert_all_adopted(&secret, &[format!("{prefix}{seed}").into()]);
}

#[test]
fn no_part_of_a_key_is_taken_for_another_key() {
    let secret = Secret::new();
    for whole in [
        format!("ED25519-V3:{}", BASE64.encode(&secret.expanded)).into_bytes(),
        format!("ED25519-V3:{}", BASE64.encode(&secret.tor_file())).into(),
        BASE64.encode(&secret.tor_file()).into(),
        HEXLOWER.encode(&secret.tor_file()).into(),
        HEXLOWER.encode(&secret.expanded).into(),
        BASE64.encode(secret.arti_file().as_bytes()).into(),
        secret.arti_file().into(),
        secret.pkcs8_of_old_ring(secret.address),
    ] {
        assert_eq!(IdentityKey::from_file_bytes(&whole).unwrap().address(), secret.address);
        for length in 0..whole.len() {
            if let Ok(key) = IdentityKey::from_file_bytes(&whole[..length]) {
                assert_eq!(key.address(), secret.address, "{length} of {}", whole.escape_ascii());
            }
        }
    }
}
