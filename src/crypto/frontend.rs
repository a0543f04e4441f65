//! What a service signs with: its identity key, or a delegation in its place.

use std::time::Duration;

use rand::CryptoRng;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::{
    BlindedId, ClientId, Cookie, Delegation, DelegationError, DescriptorKey, IdentityKey, KeyFileError,
    OnionAddress, RevisionCounter, SignedCert, TimePeriod, sha3,
};
use crate::time::UnixTime;

/// How long tor's certificates last.
pub const CERT_LIFETIME: Duration = Duration::from_hours(54);

#[derive(Debug)]
pub enum FrontendKey {
    Identity(Box<IdentityKey>),
    Delegation(Delegation),
}

/// All that it takes to sign a service's descriptors in one period.
pub struct PeriodKey {
    pub blinded: BlindedId,
    pub signing: DescriptorKey,
    pub cert: SignedCert,
    /// The same for every daemon that has the same key file, and of no use in another period.
    pub(super) shared_secret: Zeroizing<[u8; 32]>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrontendKeyError {
    #[error(transparent)]
    Identity(#[from] KeyFileError),
    #[error(transparent)]
    Delegation(#[from] DelegationError),
}

impl FrontendKey {
    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, FrontendKeyError> {
        Ok(match Delegation::is_in(bytes) {
            true => Self::Delegation(Delegation::from_file_bytes(bytes)?),
            false => IdentityKey::from_file_bytes(bytes)?.into(),
        })
    }

    pub fn address(&self) -> OnionAddress {
        match self {
            Self::Identity(key) => key.address(),
            Self::Delegation(delegation) => delegation.address,
        }
    }

    pub fn delegation(&self) -> Option<&Delegation> {
        match self {
            Self::Identity(_) => None,
            Self::Delegation(delegation) => Some(delegation),
        }
    }

    pub fn revision_counter(&self) -> RevisionCounter {
        match self {
            Self::Identity(key) => key.revision_counter(),
            Self::Delegation(delegation) => RevisionCounter::new(&delegation.counter_key),
        }
    }

    /// `None` if a delegation does not cover `period`, or has run out.
    pub fn for_period(
        &self,
        period: TimePeriod,
        now: UnixTime,
        rng: &mut impl CryptoRng,
    ) -> Option<PeriodKey> {
        match self {
            Self::Identity(key) => Some(key.for_period(period, now, rng)),
            Self::Delegation(delegation) => delegation.for_period(period, now),
        }
    }
}

impl From<IdentityKey> for FrontendKey {
    fn from(key: IdentityKey) -> Self {
        Self::Identity(Box::new(key))
    }
}

impl PartialEq for FrontendKey {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            // It is a hash of the secret as stored.
            (Self::Identity(one), Self::Identity(other)) => one.counter_key.ct_eq(&*other.counter_key).into(),
            (Self::Delegation(one), Self::Delegation(other)) => one.checksum.ct_eq(&other.checksum).into(),
            _ => false,
        }
    }
}

impl IdentityKey {
    pub fn for_period(&self, period: TimePeriod, now: UnixTime, rng: &mut impl CryptoRng) -> PeriodKey {
        let (blinded, signing) = (self.blind(period), DescriptorKey::generate(rng));
        PeriodKey {
            blinded: blinded.id(),
            cert: blinded.certify(&signing, now + CERT_LIFETIME),
            signing,
            shared_secret: blinded.0.shared_secret(),
        }
    }
}

impl PeriodKey {
    /// Derived, where tor draws one, so that replicas can read each other's descriptors. Any change to `clients`
    /// gives a new one.
    pub fn cookie(&self, clients: &[ClientId]) -> Cookie {
        let mut parts: Vec<&[u8]> = vec![b"onionbraid descriptor cookie", &*self.shared_secret];
        parts.extend(clients.iter().map(|client| &client.0[..]));
        let (digest, mut cookie) = (Zeroizing::new(sha3(&parts)), Zeroizing::new([0; 16]));
        cookie.copy_from_slice(&digest[..16]);
        Cookie(cookie)
    }
}
