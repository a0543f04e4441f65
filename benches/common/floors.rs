//! The cryptography and base64 that an operation cannot avoid, straight from the crates and on buffers of the real
//! sizes, with no parsing.

use std::hint::black_box;

use base64::Engine;
use base64::engine::general_purpose::PAD;
use ctr::cipher::{KeyIvInit, StreamCipher};
use curve25519_dalek::constants::X25519_BASEPOINT;
use curve25519_dalek::{EdwardsPoint, MontgomeryPoint};
use ed25519_dalek::hazmat::{ExpandedSecretKey, raw_sign};
use ed25519_dalek::{Signature, Verifier, VerifyingKey, verify_batch};
use sha2::Sha512;
use sha3::{Digest, Sha3_256};
use shake::{ExtendableOutput, Shake256};

pub struct Floor {
    secret: ExpandedSecretKey,
    public: VerifyingKey,
    base64: base64::engine::Simd,
    bytes: Vec<u8>,
    text: Vec<u8>,
    points: usize,
    /// The plaintexts of the inner and the middle layer.
    layers: [usize; 2],
    certificate_signature: Signature,
    descriptor_signature: Signature,
}

impl Floor {
    pub fn new(points: usize, descriptor_size: usize) -> Self {
        let secret = ExpandedSecretKey::from(&[1; 32]);
        let text = vec![b'A'; descriptor_size];
        let public = VerifyingKey::from(&secret);
        Self {
            certificate_signature: raw_sign::<Sha512>(&secret, &text[..CERT_BODY], &public),
            descriptor_signature: raw_sign::<Sha512>(&secret, &text, &public),
            layers: [POINT * points, descriptor_size / 13_500 * 10_000],
            bytes: vec![0; descriptor_size],
            base64: base64::engine::Simd::standard(PAD),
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
        let key = VerifyingKey::from_bytes(black_box(self.public.as_bytes())).unwrap();
        key.verify(&self.text, &self.descriptor_signature).unwrap();
        // The signing key's certificate is from the blinded key. Those of the points go in one batch.
        let certificate = black_box(&self.text[..CERT_BODY]);
        let blinded = VerifyingKey::from_bytes(black_box(self.public.as_bytes())).unwrap();
        blinded.verify(certificate, &self.certificate_signature).unwrap();
        let count = 2 * self.points;
        verify_batch(&vec![certificate; count], &vec![self.certificate_signature; count], &vec![key; count])
            .unwrap();
        // Each point's auth key has to be on the curve, and its encryption key is converted.
        for _ in 0..self.points {
            black_box(VerifyingKey::from_bytes(black_box(self.public.as_bytes())).unwrap());
            black_box(black_box(X25519_BASEPOINT).to_edwards(0).unwrap().compress());
        }
        self.cipher();
    }

    /// With the blinded key, the signing key, its certificate and the ephemeral key.
    pub fn build(&mut self) {
        for _ in 0..2 {
            black_box(EdwardsPoint::mul_base(black_box(&self.secret.scalar)).compress());
        }
        black_box(MontgomeryPoint::mul_base_clamped(black_box([1; 32])));
        self.rebuild(1 + 2 * self.points);
    }

    pub fn rebuild(&mut self, certificates: usize) {
        for length in std::iter::repeat_n(CERT_BODY, certificates).chain([self.text.len()]) {
            black_box(raw_sign::<Sha512>(&self.secret, black_box(&self.text[..length]), &self.public));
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

/// For a new consensus: the digest of each new microdescriptor, and its place on both rings.
pub fn consensus(microdescs: &[String]) {
    for text in microdescs {
        black_box(sha2::Sha256::digest(black_box(text)));
        for _ in 0..2 {
            black_box(Sha3_256::digest(black_box(&text[..88])));
        }
    }
}

const CERT_BODY: usize = 76;
const POINT: usize = 742;
