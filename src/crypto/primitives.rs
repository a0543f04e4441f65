//! The hashes and the stream cipher that the specification uses throughout (rend-spec, section 0.3).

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
