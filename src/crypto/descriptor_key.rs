//! The descriptor signing key, which makes nearly all of the daemon's signatures.

use ed25519_dalek::{Signature, Signer, SigningKey, Verifier, VerifyingKey};
use rand::CryptoRng;
use zeroize::Zeroizing;

/// The short-lived key that signs a descriptor and the certificates inside it (`KS_hs_desc_sign`). It is wiped on drop.
pub struct DescriptorKey(SigningKey);

impl DescriptorKey {
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        let mut seed = Zeroizing::new([0; 32]);
        rng.fill_bytes(&mut *seed);
        Self::from_seed(&seed)
    }

    pub(super) fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    pub(super) fn public(&self) -> [u8; 32] {
        self.0.verifying_key().to_bytes()
    }

    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

/// The public half of a descriptor signing key, as vouched for by a blinded key. It is not of small order.
pub struct DescriptorVerifier(pub(super) VerifyingKey);

impl DescriptorVerifier {
    pub fn has_signed(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        self.0.verify(message, &Signature::from_bytes(signature)).is_ok()
    }
}
