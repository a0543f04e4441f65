//! The cryptography of v3 onion services (rend-spec), with a type for each key's role.

mod address;
mod batch;
mod blinding;
mod cert;
mod client;
mod counter;
mod curve;
mod delegation;
mod descriptor_key;
mod frontend;
mod join_proof;
mod join_secret;
mod keyfile;
mod keys;
mod layer;
mod parallel_sha3;
mod period_key;
mod primitives;
mod relay;
mod signatures;

pub use address::{AddressError, OnionAddress};
pub use blinding::{BlindedId, BlindedVerifier, Subcredential, TimePeriod};
pub use cert::{CertError, CertKind, Certificate, SignedCert};
pub use client::{ClientFileError, ClientId, ClientKey, ClientLine, Cookie, EphemeralKey};
pub use counter::{CounterKind, RevisionCounter};
pub use curve::{is_ed25519_form_of, is_ed25519_key, x25519_as_ed25519};
pub use delegation::{Calendar, Delegation, DelegationError, MAX_PERIODS};
pub use descriptor_key::{DescriptorKey, DescriptorVerifier};
pub use frontend::{FrontendKey, FrontendKeyError};
pub use join_proof::JoinProof;
pub use join_secret::{JoinSecret, JoinSecretError, JoinSecrets};
pub use keyfile::{
    KeyFileError, address_of_public_key, generate_pem, generate_tors_file, in_usual_form, is_tors_file,
    with_new_nonce_prefix,
};
pub use keys::{BlindedKey, DegenerateKey, IdentityKey, Weakness};
pub use layer::{Layer, LayerError, LayerSecret};
pub use parallel_sha3::sha3_of_each;
pub use period_key::{CERT_LIFETIME, PeriodKey};
pub use primitives::sha3;
pub use relay::RelayId;
pub use signatures::SignatureChecker;
