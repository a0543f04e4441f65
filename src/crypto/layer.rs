//! The cipher of a descriptor's two encrypted layers (rend-spec, section 2.5.3).

use ctr::cipher::{KeyIvInit, StreamCipher};
use rand::{CryptoRng, RngExt};
use shake::{ExtendableOutput, Shake256, Update, XofReader};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::blinding::{BlindedId, Subcredential};
use super::client::Cookie;
use super::primitives::{Aes256Ctr, sha3};

#[derive(Clone, Copy)]
pub enum Layer<'a> {
    /// The `superencrypted` field, which holds the client lines.
    Middle,
    /// The `encrypted` field, which holds the introduction points. Only a restricted one has a cookie.
    Inner(Option<&'a Cookie>),
}

impl Layer<'_> {
    /// With salt and MAC. The middle layer is padded to hide how many points there are.
    pub fn encrypted_size(self, plaintext: usize) -> usize {
        let padded = match self {
            Self::Middle => plaintext.next_multiple_of(PADDING),
            Self::Inner(_) => plaintext,
        };
        SALT + padded + MAC
    }
}

/// What the layer keys of one revision of one descriptor derive from.
#[derive(Clone, Copy)]
pub struct LayerSecret<'a> {
    pub blinded: &'a BlindedId,
    pub subcredential: &'a Subcredential,
    pub revision: u64,
}

impl LayerSecret<'_> {
    /// Returns salt, ciphertext and MAC.
    pub fn encrypt(&self, layer: Layer<'_>, plaintext: &[u8], rng: &mut impl CryptoRng) -> Vec<u8> {
        let length = layer.encrypted_size(plaintext.len()) - SALT - MAC;
        let salt: [u8; SALT] = rng.random();
        let mut message = Vec::with_capacity(SALT + length + MAC);
        message.extend_from_slice(&salt);
        message.extend_from_slice(plaintext);
        message.resize(SALT + length, 0);
        let (mut cipher, mac_key) = self.cipher_and_mac_key(layer, &salt);
        cipher.apply_keystream(&mut message[SALT..]);
        message.extend(mac(&mac_key, &salt, &message[SALT..]));
        message
    }

    /// Decrypts in place and returns the text up to its padding.
    pub fn decrypt<'m>(&self, layer: Layer<'_>, message: &'m mut [u8]) -> Result<&'m [u8], LayerError> {
        let (salt, rest) = message.split_first_chunk_mut::<SALT>().ok_or(LayerError)?;
        let (body, claimed) = rest.split_last_chunk_mut::<MAC>().ok_or(LayerError)?;
        let (mut cipher, mac_key) = self.cipher_and_mac_key(layer, salt);
        if body.is_empty() || !bool::from(mac(&mac_key, salt, body).ct_eq(claimed)) {
            return Err(LayerError);
        }
        cipher.apply_keystream(body);
        Ok(&body[..memchr::memchr(0, body).unwrap_or(body.len())])
    }

    fn cipher_and_mac_key(&self, layer: Layer<'_>, salt: &[u8; SALT]) -> (Aes256Ctr, Zeroizing<[u8; 32]>) {
        let cookie: &[u8] = match layer {
            Layer::Inner(Some(cookie)) => &cookie.0[..],
            Layer::Inner(None) | Layer::Middle => &[],
        };
        let label: &[u8] = match layer {
            Layer::Middle => b"hsdir-superencrypted-data",
            Layer::Inner(_) => b"hsdir-encrypted-data",
        };
        let mut kdf = Shake256::default();
        for part in
            [&self.blinded.0, cookie, &self.subcredential.0, &self.revision.to_be_bytes(), salt, label]
        {
            kdf.update(part);
        }
        let mut output = kdf.finalize_xof();
        let mut key = Zeroizing::new([0; 32]);
        let mut iv = [0; 16];
        let mut mac_key = Zeroizing::new([0; 32]);
        output.read(&mut *key);
        output.read(&mut iv);
        output.read(&mut *mac_key);
        (Aes256Ctr::new((&*key).into(), &iv.into()), mac_key)
    }
}

/// The message is too short, damaged, or encrypted under another secret.
#[derive(Debug, PartialEq, Eq)]
pub struct LayerError;

fn mac(key: &[u8; 32], salt: &[u8; SALT], ciphertext: &[u8]) -> [u8; MAC] {
    sha3(&[&32_u64.to_be_bytes(), key, &16_u64.to_be_bytes(), salt, ciphertext])
}

const SALT: usize = 16;
const MAC: usize = 32;
const PADDING: usize = 10_000;

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    const SECRET: LayerSecret =
        LayerSecret { blinded: &BlindedId([1; 32]), subcredential: &Subcredential([2; 32]), revision: 3 };

    #[test]
    fn only_the_middle_layer_is_padded() {
        let rng = &mut rand::rngs::StdRng::seed_from_u64(1);
        for (plain, padded) in [(1, 10_000), (10_000, 10_000), (10_001, 20_000)] {
            assert_eq!(SECRET.encrypt(Layer::Middle, &vec![b'x'; plain], rng).len(), padded + 48);
            assert_eq!(SECRET.encrypt(Layer::Inner(None), &vec![b'x'; plain], rng).len(), plain + 48);
        }
    }

    #[test]
    fn decrypts_only_unchanged_and_under_the_same_secret() {
        let encrypted =
            SECRET.encrypt(Layer::Inner(None), b"text", &mut rand::rngs::StdRng::seed_from_u64(1));
        assert_eq!(SECRET.decrypt(Layer::Inner(None), &mut encrypted.clone()), Ok(&b"text"[..]));
        for other in [Layer::Middle, Layer::Inner(Some(&Cookie([0; 16].into())))] {
            assert!(SECRET.decrypt(other, &mut encrypted.clone()).is_err());
        }
        assert!(
            LayerSecret { revision: 4, ..SECRET }
                .decrypt(Layer::Inner(None), &mut encrypted.clone())
                .is_err()
        );
        for index in 0..encrypted.len() {
            let mut changed = encrypted.clone();
            changed[index] ^= 1;
            assert!(SECRET.decrypt(Layer::Inner(None), &mut changed).is_err());
            assert!(SECRET.decrypt(Layer::Inner(None), &mut encrypted.clone()[..index]).is_err());
        }
    }
}
