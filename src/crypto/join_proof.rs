//! A backend's proof, on one join connection, that it has the key of its address.

use ed25519_dalek::{Signature, VerifyingKey};

use super::address::OnionAddress;
use super::keys::IdentityKey;

/// Nothing that tor signs begins with this.
const PURPOSE: &[u8] = b"onionbraid join proof";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct JoinProof(pub [u8; 64]);

impl IdentityKey {
    pub fn prove(&self, handshake_hash: &[u8]) -> JoinProof {
        JoinProof(self.pair.sign(&[PURPOSE, handshake_hash].concat()))
    }
}

impl JoinProof {
    pub fn is_by(&self, address: OnionAddress, handshake_hash: &[u8]) -> bool {
        let message = [PURPOSE, handshake_hash].concat();
        VerifyingKey::from(address.point()).verify_strict(&message, &Signature::from_bytes(&self.0)).is_ok()
    }
}
