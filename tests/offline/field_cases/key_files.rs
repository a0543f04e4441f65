//! Writes one secret in the forms of other tools, and hands a key to every command that reads one.

use curve25519_dalek::Scalar;
use curve25519_dalek::scalar::clamp_integer;
use data_encoding::BASE64;
use hex_literal::hex;
use onionbraid::crypto::{IdentityKey, OnionAddress};
use sha2::{Digest, Sha512};

use super::files::assert_says;
use crate::support::daemon::Install;

pub const ARTI: &str = "ed25519-expanded@spec.torproject.org";
pub const TOR_HEADER: &[u8] = b"== ed25519v1-secret: type0 ==\0\0\0";

pub struct Secret {
    pub seed: [u8; 32],
    pub expanded: [u8; 64],
    pub address: OnionAddress,
}

impl Secret {
    pub fn new() -> Self {
        let seed = rand::random();
        let mut expanded: [u8; 64] = Sha512::digest(seed).into();
        let scalar = expanded.first_chunk_mut().unwrap();
        *scalar = clamp_integer(*scalar);
        Self { seed, expanded, address: IdentityKey::from_seed(&seed).address() }
    }

    pub fn tor_file(&self) -> Vec<u8> {
        [TOR_HEADER, &self.expanded].concat()
    }

    /// What Go and libsodium call a private key.
    pub fn seed_and_public(&self) -> [u8; 64] {
        [self.seed, *self.address.as_bytes()].concat().try_into().unwrap()
    }

    /// Arti stores the scalar reduced, so it is not clamped.
    pub fn arti_file(&self) -> String {
        let scalar = Scalar::from_bytes_mod_order(*self.expanded.first_chunk().unwrap());
        openssh("none", ARTI, self.address.as_bytes(), &[scalar.as_bytes(), &self.expanded[32..]].concat())
    }

    pub fn pkcs8_v1(&self) -> Vec<u8> {
        [&hex!("302e020100300506032b657004220420")[..], &self.seed].concat()
    }

    pub fn pkcs8_v2(&self, public: OnionAddress) -> Vec<u8> {
        [&hex!("3051020101300506032b657004220420")[..], &self.seed, &hex!("812100"), public.as_bytes()]
            .concat()
    }

    pub fn pkcs8_of_old_ring(&self, public: OnionAddress) -> Vec<u8> {
        [&hex!("3053020101300506032b657004220420")[..], &self.seed, &hex!("a123032100"), public.as_bytes()]
            .concat()
    }
}

/// An SSH string.
pub fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Only the cipher's name tells of encryption.
pub fn openssh(cipher: &str, algorithm: &str, public: &[u8], secret: &[u8]) -> String {
    let public = [counted(algorithm.as_bytes()), counted(public)].concat();
    let mut private = [&[7; 8], &public[..], &counted(secret), &counted(b"a comment")].concat();
    let padding = private.len().next_multiple_of(8) - private.len();
    private.extend(1..=padding as u8);
    let options = [counted(cipher.as_bytes()), counted(b"none"), counted(b"")].concat();
    let body = [b"openssh-key-v1\0", &options[..], &[0, 0, 0, 1], &counted(&public), &counted(&private)];
    armor("OPENSSH PRIVATE KEY", &body.concat())
}

pub fn armor(label: &str, bytes: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}-----END {label}-----\n", wrapped(&BASE64.encode(bytes), 70))
}

pub fn wrapped(text: &str, width: usize) -> String {
    text.as_bytes().chunks(width).map(|line| format!("{}\n", line.escape_ascii())).collect()
}

/// The exit codes and words of `check`, `init` and `delegate`.
pub fn run_readers(install: &Install, key: &str) -> [(i32, String); 3] {
    install.write("config.yaml", &format!("services: [{{key: {key}, instances: []}}]"));
    let output = format!("{:x}", rand::random::<u64>());
    [
        install.run(&["check"]),
        install.run(&["init", "--key", key, "--output", &output]),
        install.run(&["delegate", "--key", key, "--days", "1", "--output", &format!("{output}.delegation")]),
    ]
}

#[track_caller]
pub fn assert_adopted(install: &Install, key: &str, address: OnionAddress) {
    for (code, said) in run_readers(install, key) {
        let content = std::fs::read(install.path(key)).unwrap_or_default();
        let is_adopted = code == 0 && said.contains(&address.to_string()) && !said.contains("warning");
        assert!(is_adopted, "{said}\nfor {}", content.escape_ascii());
    }
}

/// Returns what each command and the daemon have said.
#[track_caller]
pub fn assert_refused(install: &Install, key: &str, parts: &[&str]) -> Vec<String> {
    let mut messages = Vec::new();
    for (code, said) in run_readers(install, key) {
        assert_eq!(code, 1, "{said}");
        messages.push(said);
    }
    let mut daemon = install.start(&install.path("no-tor"));
    assert_eq!(daemon.exit_status().code(), Some(1));
    messages.push(daemon.log());
    for said in &messages {
        assert_says(said, parts);
    }
    messages
}
