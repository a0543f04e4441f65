//! Identity keys as files.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use onionbraid::config::key_file::generate_pem;
use onionbraid::crypto::{IdentityKey, OnionAddress};

#[derive(Clone, Copy, Debug)]
pub enum KeyFormat {
    Pem,
    Tor,
}

#[derive(Clone)]
pub struct KeyFile {
    pub bytes: Vec<u8>,
    pub address: OnionAddress,
}

impl KeyFile {
    pub fn new(format: KeyFormat) -> Self {
        let bytes = match format {
            KeyFormat::Pem => generate_pem(&mut rand::rng()).as_bytes().to_vec(),
            KeyFormat::Tor => {
                let scalar = curve25519_dalek::scalar::clamp_integer(rand::random());
                [*b"== ed25519v1-secret: type0 ==\0\0\0", scalar, rand::random()].concat()
            }
        };
        Self { address: IdentityKey::from_file_bytes(&bytes).unwrap().address(), bytes }
    }

    pub fn write(&self, path: &Path) {
        write_private(path, &self.bytes);
    }
}

pub fn write_private(path: &Path, bytes: &[u8]) {
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path).unwrap();
    file.write_all(bytes).unwrap();
}
