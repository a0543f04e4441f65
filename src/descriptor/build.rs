//! Writes a descriptor from the inner layer outwards, and signs it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{CryptoRng, RngExt, SeedableRng};

use super::audience::Audience;
use super::items::{CERT_LABEL, MESSAGE_LABEL, room_for_block, write, write_block};
use super::marks::Marks;
use super::point::{IntroPoint, PointCerts};
use super::verify::{Access, DescriptorReader, SIGNATURE_PREFIX};
use super::{DescriptorError, LIFETIME, Listing, MAX_POINTS};
use crate::crypto::{
    BlindedId, CERT_LIFETIME, ClientLine, Cookie, EphemeralKey, FrontendKey, Layer, LayerSecret,
    OnionAddress, PeriodKey, Subcredential,
};
use crate::encoding;
use crate::time::UnixTime;

/// The unit of a certificate's expiry, in seconds.
const HOUR: u64 = 3600;

/// Writes the descriptors of one service for one period and one audience, laid out as tor does.
///
/// The client lines and the certificates of each point are made once and reused, so a new revision of the same
/// points costs a single signature. Certificates are dated to the hour, so each hour has a [renewed](Self::renewed)
/// signer.
pub struct DescriptorSigner {
    key: PeriodKey,
    subcredential: Subcredential,
    made: UnixTime,
    audience: Audience,
    cookie: Option<Cookie>,
    /// The addresses to leave a [mark](Marks) for, as far as there are decoy lines.
    marked: Vec<OnionAddress>,
    client_auth: Arc<OnceLock<ClientAuth>>,
    point_certs: Mutex<BTreeMap<CertifiedKeys, Box<PointCerts>>>,
}

/// A descriptor for our service and time period that an HSDir has served, whoever published it.
#[derive(Debug)]
pub struct ServedDescriptor {
    pub revision: u64,
    /// `None` if it is for other clients than ours.
    pub listing: Option<Listing>,
    /// Not everyone can read it.
    pub is_restricted: bool,
    pub marks: Option<Marks>,
}

/// The middle layer's `desc-auth-ephemeral-key`, and the `auth-client` lines that go with it.
struct ClientAuth {
    ephemeral_key: [u8; 32],
    /// Those of the authorized clients, and the marks.
    real_lines: Box<[ClientLine]>,
    /// The decoys and the order follow from it. It is a twentieth of their size.
    seed: [u8; 32],
}

impl ClientAuth {
    fn lines(&self, count: usize) -> Vec<ClientLine> {
        let rng = &mut StdRng::from_seed(self.seed);
        let mut lines = Vec::with_capacity(count);
        lines.extend_from_slice(&self.real_lines);
        lines.resize_with(count, || ClientLine::decoy(rng));
        lines.shuffle(rng);
        lines
    }
}

/// The keys that a point's certificates vouch for.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CertifiedKeys {
    auth_key: [u8; 32],
    enc_key_edwards: [u8; 32],
}

impl CertifiedKeys {
    fn of(point: &IntroPoint) -> Self {
        Self { auth_key: point.auth_key, enc_key_edwards: point.enc_key_edwards }
    }
}

impl DescriptorSigner {
    pub fn new(address: &OnionAddress, key: PeriodKey, audience: Audience, now: UnixTime) -> Self {
        Self {
            subcredential: address.subcredential(&key.blinded),
            cookie: audience.clients().map(|clients| key.cookie(clients)),
            key,
            made: now,
            audience,
            marked: Vec::new(),
            client_auth: Arc::default(),
            point_certs: Mutex::default(),
        }
    }

    pub fn blinded(&self) -> &BlindedId {
        &self.key.blinded
    }

    pub fn audience(&self) -> &Audience {
        &self.audience
    }

    /// Whether its certificates expire when those of an upload by tor would, if that were made now.
    pub fn is_current_at(&self, now: UnixTime) -> bool {
        let is_same_hour = self.made.0 / HOUR == now.0 / HOUR;
        let rounds_up_alike = self.made.0.div_ceil(HOUR) == now.0.div_ceil(HOUR);
        is_same_hour && rounds_up_alike
    }

    pub fn marked(&self) -> &[OnionAddress] {
        &self.marked
    }

    /// Other marks get a whole new set of client lines, so that no line stands out by having changed.
    pub fn with_marks(self, marked: Vec<OnionAddress>) -> Self {
        if marked == self.marked { self } else { Self { marked, client_auth: Arc::default(), ..self } }
    }

    /// A signer with the same keys and client lines, whose certificates are dated from `now`. `None` if `frontend`
    /// [cannot renew](FrontendKey::renew) the signing key.
    pub fn renewed(&self, frontend: &FrontendKey, now: UnixTime) -> Option<Self> {
        Some(Self {
            key: frontend.renew(&self.key, now)?,
            subcredential: self.subcredential,
            made: now,
            audience: self.audience.clone(),
            cookie: self.cookie.clone(),
            marked: self.marked.clone(),
            client_auth: self.client_auth.clone(),
            point_certs: Mutex::default(),
        })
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
        self.write_points(&listing.points[..listing.points.len().min(MAX_POINTS)], &mut inner);
        self.wrap(&inner, revision, rng)
    }

    fn write_points(&self, points: &[IntroPoint], inner: &mut Vec<u8>) {
        let mut known = self.point_certs.lock().unwrap_or_else(PoisonError::into_inner);
        // tor rounds these down to the hour, and the signing key's certificate up.
        let expires = UnixTime(self.made.0 - self.made.0 % HOUR) + CERT_LIFETIME;
        for point in points {
            let issue = || PointCerts::issue(point, &self.key.signing, expires).into();
            point.encode(known.entry(CertifiedKeys::of(point)).or_insert_with(issue), inner);
        }
    }

    /// Forgets the certificates of all other points.
    pub fn keep_only<'a>(&self, points: impl Iterator<Item = &'a IntroPoint>) {
        let wanted: BTreeSet<_> = points.map(CertifiedKeys::of).collect();
        self.point_certs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|keys, _| wanted.contains(keys));
    }

    /// They are made again, the same, if they are needed.
    pub fn forget_certificates(&self) {
        *self.point_certs.lock().unwrap_or_else(PoisonError::into_inner) = BTreeMap::new();
    }

    /// A reader that decrypts only descriptors that are for exactly our audience.
    pub fn reader(&self) -> DescriptorReader {
        let access = self.cookie.clone().map_or(Access::Public, Access::Cookie);
        let blinded = self.key.blinded.verifier().expect("it has signed the signing key's certificate");
        DescriptorReader { blinded, subcredential: self.subcredential, access }
    }

    /// Verifies a descriptor that someone has signed for this service and period. One with the `known` revision is
    /// not decrypted, and shows nothing else.
    pub fn read_back(
        &self,
        text: &[u8],
        known: Option<u64>,
        now: UnixTime,
    ) -> Result<ServedDescriptor, DescriptorError> {
        let reader = self.reader();
        let mut outer = reader.verify_outer(text, now)?;
        let revision = outer.revision;
        let unread = ServedDescriptor { revision, listing: None, is_restricted: false, marks: None };
        if known == Some(revision) {
            return Ok(unread);
        }
        let Ok(middle) = reader.decrypt_middle(&mut outer) else { return Ok(unread) };
        let marks = Some(Marks::new(&self.key, middle.ephemeral_key, &middle.clients));
        let is_restricted =
            self.secret(revision).decrypt(Layer::Inner(None), &mut middle.message.clone()).is_err();
        let listing = reader.decrypt_inner(outer, middle, now).ok().map(|inner| inner.listing);
        Ok(ServedDescriptor { revision, listing, is_restricted, marks })
    }

    /// Puts the middle and outer layers around any text, as if it were an inner layer.
    pub fn wrap(&self, inner: &[u8], revision: u64, rng: &mut impl CryptoRng) -> Vec<u8> {
        let client_auth = self.client_auth.get_or_init(|| self.make_client_auth(rng));
        let lines = client_auth.lines(self.audience.client_lines());
        let mut middle = Vec::with_capacity(512 + 70 * lines.len() + room_for_block(inner));
        write(
            &mut middle,
            &[
                "desc-auth-type x25519\ndesc-auth-ephemeral-key ",
                &encoding::padded(&client_auth.ephemeral_key),
                "\n",
            ],
        );
        for ClientLine { id, iv, encrypted_cookie } in &lines {
            write(&mut middle, &["auth-client"]);
            for field in [&id[..], iv, encrypted_cookie] {
                middle.push(b' ');
                encoding::append_unpadded(&mut middle, field);
            }
            middle.push(b'\n');
        }
        write(&mut middle, &["encrypted\n"]);
        // tor ends this layer without a LF.
        let encrypted = self.secret(revision).encrypt(Layer::Inner(self.cookie.as_ref()), inner, rng);
        write_block(&mut middle, MESSAGE_LABEL, &encrypted);
        self.wrap_middle(&middle, revision, rng)
    }

    /// Puts the outer layer around any text, as if it were a middle layer.
    pub fn wrap_middle(&self, middle: &[u8], revision: u64, rng: &mut impl CryptoRng) -> Vec<u8> {
        let encrypted = self.secret(revision).encrypt(Layer::Middle, middle, rng);
        let mut outer = Vec::with_capacity(1024 + room_for_block(&encrypted));
        outer.extend_from_slice(SIGNATURE_PREFIX);
        let minutes = (LIFETIME.as_secs() / 60).to_string();
        write(
            &mut outer,
            &["hs-descriptor 3\ndescriptor-lifetime ", &minutes, "\ndescriptor-signing-key-cert\n"],
        );
        write_block(&mut outer, CERT_LABEL, &self.key.cert);
        write(&mut outer, &["\nrevision-counter ", &revision.to_string(), "\nsuperencrypted\n"]);
        write_block(&mut outer, MESSAGE_LABEL, &encrypted);
        outer.push(b'\n');
        let signature = encoding::unpadded(&self.key.signing.sign(&outer));
        write(&mut outer, &["signature ", &signature, "\n"]);
        outer.drain(..SIGNATURE_PREFIX.len());
        outer
    }

    fn secret(&self, revision: u64) -> LayerSecret<'_> {
        LayerSecret { blinded: &self.key.blinded, subcredential: &self.subcredential, revision }
    }

    fn make_client_auth(&self, rng: &mut impl CryptoRng) -> ClientAuth {
        let ephemeral = EphemeralKey::generate(rng);
        let mut lines = Vec::new();
        if let Some(clients) = self.audience.clients()
            && let Some(cookie) = &self.cookie
        {
            for client in clients {
                lines.push(ephemeral.encrypt_cookie(cookie, client, &self.subcredential, rng));
            }
        }
        let ephemeral_key = ephemeral.public();
        let marks = Marks::new(&self.key, ephemeral_key, &[]);
        for &address in self.marked.iter().take(self.audience.client_lines() - lines.len()) {
            lines.push(ClientLine { id: marks.id_for(address), ..ClientLine::decoy(rng) });
        }
        ClientAuth { ephemeral_key, real_lines: lines.into(), seed: rng.random() }
    }
}

#[cfg(test)]
mod tests;
