//! The files in which tor, onionbalance, Arti and other tools keep an identity key.

mod error;
mod forms;
mod openssh;
mod pkcs;
mod secret;
mod text;

use curve25519_dalek::scalar::clamp_integer;
use rand::CryptoRng;
use zeroize::Zeroizing;

pub use self::error::KeyFileError;
use self::forms::TOR_HEADER;
use self::secret::{Secret, address_of};
use crate::crypto::{Delegation, DelegationError, FrontendKey, IdentityKey, OnionAddress};
use crate::encoding;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrontendKeyError {
    #[error(transparent)]
    Identity(#[from] KeyFileError),
    #[error(transparent)]
    Delegation(#[from] DelegationError),
}

impl FrontendKey {
    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, FrontendKeyError> {
        if Delegation::is_in(bytes) {
            return Ok(Self::Delegation(Delegation::from_file_bytes(bytes)?));
        }
        Ok(IdentityKey::from_file_bytes(bytes)?.into())
    }
}

impl IdentityKey {
    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, KeyFileError> {
        forms::find(bytes)?.key()
    }
}

/// A new identity key, as the text of a PKCS#8 PEM file.
pub fn generate_pem(rng: &mut impl CryptoRng) -> Zeroizing<String> {
    let mut seed = Zeroizing::new([0; 32]);
    rng.fill_bytes(&mut *seed);
    pkcs::pem(&seed)
}

/// A new identity key, as the bytes of tor's `hs_ed25519_secret_key`.
pub fn generate_tors_file(rng: &mut impl CryptoRng) -> Zeroizing<Vec<u8>> {
    let mut scalar = Zeroizing::new([0; 32]);
    let mut nonce_prefix = Zeroizing::new([0; 32]);
    rng.fill_bytes(&mut *scalar);
    rng.fill_bytes(&mut *nonce_prefix);
    *scalar = clamp_integer(*scalar);
    Zeroizing::new([TOR_HEADER, &*scalar, &*nonce_prefix].concat())
}

/// Whether tor itself can read the file. It takes no other form, and not even a line end after its own.
pub fn is_tors_file(file: &[u8]) -> bool {
    file.strip_prefix(TOR_HEADER).is_some_and(|key| key.len() == 64)
}

/// The same key in one of the two forms that onionbalance reads: PEM for a seed, and otherwise tor's.
pub fn in_usual_form(file: &[u8]) -> Result<Zeroizing<Vec<u8>>, KeyFileError> {
    Ok(Zeroizing::new(match forms::find(file)?.secret {
        Secret::Seed(seed) => pkcs::pem(&seed).as_bytes().to_vec(),
        Secret::Expanded(key) => [TOR_HEADER, &*key].concat(),
    }))
}

/// tor's file with a random second half, which leaves its address as it is. `None` for any other form.
pub fn with_new_nonce_prefix(file: &[u8], rng: &mut impl CryptoRng) -> Option<Zeroizing<Vec<u8>>> {
    let mut file = Zeroizing::new(is_tors_file(file).then(|| file.to_vec())?);
    rng.fill_bytes(file.last_chunk_mut::<32>()?);
    Some(file)
}

/// Reads tor's `hs_ed25519_public_key`, or the line in which OpenSSH and Arti keep a public key.
pub fn address_of_public_key(file: &[u8]) -> Option<OnionAddress> {
    match file.strip_prefix(b"== ed25519v1-public: type0 ==\0\0\0") {
        Some(key) => address_of(key.get(..32)?),
        None => openssh::read_public(&encoding::decode(encoding::words(file.trim_ascii()).nth(1)?)?),
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn pem() -> String {
        generate_pem(&mut rand::rngs::StdRng::seed_from_u64(1)).to_string()
    }

    #[test]
    fn pem_survives_editors() {
        let address = IdentityKey::from_file_bytes(pem().as_bytes()).unwrap().address();
        for text in
            [pem().replace('\n', "\r\n"), format!("\u{feff}note\n{}\n\n", pem()), pem().replace('\n', "\n  ")]
        {
            assert_eq!(IdentityKey::from_file_bytes(text.as_bytes()).unwrap().address(), address);
        }
    }

    #[test]
    fn no_truncated_key_is_taken() {
        for whole in [pem().trim_end().as_bytes(), &[TOR_HEADER, &[7; 64]].concat()] {
            assert!(IdentityKey::from_file_bytes(whole).is_ok());
            for length in 0..whole.len() {
                assert!(IdentityKey::from_file_bytes(&whole[..length]).is_err(), "{length}");
            }
        }
    }
}
