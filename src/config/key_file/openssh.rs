//! OpenSSH's key container (its PROTOCOL.key), in which Arti keeps its keys.
//!
//! The ssh-key crate is not used, since it copies the secret of Arti's algorithm to where it cannot be wiped.

use super::error::KeyFileError;
use super::secret::{Found, Secret, address_of};
use crate::crypto::OnionAddress;

pub(super) const MAGIC: &[u8] = b"openssh-key-v1\0";

/// Takes what follows [`MAGIC`].
pub(super) fn read(bytes: &[u8]) -> Result<Found, KeyFileError> {
    let mut container = Reader(bytes);
    if container.string()? != b"none" {
        return Err(KeyFileError::Encrypted);
    }
    let _kdf = container.string()?;
    let _kdf_options = container.string()?;
    if container.number()? > 1 {
        return Err(KeyFileError::Several);
    }
    let _public_section = container.string()?;

    let mut section = Reader(container.string()?);
    let check = section.number()?;
    if section.number()? != check {
        return Err(KeyFileError::Damaged);
    }
    let algorithm = section.string()?;
    let public = section.string()?;
    let secret = match algorithm {
        b"ed25519-expanded@spec.torproject.org" => Secret::expanded(section.string()?)?,
        ED25519 => Secret::seed(section.string()?.strip_suffix(public).ok_or(KeyFileError::Damaged)?)?,
        b"ssh-rsa" => return Err(KeyFileError::Rsa),
        _ => return Err(KeyFileError::OtherKind),
    };
    Found::with_public_key(secret, public)
}

/// Takes the decoded second word of a public key's line.
pub(super) fn read_public(bytes: &[u8]) -> Option<OnionAddress> {
    let mut key = Reader(bytes);
    key.string().ok().filter(|algorithm| *algorithm == ED25519)?;
    address_of(key.string().ok()?)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn number(&mut self) -> Result<u32, KeyFileError> {
        let (number, rest) = self.0.split_first_chunk().ok_or(KeyFileError::Damaged)?;
        self.0 = rest;
        Ok(u32::from_be_bytes(*number))
    }

    fn string(&mut self) -> Result<&'a [u8], KeyFileError> {
        let length = self.number()? as usize;
        self.0.split_off(..length).ok_or(KeyFileError::Damaged)
    }
}

const ED25519: &[u8] = b"ssh-ed25519";
