//! The cipher of a descriptor's two encrypted layers (rend-spec, section 2.5.3).

use ctr::cipher::{KeyIvInit, StreamCipher};
use rand::{CryptoRng, RngExt};
use shake::{ExtendableOutput, Shake256, Update, XofReader};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::{Aes256Ctr, BlindedId, Cookie, Subcredential, sha3};

#[derive(Clone, Copy)]
pub enum Layer<'a> {
    /// The `superencrypted` field, which holds the client lines.
    Middle,
    /// The `encrypted` field, which holds the introduction points. Only a restricted one has a cookie.
    Inner(Option<&'a Cookie>),
}

impl Layer<'_> {
    /// With salt and MAC. The middle layer is padded to hide how many points there are.
    pub fn sealed_size(self, plaintext: usize) -> usize {
        SALT + MAC + if let Self::Middle = self { plaintext.next_multiple_of(PADDING) } else { plaintext }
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
    pub fn seal(&self, layer: Layer<'_>, plaintext: &[u8], rng: &mut impl CryptoRng) -> Vec<u8> {
        let length = layer.sealed_size(plaintext.len()) - SALT - MAC;
        let salt: [u8; SALT] = rng.random();
        let mut message = Vec::with_capacity(SALT + length + MAC);
        message.extend_from_slice(&salt);
        message.extend_from_slice(plaintext);
        message.resize(SALT + length, 0);
        let (mut cipher, mac_key) = self.keys(layer, &salt);
        cipher.apply_keystream(&mut message[SALT..]);
        message.extend(mac(&mac_key, &salt, &message[SALT..]));
        message
    }

    /// Decrypts in place and returns the text up to its padding.
    pub fn open<'m>(&self, layer: Layer<'_>, message: &'m mut [u8]) -> Result<&'m [u8], LayerError> {
        let (salt, rest) = message.split_first_chunk_mut::<SALT>().ok_or(LayerError)?;
        let (body, claimed) = rest.split_last_chunk_mut::<MAC>().ok_or(LayerError)?;
        let (mut cipher, mac_key) = self.keys(layer, salt);
        if body.is_empty() || !bool::from(mac(&mac_key, salt, body).ct_eq(claimed)) {
            return Err(LayerError);
        }
        cipher.apply_keystream(body);
        Ok(&body[..memchr::memchr(0, body).unwrap_or(body.len())])
    }

    fn keys(&self, layer: Layer<'_>, salt: &[u8; SALT]) -> (Aes256Ctr, Zeroizing<[u8; 32]>) {
        let (cookie, label): (&[u8], &[u8]) = match layer {
            Layer::Middle => (&[], b"hsdir-superencrypted-data"),
            Layer::Inner(cookie) => (cookie.map_or(&[], |cookie| &cookie.0[..]), b"hsdir-encrypted-data"),
        };
        let mut kdf = Shake256::default();
        for part in
            [&self.blinded.0, cookie, &self.subcredential.0, &self.revision.to_be_bytes(), salt, label]
        {
            kdf.update(part);
        }
        let mut output = kdf.finalize_xof();
        let (mut key, mut iv, mut mac_key) = (Zeroizing::new([0; 32]), [0; 16], Zeroizing::new([0; 32]));
        for part in [&mut key[..], &mut iv, &mut mac_key[..]] {
            output.read(part);
        }
        (Aes256Ctr::new((&*key).into(), &iv.into()), mac_key)
    }
}

/// The message is too short, damaged, or sealed under another secret.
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
            assert_eq!(SECRET.seal(Layer::Middle, &vec![b'x'; plain], rng).len(), padded + 48);
            assert_eq!(SECRET.seal(Layer::Inner(None), &vec![b'x'; plain], rng).len(), plain + 48);
        }
    }

    #[test]
    fn opens_only_unchanged_and_under_the_same_secret() {
        let sealed = SECRET.seal(Layer::Inner(None), b"text", &mut rand::rngs::StdRng::seed_from_u64(1));
        assert_eq!(SECRET.open(Layer::Inner(None), &mut sealed.clone()), Ok(&b"text"[..]));
        for other in [Layer::Middle, Layer::Inner(Some(&Cookie([0; 16].into())))] {
            assert!(SECRET.open(other, &mut sealed.clone()).is_err());
        }
        assert!(LayerSecret { revision: 4, ..SECRET }.open(Layer::Inner(None), &mut sealed.clone()).is_err());
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert!(SECRET.open(Layer::Inner(None), &mut changed).is_err());
            assert!(SECRET.open(Layer::Inner(None), &mut sealed.clone()[..index]).is_err());
        }
    }
}
