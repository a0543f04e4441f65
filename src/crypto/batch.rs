//! Verifies many Ed25519 signatures at once.
//!
//! A signature `(R, s)` is good if `R + k·A − s·B` is the identity, where `A` is the key, `B` the base point and `k`
//! the hash of `R`, `A` and the message. A batch tests one sum of these, each with a weight that a forger cannot
//! choose. Unlike dalek's `verify_batch` it merges the terms of one key, and a descriptor has only two keys.

use std::iter;
use std::sync::LazyLock;

use curve25519_dalek::constants::ED25519_BASEPOINT_POINT;
use curve25519_dalek::edwards::{CompressedEdwardsY, VartimeEdwardsPrecomputation};
use curve25519_dalek::traits::{IsIdentity, VartimePrecomputedMultiscalarMul};
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::{Signature, VerifyingKey};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sha2::{Digest, Sha256, Sha512};

static MULTIPLES_OF_BASE: LazyLock<VartimeEdwardsPrecomputation> =
    LazyLock::new(|| VartimeEdwardsPrecomputation::new([ED25519_BASEPOINT_POINT]));

/// A descriptor with tor's default of three introduction points has this many signatures.
const USUAL_SIZE: usize = 8;

pub(super) struct Batch {
    /// Each only once.
    keys: Vec<VerifyingKey>,
    equations: Vec<Equation>,
}

/// What one signature claims, in the letters of RFC 8032, section 5.1.7.
struct Equation {
    /// The place of `A` among the batch's keys.
    key: usize,
    r: EdwardsPoint,
    s: Scalar,
    k: Scalar,
}

/// It is not a point and a reduced scalar.
#[derive(Debug)]
pub(super) struct MalformedSignature;

impl Default for Batch {
    fn default() -> Self {
        Self { keys: Vec::new(), equations: Vec::with_capacity(USUAL_SIZE) }
    }
}

impl Batch {
    /// `message` comes in parts, which are joined.
    pub fn add(
        &mut self,
        key: &VerifyingKey,
        message: &[&[u8]],
        signature: &Signature,
    ) -> Result<(), MalformedSignature> {
        let r = CompressedEdwardsY(*signature.r_bytes()).decompress().ok_or(MalformedSignature)?;
        let s = Scalar::from_canonical_bytes(*signature.s_bytes()).into_option().ok_or(MalformedSignature)?;
        let mut hash = Sha512::new_with_prefix(signature.r_bytes()).chain_update(key.as_bytes());
        for part in message {
            hash.update(part);
        }
        let k = Scalar::from_bytes_mod_order_wide(&hash.finalize().into());
        let key = self.place_of(key);
        self.equations.push(Equation { key, r, s, k });
        Ok(())
    }

    /// Whether every signature is good.
    ///
    /// This may pass one that would fail alone, if its `R` or its key has a small-order part, or `R` is not in
    /// canonical form. Only the key's holder can make such a signature.
    pub fn holds(&self) -> bool {
        let weights = weights(&self.equations);
        let mut key_factors = vec![Scalar::ZERO; self.keys.len()];
        let mut base_factor = Scalar::ZERO;
        for (equation, weight) in self.equations.iter().zip(&weights) {
            key_factors[equation.key] += weight * equation.k;
            base_factor -= weight * equation.s;
        }
        let factors = weights.into_iter().chain(key_factors);
        let rs = self.equations.iter().map(|equation| equation.r);
        let points = rs.chain(self.keys.iter().map(VerifyingKey::to_edwards));
        MULTIPLES_OF_BASE.vartime_mixed_multiscalar_mul([base_factor], factors, points).is_identity()
    }

    fn place_of(&mut self, key: &VerifyingKey) -> usize {
        self.keys.iter().position(|known| known == key).unwrap_or_else(|| {
            self.keys.push(*key);
            self.keys.len() - 1
        })
    }
}

/// 128 bits for each equation. They follow from every `s` and `k`, and so from every byte that is being verified.
///
/// The first is 1, which saves work. An error there could be cancelled only by one in another equation, and making
/// that one changes its weight.
fn weights(equations: &[Equation]) -> Vec<Scalar> {
    let mut hash = Sha256::new_with_prefix(b"onionbraid batch weights");
    for Equation { s, k, .. } in equations {
        hash.update(s.as_bytes());
        hash.update(k.as_bytes());
    }
    let mut rng = StdRng::from_seed(hash.finalize().into());
    let later_weights = iter::repeat_with(|| Scalar::from(rng.random::<u128>()));
    iter::once(Scalar::ONE).chain(later_weights).take(equations.len()).collect()
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::{Signer, SigningKey};

    use super::*;

    #[derive(Clone)]
    struct Signed {
        key: VerifyingKey,
        /// The message, and then `R` and `s`.
        bytes: Vec<u8>,
    }

    impl Signed {
        fn s(&mut self) -> &mut [u8; 32] {
            self.bytes.last_chunk_mut().unwrap()
        }
    }

    /// By two keys in turn.
    fn signed_by_dalek(count: u8) -> Vec<Signed> {
        let sign = |number: u8| {
            let key = SigningKey::from_bytes(&[number % 2; 32]);
            let message = vec![number; usize::from(number)];
            Signed {
                key: key.verifying_key(),
                bytes: [&message[..], &key.sign(&message).to_bytes()].concat(),
            }
        };
        (0..count).map(sign).collect()
    }

    fn batch_of(signed: &[Signed]) -> Result<Batch, MalformedSignature> {
        let mut batch = Batch::default();
        for Signed { key, bytes } in signed {
            let (message, signature) = bytes.split_last_chunk().unwrap();
            batch.add(key, &[message], &Signature::from_bytes(signature))?;
        }
        Ok(batch)
    }

    fn passes(signed: &[Signed]) -> bool {
        batch_of(signed).is_ok_and(|batch| batch.holds())
    }

    #[test]
    fn good_signatures_pass_under_their_own_key_only() {
        for count in 2..=42 {
            let mut signed = signed_by_dalek(count);
            assert!(passes(&signed));
            signed[0].key = signed[1].key;
            assert!(!passes(&signed));
        }
    }

    #[test]
    fn one_changed_bit_fails_the_batch() {
        let signed = signed_by_dalek(3);
        for index in 0..signed.len() {
            for bit in 0..signed[index].bytes.len() * 8 {
                let mut changed = signed.clone();
                changed[index].bytes[bit / 8] ^= 1 << (bit % 8);
                assert!(!passes(&changed), "bit {bit} of signature {index}");
            }
        }
    }

    /// The second forgery would pass if the weights did not depend on `s`.
    #[test]
    fn two_errors_cannot_cancel_each_other() {
        let signed = signed_by_dalek(3);
        let equations = batch_of(&signed).unwrap().equations;
        let weights = weights(&equations);
        for pair @ [first, second] in [[0, 1], [1, 2]] {
            for errors in [[Scalar::ONE, -Scalar::ONE], [weights[second], -weights[first]]] {
                let mut forged = signed.clone();
                for (index, error) in pair.into_iter().zip(errors) {
                    *forged[index].s() = (equations[index].s + error).to_bytes();
                }
                assert!(!passes(&forged));
            }
        }
    }

    #[test]
    fn the_group_order_cannot_be_added_to_s() {
        let mut signed = signed_by_dalek(2);
        let order_less_one = (-Scalar::ONE).to_bytes();
        let mut carry = 1;
        for (byte, addend) in signed[0].s().iter_mut().zip(order_less_one) {
            let sum = u16::from(*byte) + u16::from(addend) + carry;
            *byte = sum as u8;
            carry = sum >> 8;
        }
        assert!(!passes(&signed));
    }
}
