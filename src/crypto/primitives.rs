//! The hashes and the stream cipher that the specification uses throughout (rend-spec, section 0.3).

use curve25519_dalek::Scalar;
use sha2::Sha512;
use sha3::{Digest, Sha3_256};
use zeroize::Zeroizing;

pub(super) type Aes256Ctr = ctr::Ctr128BE<aes::Aes256>;

/// The specification's `H`, over the parts joined.
pub fn sha3(parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha3_256::new();
    for part in parts {
        hash.update(part);
    }
    hash.finalize().into()
}

/// Ed25519's hash, over the parts joined (RFC 8032, section 5.1).
pub(super) fn hash_to_scalar(parts: &[&[u8]]) -> Scalar {
    let mut hash = Sha512::new();
    for part in parts {
        hash.update(part);
    }
    let digest: Zeroizing<[u8; 64]> = Zeroizing::new(hash.finalize().into());
    Scalar::from_bytes_mod_order_wide(&digest)
}
