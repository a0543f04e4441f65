//! Ties what a backend says to the key of the address that it gives.
//!
//! Every backend has the join secret, so that alone would let one speak for another. The proof is a signature of
//! Noise's handshake hash, and so is good on no other connection.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::JoinError;
use super::messages::{Announcement, Identity};
use crate::crypto::{IdentityKey, JoinProof, OnionAddress};
use crate::encoding;

/// An announcement as it is sent. Only [`Claim::check`] gets at what it says.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Attested {
    #[serde(flatten)]
    announcement: Announcement,
    proof: Option<String>,
}

/// The backend's side of one connection.
pub struct Prover(JoinProof);

impl Prover {
    pub(super) fn new(key: &IdentityKey, handshake_hash: &[u8]) -> Self {
        Self(key.prove(handshake_hash))
    }

    pub fn attest(&self, announcement: Announcement) -> Attested {
        Attested { announcement, proof: Some(encoding::padded(&self.0.0)) }
    }
}

/// Who the other end of one connection says that it is.
pub struct Claim {
    identity: Identity,
    handshake_hash: Vec<u8>,
    /// A backend repeats its proof, which need not be verified again.
    verified: Option<JoinProof>,
}

impl Claim {
    pub(super) fn new(identity: Identity, handshake_hash: &[u8]) -> Self {
        Self { identity, handshake_hash: handshake_hash.to_vec(), verified: None }
    }

    pub fn check(&mut self, said: Attested) -> Result<(Proven, Announcement), JoinError> {
        let text = said.proof.ok_or(JoinError::NoProof)?;
        let proof = JoinProof(encoding::decode_array(text.as_bytes()).ok_or(JoinError::WrongProof)?);
        if self.verified != Some(proof) && !proof.is_by(self.identity.address, &self.handshake_hash) {
            return Err(JoinError::WrongProof);
        }
        self.verified = Some(proof);
        Ok((Proven(self.identity.clone()), said.announcement))
    }
}

/// A backend that has shown that it has the key of its address.
pub struct Proven(Identity);

impl Proven {
    pub fn address(&self) -> OnionAddress {
        self.0.address
    }

    /// It may choose any.
    pub fn name(&self) -> &Arc<str> {
        &self.0.name
    }

    #[cfg(test)]
    pub fn holder_of(key: &IdentityKey, name: &str) -> Self {
        Self(Identity { address: key.address(), name: name.into() })
    }
}
