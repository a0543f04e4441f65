//! Checks and conversions of the public keys that an introduction point carries.

use curve25519_dalek::MontgomeryPoint;
use curve25519_dalek::edwards::CompressedEdwardsY;

/// About half of all 32-byte strings are not.
pub fn is_ed25519_key(key: &[u8; 32]) -> bool {
    CompressedEdwardsY(*key).decompress().is_some()
}

/// An X25519 key as the Ed25519 key that a certificate holds for it, with a sign bit of 0 (rend-spec, section
/// 2.5.2.2). `None` if it is not on the curve.
pub fn x25519_as_ed25519(key: &[u8; 32]) -> Option<[u8; 32]> {
    Some(MontgomeryPoint(*key).to_edwards(0)?.compress().0)
}
