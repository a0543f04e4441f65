use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use rand::CryptoRng;
use rand::seq::SliceRandom;

use super::items::{write, write_block};
use super::verify::Access;
use super::{
    Audience, CERT_LABEL, DescriptorError, DescriptorReader, IntroPoint, LIFETIME, Listing, MAX_POINTS,
    MESSAGE_LABEL, SIGNATURE_PREFIX,
};
use crate::crypto::{
    BlindedId, CERT_LIFETIME, ClientLine, Cookie, EphemeralKey, Layer, LayerSecret, OnionAddress, PeriodKey,
    SignedCert, Subcredential,
};
use crate::encoding;
use crate::time::UnixTime;

/// Writes the descriptors of one service for one period and one audience, laid out as tor does.
///
/// The client lines and the certificates of each point are made once and reused, so a new revision of the same
/// points costs a single signature. Threads may share it.
pub struct DescriptorSigner {
    key: PeriodKey,
    subcredential: Subcredential,
    made: UnixTime,
    audience: Audience,
    cookie: Option<Cookie>,
    /// The ephemeral public key, and the lines that go with it.
    client_lines: OnceLock<([u8; 32], Box<[ClientLine]>)>,
    point_certs: Mutex<BTreeMap<CertifiedKeys, Box<[SignedCert; 2]>>>,
}

type CertifiedKeys = [[u8; 32]; 2];

impl DescriptorSigner {
    pub fn new(address: &OnionAddress, key: PeriodKey, audience: Audience, now: UnixTime) -> Self {
        Self {
            subcredential: address.subcredential(&key.blinded),
            cookie: audience.clients().map(|clients| key.cookie(clients)),
            key,
            made: now,
            audience,
            client_lines: OnceLock::new(),
            point_certs: Mutex::default(),
        }
    }

    pub fn blinded(&self) -> &BlindedId {
        &self.key.blinded
    }

    pub fn audience(&self) -> &Audience {
        &self.audience
    }

    /// Whether its certificates would outlast a descriptor uploaded now. They do for a whole ordinary period;
    /// a stalled consensus, a long `hsdir_interval` or a jump of the clock calls for a new signer.
    pub fn is_good_at(&self, now: UnixTime) -> bool {
        now + LIFETIME + Duration::from_hours(2) <= self.made + CERT_LIFETIME && self.made <= now + LIFETIME
    }

    /// `listing` must keep to [`points_that_fit`](super::points_that_fit).
    pub fn build(&self, listing: &Listing, revision: u64, rng: &mut impl CryptoRng) -> Vec<u8> {
        let mut inner = Vec::with_capacity(64 + 800 * listing.points.len());
        write(&mut inner, &["create2-formats 2\n"]);
        if listing.single_onion {
            write(&mut inner, &["single-onion-service\n"]);
        }
        if let Some(increment) = listing.flow_control {
            write(&mut inner, &["flow-control 1-2 ", &increment.to_string(), "\n"]);
        }
        // tor rounds these down to the hour, and the signing key's certificate up.
        let expires = UnixTime(self.made.0 - self.made.0 % 3600) + CERT_LIFETIME;
        let mut known = self.point_certs.lock().unwrap_or_else(PoisonError::into_inner);
        for point in listing.points.iter().take(MAX_POINTS) {
            let certs = known.entry(certified_keys(point));
            point.encode(
                certs.or_insert_with(|| point.certify(&self.key.signing, expires).into()),
                &mut inner,
            );
        }
        drop(known);
        self.wrap(&inner, revision, rng)
    }

    /// Forgets the certificates of all other points.
    pub fn keep_only<'a>(&self, points: impl Iterator<Item = &'a IntroPoint>) {
        let wanted: BTreeSet<_> = points.map(certified_keys).collect();
        self.point_certs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|keys, _| wanted.contains(keys));
    }

    /// It opens only descriptors that are for exactly our audience.
    pub fn reader(&self) -> DescriptorReader {
        let access = self.cookie.clone().map_or(Access::Public, Access::Cookie);
        DescriptorReader { blinded: self.key.blinded, subcredential: self.subcredential, access }
    }

    /// The revision of a descriptor that someone has signed for this service and period, and what it lists, if
    /// [`Self::reader`] opens it. One with the `known` revision is not opened.
    pub fn read_back(
        &self,
        text: &[u8],
        known: Option<u64>,
        now: UnixTime,
    ) -> Result<(u64, Option<Listing>), DescriptorError> {
        let reader = self.reader();
        let envelope = reader.envelope(text, now)?;
        let revision = envelope.revision;
        let opened = (Some(revision) != known).then(|| reader.open(envelope, now).ok()).flatten();
        Ok((revision, opened.map(|descriptor| descriptor.listing)))
    }

    /// Puts the middle and outer layers around any text, as if it were an inner layer.
    pub fn wrap(&self, inner: &[u8], revision: u64, rng: &mut impl CryptoRng) -> Vec<u8> {
        let (ephemeral_key, lines) = self.client_lines.get_or_init(|| self.make_client_lines(rng));
        let mut middle = Vec::with_capacity(512 + 70 * lines.len() + inner.len() * 11 / 8);
        write(
            &mut middle,
            &["desc-auth-type x25519\ndesc-auth-ephemeral-key ", &encoding::padded(ephemeral_key), "\n"],
        );
        for ClientLine { id, iv, sealed_cookie } in lines {
            write(&mut middle, &["auth-client"]);
            for field in [&id[..], iv, sealed_cookie] {
                write(&mut middle, &[" ", &encoding::unpadded(field)]);
            }
            middle.push(b'\n');
        }
        write(&mut middle, &["encrypted\n"]);
        // tor ends this layer without a LF.
        let sealed = self.secret(revision).seal(Layer::Inner(self.cookie.as_ref()), inner, rng);
        write_block(&mut middle, MESSAGE_LABEL, &sealed);
        self.wrap_middle(&middle, revision, rng)
    }

    /// Puts the outer layer around any text, as if it were a middle layer.
    pub fn wrap_middle(&self, middle: &[u8], revision: u64, rng: &mut impl CryptoRng) -> Vec<u8> {
        let mut outer = SIGNATURE_PREFIX.to_vec();
        let minutes = (LIFETIME.as_secs() / 60).to_string();
        write(
            &mut outer,
            &["hs-descriptor 3\ndescriptor-lifetime ", &minutes, "\ndescriptor-signing-key-cert\n"],
        );
        write_block(&mut outer, CERT_LABEL, &self.key.cert);
        write(&mut outer, &["\nrevision-counter ", &revision.to_string(), "\nsuperencrypted\n"]);
        write_block(&mut outer, MESSAGE_LABEL, &self.secret(revision).seal(Layer::Middle, middle, rng));
        outer.push(b'\n');
        let signature = encoding::unpadded(&self.key.signing.sign(&outer));
        write(&mut outer, &["signature ", &signature, "\n"]);
        outer.drain(..SIGNATURE_PREFIX.len());
        outer
    }

    fn secret(&self, revision: u64) -> LayerSecret<'_> {
        LayerSecret { blinded: &self.key.blinded, subcredential: &self.subcredential, revision }
    }

    fn make_client_lines(&self, rng: &mut impl CryptoRng) -> ([u8; 32], Box<[ClientLine]>) {
        let (ephemeral, mut lines) = (EphemeralKey::generate(rng), Vec::new());
        if let Some((clients, cookie)) = self.audience.clients().zip(self.cookie.as_ref()) {
            lines.extend(
                clients.iter().map(|client| ephemeral.seal(cookie, client, &self.subcredential, rng)),
            );
        }
        lines.resize_with(self.audience.client_lines(), || ClientLine::decoy(rng));
        lines.shuffle(rng);
        (ephemeral.public(), lines.into())
    }
}

fn certified_keys(point: &IntroPoint) -> CertifiedKeys {
    [point.auth_key, point.enc_key_edwards]
}

#[cfg(test)]
mod tests;
