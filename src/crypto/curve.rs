//! Checks and conversions of the public keys that an introduction point carries.

use curve25519_dalek::MontgomeryPoint;
use curve25519_dalek::edwards::CompressedEdwardsY;
use curve25519_dalek::traits::IsIdentity;

/// About half of all 32-byte strings are not.
pub fn is_ed25519_key(key: &[u8; 32]) -> bool {
    CompressedEdwardsY(*key).decompress().is_some()
}

/// An X25519 key as the Ed25519 key that a certificate holds for it, with a sign bit of 0 (rend-spec, section
/// 2.5.2.2). `None` if it is not on the curve.
pub fn x25519_as_ed25519(key: &[u8; 32]) -> Option<[u8; 32]> {
    Some(MontgomeryPoint(*key).to_edwards(0)?.compress().0)
}

/// If this holds, [`x25519_as_ed25519`] gives `ed25519`. Finding that out costs a third less than converting.
pub fn is_ed25519_form_of(ed25519: &[u8; 32], x25519: &[u8; 32]) -> bool {
    // A point and its negative have the same X25519 form, and certificates hold the one without the sign bit.
    let has_sign_bit = ed25519[31] & 0x80 != 0;
    // The identity has no X25519 form, though dalek gives it u = 0, which is the point of order 2.
    let point = CompressedEdwardsY(*ed25519).decompress_rfc8032().filter(|point| !point.is_identity());
    !has_sign_bit && point.is_some_and(|point| point.to_montgomery().as_bytes() == x25519)
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::EdwardsPoint;
    use curve25519_dalek::constants::EIGHT_TORSION;

    use super::*;

    #[test]
    fn only_the_converted_key_passes_for_the_ed25519_form() {
        let usual = (1..20).map(|byte| EdwardsPoint::mul_base_clamped([byte; 32]));
        let points: Vec<_> = usual.chain(EIGHT_TORSION).collect();
        let mut forms: Vec<_> =
            points.iter().flat_map(|point| [point, &-point].map(|it| it.compress().0)).collect();
        // The field's prime, which is a second way to write a y of 0.
        let mut prime = [0xff; 32];
        prime[0] = 0xed;
        prime[31] = 0x7f;
        forms.push(prime);
        for key in points.iter().map(|point| point.to_montgomery().0) {
            for form in &forms {
                assert_eq!(is_ed25519_form_of(form, &key), x25519_as_ed25519(&key) == Some(*form));
            }
        }
    }
}
