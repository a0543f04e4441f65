//! The cryptography of v3 onion services (rend-spec), with a type for each key's role.

mod address;
mod blinding;
mod cert;
mod client;
mod counter;
mod delegation;
mod frontend;
mod keyfile;
mod keys;
mod layer;
mod relay;

pub use address::{AddressError, OnionAddress};
pub use blinding::{BlindedId, Subcredential, TimePeriod};
pub use cert::{CertChecker, CertError, CertKind, Certificate, SignedCert};
pub use client::{ClientFileError, ClientId, ClientKey, ClientLine, Cookie, EphemeralKey};
pub use counter::RevisionCounter;
pub use delegation::{Calendar, Delegation, DelegationError, MAX_PERIODS};
pub use frontend::{CERT_LIFETIME, FrontendKey, FrontendKeyError, PeriodKey};
pub use keyfile::{KeyFileError, generate_pem};
pub use keys::{BlindedKey, DescriptorKey, DescriptorVerifier, IdentityKey};
pub use layer::{Layer, LayerError, LayerSecret};
pub use relay::RelayId;

use sha3::{Digest, Sha3_256};

type Aes256Ctr = ctr::Ctr128BE<aes::Aes256>;

/// The specification's `H`, over the parts joined.
pub fn sha3(parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha3_256::new();
    for part in parts {
        hash.update(part);
    }
    hash.finalize().into()
}
