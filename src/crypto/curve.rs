//! Checks and conversions of the public keys that others give us.

use curve25519_dalek::MontgomeryPoint;
use curve25519_dalek::traits::IsIdentity;
use ed25519_dalek::VerifyingKey;

/// `None` if it is off the curve, or of small order. Anyone can sign for a key of small order, and older clients exit
/// on one that is all zero.
pub(super) fn sound_ed25519(key: &[u8; 32]) -> Option<VerifyingKey> {
    VerifyingKey::from_bytes(key).ok().filter(|key| !key.is_weak())
}

pub fn is_sound_ed25519(key: &[u8; 32]) -> bool {
    sound_ed25519(key).is_some()
}

/// With a key of small order, the shared secret is zero whatever the other key is.
pub fn is_sound_x25519(key: &[u8; 32]) -> bool {
    let cofactor = [true, false, false, false];
    !MontgomeryPoint(*key).mul_bits_be(cofactor.into_iter()).is_identity()
}

/// An X25519 key as the Ed25519 key that a certificate holds for it, with a sign bit of 0 (rend-spec, section
/// 2.5.2.2). `None` if it is off the curve, or of small order.
pub fn x25519_as_ed25519(key: &[u8; 32]) -> Option<[u8; 32]> {
    let point = MontgomeryPoint(*key).to_edwards(0).filter(|point| !point.is_small_order())?;
    Some(point.compress().0)
}
