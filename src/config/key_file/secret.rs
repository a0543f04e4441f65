//! An identity key as a file stores it.

use curve25519_dalek::scalar::clamp_integer;
use zeroize::Zeroizing;

use super::error::KeyFileError;
use crate::crypto::{IdentityKey, OnionAddress};

pub(super) enum Secret {
    Seed(Zeroizing<[u8; 32]>),
    /// The scalar and the nonce prefix. The seed does not follow from them.
    Expanded(Zeroizing<[u8; 64]>),
}

/// A secret, and the address that its file gives for it.
pub(super) struct Found {
    pub secret: Secret,
    pub stated: Option<OnionAddress>,
}

impl From<Secret> for Found {
    fn from(secret: Secret) -> Self {
        Self { secret, stated: None }
    }
}

impl Found {
    pub fn with_public_key(secret: Secret, public: &[u8]) -> Result<Self, KeyFileError> {
        Ok(Self { secret, stated: Some(address_of(public).ok_or(KeyFileError::Damaged)?) })
    }

    pub fn key(&self) -> Result<IdentityKey, KeyFileError> {
        let key = match &self.secret {
            Secret::Seed(seed) => IdentityKey::from_seed(seed),
            Secret::Expanded(bytes) => IdentityKey::from_expanded(bytes)?,
        };
        let actual = key.address();
        match self.stated.filter(|stated| *stated != actual) {
            Some(stated) if key.has_as_second_half(stated) => Err(KeyFileError::MisplacedSeed { actual }),
            Some(stated) => Err(KeyFileError::Inconsistent { actual, stated }),
            None => Ok(key),
        }
    }
}

impl Secret {
    pub fn seed(bytes: &[u8]) -> Result<Self, KeyFileError> {
        Ok(Self::Seed(Zeroizing::new(bytes.try_into().map_err(|_| KeyFileError::Damaged)?)))
    }

    pub fn expanded(bytes: &[u8]) -> Result<Self, KeyFileError> {
        Ok(Self::Expanded(Zeroizing::new(bytes.try_into().map_err(|_| KeyFileError::Damaged)?)))
    }

    /// 64 bytes with no label, if they show which of the two layouts they have.
    pub fn from_bare(bytes: &[u8; 64]) -> Option<Self> {
        let first = Zeroizing::new(*bytes.first_chunk()?);
        // Go and libsodium keep a key as its seed and then its public key.
        if bytes.ends_with(IdentityKey::from_seed(&first).address().as_bytes()) {
            return Some(Self::Seed(first));
        }
        (clamp_integer(*first) == *first).then(|| Self::Expanded(Zeroizing::new(*bytes)))
    }
}

pub(super) fn address_of(public: &[u8]) -> Option<OnionAddress> {
    OnionAddress::from_public_key(public.try_into().ok()?)
}
