//! The keys that sign a service's descriptors in one time period.

use std::sync::Arc;
use std::time::Duration;

use rand::CryptoRng;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::address::OnionAddress;
use super::blinding::{BlindedId, TimePeriod};
use super::cert::SignedCert;
use super::client::{ClientId, Cookie};
use super::descriptor_key::DescriptorKey;
use super::keys::IdentityKey;
use super::primitives::sha3;
use crate::time::UnixTime;

/// How long tor's certificates last.
pub const CERT_LIFETIME: Duration = Duration::from_hours(54);

/// All that it takes to sign a service's descriptors in one period.
pub struct PeriodKey {
    pub(super) period: TimePeriod,
    pub blinded: BlindedId,
    pub signing: Arc<DescriptorKey>,
    pub cert: SignedCert,
    /// The same for every daemon that has the same key file, and of no use in another period.
    pub(super) shared_secret: Zeroizing<[u8; 32]>,
    pub marking: MarkKey,
}

/// The key of tor's revision counter for one period, which the identity key and each of its delegations give alike.
#[derive(Clone)]
pub struct MarkKey(pub(super) Zeroizing<[u8; 32]>);

impl MarkKey {
    /// A client id for `address` that looks random to whoever lacks this key, and differs with each ephemeral key.
    pub fn mark(&self, ephemeral_key: &[u8; 32], address: OnionAddress) -> [u8; 8] {
        let digest = sha3(&[b"onionbraid mark", &*self.0, ephemeral_key, address.as_bytes()]);
        std::array::from_fn(|index| digest[index])
    }
}

impl IdentityKey {
    pub fn for_period(&self, period: TimePeriod, now: UnixTime, rng: &mut impl CryptoRng) -> PeriodKey {
        self.certify(period, Arc::new(DescriptorKey::generate(rng)), now)
    }

    pub(super) fn certify(
        &self,
        period: TimePeriod,
        signing: Arc<DescriptorKey>,
        now: UnixTime,
    ) -> PeriodKey {
        let blinded = self.blind(period);
        PeriodKey {
            period,
            blinded: blinded.id(),
            cert: blinded.certify(&signing, now + CERT_LIFETIME),
            signing,
            shared_secret: blinded.0.shared_secret(self.weakness()),
            marking: MarkKey(blinded.counter_key()),
        }
    }
}

impl PeriodKey {
    pub(super) fn has_source_of(&self, other: &Self) -> bool {
        self.shared_secret.ct_eq(&*other.shared_secret).into()
    }

    /// The descriptor cookie. tor draws one at random. Ours is derived, so that two daemons for one service can read
    /// each other's descriptors. Any change to `clients` gives a new one.
    pub fn cookie(&self, clients: &[ClientId]) -> Cookie {
        let mut parts: Vec<&[u8]> = vec![b"onionbraid descriptor cookie", &*self.shared_secret];
        parts.extend(clients.iter().map(|client| &client.0[..]));
        let digest = Zeroizing::new(sha3(&parts));
        let mut cookie = Zeroizing::new([0; 16]);
        cookie.copy_from_slice(&digest[..16]);
        Cookie(cookie)
    }
}
