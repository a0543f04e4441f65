//! Checks, conversions and multiples of public keys. Their time varies, so no secret key may take part.

use crrl::field::GF25519;
use curve25519_dalek::{EdwardsPoint, MontgomeryPoint, Scalar};

pub(super) fn multiply_public(point: &EdwardsPoint, factor: &Scalar) -> EdwardsPoint {
    // This is dalek's fastest way to multiply a single point.
    EdwardsPoint::vartime_double_scalar_mul_basepoint(factor, point, &Scalar::ZERO)
}

/// About half of all 32-byte strings are not. It agrees with decompressing the point, and takes half the time.
pub fn is_ed25519_key(key: &[u8; 32]) -> bool {
    let mut without_sign_bit = *key;
    without_sign_bit[31] &= 0x7f;
    has_point_with(GF25519::decode_reduce(&without_sign_bit))
}

/// Whether x² = (y² − 1) / (d·y² + 1) has a solution, where d = −121665 / 121666 (RFC 8032, section 5.1.3).
fn has_point_with(y: GF25519) -> bool {
    let y_squared = y.square();
    let numerator = (y_squared - GF25519::ONE).mul_small(121_666);
    let denominator = GF25519::from_u32(121_666) - y_squared.mul_small(121_665);
    // A quotient is a square exactly if the product is, and the Legendre symbol is −1 for all other numbers.
    (numerator * denominator).legendre() != -1
}

/// An X25519 key as the Ed25519 key that a certificate holds for it, with a sign bit of 0 (rend-spec, section
/// 2.5.2.2). `None` if it is not on the curve.
pub fn x25519_as_ed25519(key: &[u8; 32]) -> Option<[u8; 32]> {
    Some(MontgomeryPoint(*key).to_edwards(0)?.compress().0)
}

/// If this holds, [`x25519_as_ed25519`] gives `ed25519`. Finding that out costs far less than converting.
pub fn is_ed25519_form_of(ed25519: &[u8; 32], x25519: &[u8; 32]) -> bool {
    // Only numbers below the field's prime are decoded, so a key with the sign bit is refused here.
    let (Some(y), Some(u)) = (GF25519::decode(ed25519), GF25519::decode(x25519)) else { return false };
    // u = (1 + y) / (1 − y), by RFC 7748, section 4.1. Multiplying it out saves an inversion.
    let is_same_point = (u * (GF25519::ONE - y)).encode() == (GF25519::ONE + y).encode();
    is_same_point && has_point_with(y)
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;
    use curve25519_dalek::edwards::CompressedEdwardsY;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_key_is_one_that_dalek_can_decompress() {
        let rng = &mut rand::rngs::StdRng::seed_from_u64(1);
        let mut keys: Vec<[u8; 32]> = (0..10_000).map(|_| rng.random()).collect();
        // Around 0 and around the field's prime, with and without the sign bit.
        for (fill, highest_byte) in [(0, 0), (0, 0x80), (0xff, 0x7f), (0xff, 0xff)] {
            for lowest_byte in 0..=0xff {
                let mut key = [fill; 32];
                (key[0], key[31]) = (lowest_byte, highest_byte);
                keys.push(key);
            }
        }
        for key in keys {
            assert_eq!(is_ed25519_key(&key), CompressedEdwardsY(key).decompress().is_some(), "{key:02x?}");
        }
    }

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

    #[test]
    fn a_matching_pair_off_the_curve_does_not_pass() {
        // y = 2 gives u = 3 / −1.
        let ed25519 = GF25519::from_i32(2).encode();
        let x25519 = GF25519::from_i32(-3).encode();
        assert_eq!(x25519_as_ed25519(&x25519), None);
        assert!(!is_ed25519_form_of(&ed25519, &x25519));
    }
}
