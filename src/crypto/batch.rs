//! Verifies many Ed25519 signatures of one key at once.
//!
//! A signature `(R, s)` is good if `R + k·A − s·B` is the identity, where `A` is the key, `B` the base point and `k`
//! the hash of `R`, `A` and the message. A batch tests one sum of these, each with a weight that a forger cannot
//! choose. With a single key, all the terms in `A` merge into one, which makes this a third faster than dalek's
//! `verify_batch`.

use curve25519_dalek::constants::ED25519_BASEPOINT_POINT;
use curve25519_dalek::edwards::CompressedEdwardsY;
use curve25519_dalek::traits::{IsIdentity, VartimeMultiscalarMul};
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::{Signature, VerifyingKey};
use shake::{ExtendableOutput, Shake256, Update, XofReader};

use super::primitives::hash_to_scalar;

/// Whether each of `signed` is a message followed by `key`'s signature of it.
///
/// This may pass a signature that would fail alone, if its `R` has a small-order part or is not in canonical form.
/// Only the key's holder can make one.
pub(super) fn are_all_signed_by(key: &VerifyingKey, signed: &[&[u8]]) -> bool {
    let equations: Option<Vec<_>> = signed.iter().map(|bytes| Equation::of(key, bytes)).collect();
    let Some(equations) = equations else { return false };
    let weights = weights(&equations);

    let mut key_factor = Scalar::ZERO;
    let mut base_factor = Scalar::ZERO;
    for (equation, weight) in equations.iter().zip(&weights) {
        key_factor += weight * equation.k;
        base_factor -= weight * equation.s;
    }
    let factors = weights.into_iter().chain([key_factor, base_factor]);
    let points =
        equations.iter().map(|equation| equation.r).chain([key.to_edwards(), ED25519_BASEPOINT_POINT]);
    EdwardsPoint::vartime_multiscalar_mul(factors, points).is_identity()
}

/// What one signature claims, in the letters of RFC 8032, section 5.1.7.
struct Equation {
    r: EdwardsPoint,
    s: Scalar,
    k: Scalar,
}

impl Equation {
    /// `None` if `bytes` does not end in a point and a reduced scalar.
    fn of(key: &VerifyingKey, bytes: &[u8]) -> Option<Self> {
        let (message, signature) = bytes.split_last_chunk()?;
        let signature = Signature::from_bytes(signature);
        Some(Self {
            r: CompressedEdwardsY(*signature.r_bytes()).decompress()?,
            s: Scalar::from_canonical_bytes(*signature.s_bytes()).into_option()?,
            k: hash_to_scalar(&[signature.r_bytes(), key.as_bytes(), message]),
        })
    }
}

/// 128 bits for each equation. They follow from every `s` and `k`, and so from every byte that is being verified.
fn weights(equations: &[Equation]) -> Vec<Scalar> {
    let mut hash = Shake256::default().chain(b"onionbraid batch weights");
    for Equation { s, k, .. } in equations {
        hash.update(s.as_bytes());
        hash.update(k.as_bytes());
    }
    let mut output = hash.finalize_xof();
    let next_weight = || {
        let mut bytes = [0; 16];
        output.read(&mut bytes);
        Scalar::from(u128::from_le_bytes(bytes))
    };
    std::iter::repeat_with(next_weight).take(equations.len()).collect()
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::{Signer, SigningKey};

    use super::*;

    fn signed_by_dalek(seed: u8, count: u8) -> (VerifyingKey, Vec<Vec<u8>>) {
        let key = SigningKey::from_bytes(&[seed; 32]);
        let sign = |number| {
            let message = vec![number; usize::from(number)];
            [&message[..], &key.sign(&message).to_bytes()].concat()
        };
        (key.verifying_key(), (0..count).map(sign).collect())
    }

    fn passes(key: &VerifyingKey, signed: &[Vec<u8>]) -> bool {
        are_all_signed_by(key, &Vec::from_iter(signed.iter().map(Vec::as_slice)))
    }

    fn s_of(signed: &mut [u8]) -> &mut [u8; 32] {
        signed.last_chunk_mut().unwrap()
    }

    #[test]
    fn good_signatures_pass_under_their_own_key_only() {
        let (other_key, _) = signed_by_dalek(2, 0);
        for count in 1..=40 {
            let (key, signed) = signed_by_dalek(1, count);
            assert!(passes(&key, &signed));
            assert!(!passes(&other_key, &signed));
        }
    }

    #[test]
    fn one_changed_bit_fails_the_batch() {
        let (key, signed) = signed_by_dalek(1, 3);
        for index in 0..signed.len() {
            for bit in 0..signed[index].len() * 8 {
                let mut changed = signed.clone();
                changed[index][bit / 8] ^= 1 << (bit % 8);
                assert!(!passes(&key, &changed), "bit {bit} of signature {index}");
            }
        }
    }

    /// The second forgery would pass if the weights did not depend on `s`.
    #[test]
    fn two_errors_cannot_cancel_each_other() {
        let (key, signed) = signed_by_dalek(1, 2);
        let equations: Vec<_> = signed.iter().map(|bytes| Equation::of(&key, bytes).unwrap()).collect();
        let weights = weights(&equations);
        for errors in [[Scalar::ONE, -Scalar::ONE], [weights[1], -weights[0]]] {
            let mut forged = signed.clone();
            for index in 0..2 {
                *s_of(&mut forged[index]) = (equations[index].s + errors[index]).to_bytes();
            }
            assert!(!passes(&key, &forged));
        }
    }

    #[test]
    fn the_group_order_cannot_be_added_to_s() {
        let (key, mut signed) = signed_by_dalek(1, 2);
        let order_less_one = (-Scalar::ONE).to_bytes();
        let mut carry = 1;
        for (byte, addend) in s_of(&mut signed[0]).iter_mut().zip(order_less_one) {
            let sum = u16::from(*byte) + u16::from(addend) + carry;
            *byte = sum as u8;
            carry = sum >> 8;
        }
        assert!(!passes(&key, &signed));
    }
}
