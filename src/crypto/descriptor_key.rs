//! The descriptor signing key, which makes nearly all of the daemon's signatures.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use ed25519_dalek::VerifyingKey;
use rand::CryptoRng;
use zeroize::Zeroizing;

use super::signatures::SignatureChecker;

/// The short-lived key that signs a descriptor and the certificates inside it (`KS_hs_desc_sign`).
///
/// AWS-LC signs in half of dalek's time, and wipes the key on drop. It takes a key only as a seed, which a blinded
/// key and the key in tor's file do not have, so those are left to dalek.
pub struct DescriptorKey(Ed25519KeyPair);

impl DescriptorKey {
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        let mut seed = Zeroizing::new([0; 32]);
        rng.fill_bytes(&mut *seed);
        Self::from_seed(&seed)
    }

    pub(super) fn from_seed(seed: &[u8; 32]) -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed"))
    }

    pub(super) fn public(&self) -> [u8; 32] {
        self.0.public_key().as_ref().try_into().expect("an Ed25519 public key has 32 bytes")
    }

    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).as_ref().try_into().expect("an Ed25519 signature has 64 bytes")
    }
}

/// The public half of a descriptor signing key, as vouched for by a blinded key.
pub struct DescriptorVerifier(pub(super) VerifyingKey);

impl DescriptorVerifier {
    /// `message` comes in parts, which are joined. A batched `checker` gives its real verdict only at the end.
    pub fn has_signed(
        &self,
        message: &[&[u8]],
        signature: &[u8; 64],
        checker: &mut SignatureChecker,
    ) -> bool {
        checker.accepts(&self.0, message, signature)
    }
}
