//! What a service signs with: its identity key, or a delegation in its place.

use rand::CryptoRng;
use subtle::ConstantTimeEq;

use super::address::OnionAddress;
use super::blinding::TimePeriod;
use super::counter::{CounterKind, RevisionCounter};
use super::delegation::Delegation;
use super::keys::{IdentityKey, Weakness};
use super::period_key::PeriodKey;
use crate::time::UnixTime;

#[derive(Debug)]
pub enum FrontendKey {
    Identity(Box<IdentityKey>),
    Delegation(Delegation),
}

impl FrontendKey {
    pub fn address(&self) -> OnionAddress {
        match self {
            Self::Identity(key) => key.address(),
            Self::Delegation(delegation) => delegation.address,
        }
    }

    pub fn weakness(&self) -> Option<Weakness> {
        match self {
            Self::Identity(key) => key.weakness(),
            Self::Delegation(_) => None,
        }
    }

    pub fn delegation(&self) -> Option<&Delegation> {
        match self {
            Self::Identity(_) => None,
            Self::Delegation(delegation) => Some(delegation),
        }
    }

    /// onionbalance's, which is the same in every period.
    pub fn revision_counter(&self) -> RevisionCounter {
        match self {
            Self::Identity(key) => key.revision_counter(),
            Self::Delegation(delegation) => RevisionCounter::new(&delegation.counter_key),
        }
    }

    pub fn counter_of_kind(&self, kind: CounterKind, period: TimePeriod) -> RevisionCounter {
        match (kind, self) {
            (CounterKind::Onionbalance, _) => self.revision_counter(),
            (CounterKind::Tor, Self::Identity(key)) => RevisionCounter::new(&key.blind(period).counter_key()),
            (CounterKind::Tor, Self::Delegation(delegation)) => {
                RevisionCounter::new(&delegation.counter_key_for(period))
            }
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

    /// The same signing key, certified from `now` on, as tor does at each upload. A delegation cannot sign a
    /// certificate, and gives the one that it has.
    ///
    /// `None` if a delegation has run out, or `earlier` is from another key file. A key from a delegation must not
    /// get a longer life, since the delegation may have been stolen.
    pub fn renew(&self, earlier: &PeriodKey, now: UnixTime) -> Option<PeriodKey> {
        let renewed = match self {
            Self::Identity(key) => key.certify(earlier.period, earlier.signing.clone(), now),
            Self::Delegation(delegation) => delegation.for_period(earlier.period, now)?,
        };
        renewed.has_source_of(earlier).then_some(renewed)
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
