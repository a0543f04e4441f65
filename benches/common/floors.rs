//! The cryptography and base64 that an operation cannot avoid, straight from the crates and on buffers of the real
//! sizes, with no parsing.

use std::hint::black_box;

use aws_lc_rs::agreement::{PrivateKey, X25519};
use aws_lc_rs::signature::Ed25519KeyPair;
use base64::Engine;
use base64::engine::general_purpose::PAD;
use crrl::field::GF25519;
use ctr::cipher::{KeyIvInit, StreamCipher};
use curve25519_dalek::constants::{ED25519_BASEPOINT_COMPRESSED, ED25519_BASEPOINT_POINT};
use curve25519_dalek::edwards::VartimeEdwardsPrecomputation;
use curve25519_dalek::traits::VartimePrecomputedMultiscalarMul;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::VerifyingKey;
use ed25519_dalek::hazmat::{ExpandedSecretKey, raw_sign};
use onionbraid::crypto::sha3_of_each;
use sha2::Sha512;
use sha3::{Digest, Sha3_256};
use shake::{ExtendableOutput, Shake256};

pub struct Floor {
    secret: ExpandedSecretKey,
    public: VerifyingKey,
    signing_key: Ed25519KeyPair,
    multiples_of_base: VartimeEdwardsPrecomputation,
    base64: base64::engine::Simd,
    bytes: Vec<u8>,
    text: Vec<u8>,
    points: usize,
    /// The plaintexts of the inner and the middle layer.
    layers: [usize; 2],
}

impl Floor {
    pub fn new(points: usize, descriptor_size: usize) -> Self {
        let secret = ExpandedSecretKey::from(&[1; 32]);
        let text = vec![b'A'; descriptor_size];
        let public = VerifyingKey::from(&secret);
        Self {
            layers: [POINT * points, descriptor_size / 13_500 * 10_000],
            bytes: vec![0; descriptor_size],
            base64: base64::engine::Simd::standard(PAD),
            signing_key: Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap(),
            multiples_of_base: VartimeEdwardsPrecomputation::new([ED25519_BASEPOINT_POINT]),
            secret,
            public,
            text,
            points,
        }
    }

    pub fn verify(&mut self) {
        for length in self.encoded() {
            self.base64.decode_slice(black_box(&self.text[..length / 3 * 4]), &mut self.bytes).unwrap();
        }
        // The blinded key signs one certificate. The signing key signs the descriptor and two for each point.
        // Only the signing key has to be decompressed, since the reader has computed the other.
        let keys = [self.public, VerifyingKey::from_bytes(black_box(self.public.as_bytes())).unwrap()];
        let certificates = std::iter::repeat_n(CERT_BODY, 1 + 2 * self.points);
        self.verify_batch(keys, certificates.chain([self.text.len()]));
        // Each point's auth key has to be on the curve, and so has the certified form of its encryption key.
        let some_number = GF25519::decode_reduce(self.public.as_bytes());
        for _ in 0..2 * self.points {
            black_box(black_box(some_number).legendre());
        }
        self.cipher();
    }

    /// Each signature takes a hash, a point to decompress, and a weight by which two scalars are multiplied. The first
    /// weight is 1, and the others have 128 bits. Each key and the base point take a whole scalar.
    fn verify_batch(&self, keys: [VerifyingKey; 2], message_lengths: impl Iterator<Item = usize>) {
        let mut base_factor = Scalar::ZERO;
        let mut scalars = vec![self.secret.scalar; 2];
        let mut points = vec![keys[0].to_edwards(), keys[1].to_edwards()];
        for (index, length) in message_lengths.enumerate() {
            let hash =
                Sha512::new_with_prefix([0; 64]).chain_update(black_box(&self.text[..length])).finalize();
            let weight = if index == 0 { 1 } else { u128::from_le_bytes(*hash.first_chunk().unwrap()) };
            let weight = Scalar::from(weight);
            scalars[1] += weight * Scalar::from_bytes_mod_order_wide(&hash.into());
            base_factor -= weight * self.secret.scalar;
            scalars.push(weight);
            points.push(black_box(ED25519_BASEPOINT_COMPRESSED).decompress().unwrap());
        }
        black_box(self.multiples_of_base.vartime_mixed_multiscalar_mul([base_factor], scalars, points));
    }

    /// With the blinded key, the signing key, its certificate and the ephemeral key.
    pub fn build(&mut self) {
        black_box(EdwardsPoint::mul_base(black_box(&self.secret.scalar)).compress());
        black_box(Ed25519KeyPair::from_seed_unchecked(black_box(&[1; 32])).unwrap());
        black_box(raw_sign::<Sha512>(&self.secret, black_box(&self.text[..CERT_BODY]), &self.public));
        let ephemeral = PrivateKey::from_private_key(&X25519, black_box(&[1; 32])).unwrap();
        black_box(ephemeral.compute_public_key().unwrap());
        self.rebuild(2 * self.points);
    }

    pub fn rebuild(&mut self, certificates: usize) {
        for length in std::iter::repeat_n(CERT_BODY, certificates).chain([self.text.len()]) {
            black_box(self.signing_key.sign(black_box(&self.text[..length])));
        }
        self.cipher();
        for length in self.encoded() {
            black_box(self.base64.encode_slice(black_box(&self.bytes[..length]), &mut self.text).unwrap());
        }
    }

    fn cipher(&mut self) {
        for length in self.layers {
            let mut keys = [0; 48];
            Shake256::digest_xof(black_box(&self.text[..110]), &mut keys);
            let mut cipher = ctr::Ctr128BE::<aes::Aes256>::new_from_slices(&keys[..32], &keys[32..]).unwrap();
            cipher.apply_keystream(&mut self.bytes[..length]);
            black_box(Sha3_256::digest(&self.bytes[..length]));
        }
    }

    /// The lengths of what goes through base64: both layers, and the certificates.
    fn encoded(&self) -> [usize; 3] {
        [self.layers[0], self.layers[1], 140 * (1 + 2 * self.points)]
    }
}

/// For a new consensus: the place of each new HSDir on both rings. No crate hashes them side by side, so this floor
/// alone is made of our own code.
pub fn consensus(new_hsdirs: usize) {
    black_box(sha3_of_each(black_box(&vec![[1; 88]; 2 * new_hsdirs])));
}

const CERT_BODY: usize = 76;
const POINT: usize = 742;
