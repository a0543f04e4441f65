//! The hashes and the stream cipher that the specification uses throughout (rend-spec, section 0.3).

use std::collections::BTreeSet;

use sha3::{Digest, Sha3_256};

pub(super) type Aes256Ctr = ctr::Ctr128BE<aes::Aes256>;

/// The specification's `H`, over the parts joined.
pub fn sha3(parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha3_256::new();
    for part in parts {
        hash.update(part);
    }
    hash.finalize().into()
}

/// This catches what people make up: encoded words, repeats and counting. It fails fewer than one random secret in a
/// billion.
pub(super) fn looks_random(secret: &[u8; 32]) -> bool {
    let steps: BTreeSet<_> = secret.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
    !secret.is_ascii() && steps.len() >= 17
}
