//! The cryptography of v3 onion services (rend-spec), with a type for each key's role.

mod address;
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
mod keys;
mod layer;
mod period_key;
mod primitives;
mod relay;

pub use address::{AddressError, OnionAddress};
pub use blinding::{BlindedId, BlindedVerifier, Subcredential, TimePeriod};
pub use cert::{CertError, CertKind, Certificate, SignedCert};
pub use client::{ClientFileError, ClientId, ClientKey, ClientLine, Cookie, EphemeralKey};
pub use counter::{CounterKind, RevisionCounter};
pub use curve::{is_sound_ed25519, is_sound_x25519, x25519_as_ed25519};
pub use delegation::{Calendar, Delegation, DelegationError, MAX_PERIODS};
pub use descriptor_key::{DescriptorKey, DescriptorVerifier};
pub use frontend::FrontendKey;
pub use join_proof::JoinProof;
pub use join_secret::{JoinSecret, JoinSecretError, JoinSecrets};
pub use keys::{BlindedKey, DegenerateKey, IdentityKey, Weakness};
pub use layer::{Layer, LayerError, LayerSecret};
pub use period_key::{CERT_LIFETIME, MarkKey, PeriodKey};
pub use primitives::sha3;
pub use relay::RelayId;
