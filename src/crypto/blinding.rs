//! The public half of key blinding (rend-spec, appendix A.2): what anyone can derive from an address.

use curve25519_dalek::EdwardsPoint;
use curve25519_dalek::scalar::{Scalar, clamp_integer};
use ed25519_dalek::VerifyingKey;

use super::address::OnionAddress;
use super::primitives::sha3;

/// The span for which one blinded key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimePeriod {
    pub number: u64,
    pub minutes: u64,
}

/// A service's public key for one period (`KP_hs_blind_id`). HSDirs file descriptors under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlindedId(pub [u8; 32]);

/// A [`BlindedId`] with its point at hand, to check the certificates that it has signed.
pub struct BlindedVerifier {
    id: BlindedId,
    pub(super) key: VerifyingKey,
}

impl BlindedVerifier {
    fn new(key: VerifyingKey) -> Self {
        Self { id: BlindedId(key.to_bytes()), key }
    }

    pub fn id(&self) -> &BlindedId {
        &self.id
    }
}

impl BlindedId {
    /// `None` if it is no point of the curve.
    pub fn verifier(&self) -> Option<BlindedVerifier> {
        VerifyingKey::from_bytes(&self.0).ok().map(BlindedVerifier::new)
    }
}

/// `N_hs_subcred`: proof of knowing the address, which HSDirs do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subcredential(pub(super) [u8; 32]);

impl OnionAddress {
    pub fn blind(&self, period: TimePeriod) -> BlindedId {
        self.blinded_verifier(period).id
    }

    pub fn blinded_verifier(&self, period: TimePeriod) -> BlindedVerifier {
        // All of this is public, and it is dalek's fastest way to multiply a single point.
        let factor = self.blinding_factor(period);
        BlindedVerifier::new(
            EdwardsPoint::vartime_double_scalar_mul_basepoint(&factor, &self.point(), &Scalar::ZERO).into(),
        )
    }

    pub fn subcredential(&self, blinded: &BlindedId) -> Subcredential {
        let credential = sha3(&[b"credential", self.as_bytes()]);
        Subcredential(sha3(&[b"subcredential", &credential, &blinded.0]))
    }

    pub(super) fn blinding_factor(&self, period: TimePeriod) -> Scalar {
        factor_from_hash(sha3(&[
            b"Derive temporary signing key\0",
            self.as_bytes(),
            BASE_POINT,
            b"key-blind",
            &period.number.to_be_bytes(),
            &period.minutes.to_be_bytes(),
        ]))
    }
}

pub(super) fn factor_from_hash(hash: [u8; 32]) -> Scalar {
    Scalar::from_bytes_mod_order(clamp_integer(hash))
}

const BASE_POINT: &[u8] = b"(15112221349535400772501151409588531511454012693041857206046113283949847762202, \
    46316835694926478169428394003475163141307993866256225615783033603165251855960)";
