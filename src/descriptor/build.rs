//! Writes a descriptor from the inner layer outwards, and signs it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rand::CryptoRng;
use rand::seq::SliceRandom;

use super::audience::Audience;
use super::items::{CERT_LABEL, MESSAGE_LABEL, block};
use super::marks::Marks;
use super::point::IntroPoint;
use super::verify::{Access, DescriptorReader, SIGNATURE_PREFIX};
use super::{DescriptorError, LIFETIME, Listing, MAX_POINTS};
use crate::crypto::{
    BlindedId, CERT_LIFETIME, ClientLine, Cookie, EphemeralKey, FrontendKey, Layer, LayerSecret,
    OnionAddress, PeriodKey, SignedCert, Subcredential,
};
use crate::encoding::{padded, unpadded};
use crate::time::UnixTime;

/// The unit of a certificate's expiry, in seconds.
const HOUR: u64 = 3600;

/// By the keys that they vouch for.
type PointCerts = BTreeMap<[[u8; 32]; 2], Box<[SignedCert; 2]>>;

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
    client_lines: Arc<OnceLock<Box<str>>>,
    point_certs: Mutex<PointCerts>,
}

/// A descriptor for our service and time period that an HSDir has served, whoever published it.
pub struct ServedDescriptor {
    pub revision: u64,
    /// `None` if it is for other clients than ours.
    pub listing: Option<Listing>,
    /// Not everyone can read it.
    pub is_restricted: bool,
    pub marks: Option<Marks>,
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
            client_lines: Arc::default(),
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
        if marked == self.marked { self } else { Self { marked, client_lines: Arc::default(), ..self } }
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
            client_lines: self.client_lines.clone(),
            point_certs: Mutex::default(),
        })
    }

    /// `listing` must keep to [`points_that_fit`](super::points_that_fit).
    pub fn build(&self, listing: &Listing, revision: u64, rng: &mut impl CryptoRng) -> Vec<u8> {
        let mut inner = String::from("create2-formats 2\n");
        if listing.single_onion {
            inner += "single-onion-service\n";
        }
        if let Some(increment) = listing.flow_control {
            inner += &format!("flow-control 1-2 {increment}\n");
        }
        // tor rounds these down to the hour, and the signing key's certificate up.
        let expires = UnixTime(self.made.0 - self.made.0 % HOUR) + CERT_LIFETIME;
        for point in listing.points.iter().take(MAX_POINTS) {
            let certify = || point.certify(&self.key.signing, expires).into();
            inner += &point.encode(self.point_certs().entry(point.certified_keys()).or_insert_with(certify));
        }
        self.wrap(inner.as_bytes(), revision, rng)
    }

    /// Forgets the certificates of all other points. They are made again, the same, if they are needed.
    pub fn keep_only<'a>(&self, points: impl IntoIterator<Item = &'a IntroPoint>) {
        let mut certs = self.point_certs();
        let keys = points.into_iter().map(IntroPoint::certified_keys);
        *certs = keys.filter_map(|keys| certs.remove_entry(&keys)).collect();
    }

    fn point_certs(&self) -> MutexGuard<'_, PointCerts> {
        self.point_certs.lock().unwrap_or_else(PoisonError::into_inner)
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
        let client_lines = self.client_lines.get_or_init(|| self.make_client_lines(rng));
        let encrypted = self.secret(revision).encrypt(Layer::Inner(self.cookie.as_ref()), inner, rng);
        // tor ends this layer without a LF.
        let middle = [client_lines, "encrypted\n", &block(MESSAGE_LABEL, &encrypted)].concat();
        self.wrap_middle(middle.as_bytes(), revision, rng)
    }

    /// Puts the outer layer around any text, as if it were a middle layer.
    pub fn wrap_middle(&self, middle: &[u8], revision: u64, rng: &mut impl CryptoRng) -> Vec<u8> {
        let minutes = LIFETIME.as_secs() / 60;
        let cert = block(CERT_LABEL, &self.key.cert);
        let message = block(MESSAGE_LABEL, &self.secret(revision).encrypt(Layer::Middle, middle, rng));
        let signed = format!(
            "hs-descriptor 3\ndescriptor-lifetime {minutes}\ndescriptor-signing-key-cert\n{cert}\n\
             revision-counter {revision}\nsuperencrypted\n{message}\n"
        );
        let signature = self.key.signing.sign(&[SIGNATURE_PREFIX, signed.as_bytes()].concat());
        [&signed, "signature ", &unpadded(&signature), "\n"].concat().into_bytes()
    }

    fn secret(&self, revision: u64) -> LayerSecret<'_> {
        LayerSecret { blinded: &self.key.blinded, subcredential: &self.subcredential, revision }
    }

    /// The start of the middle layer, with a line for each client, each mark and each decoy.
    fn make_client_lines(&self, rng: &mut impl CryptoRng) -> Box<str> {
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
        lines.resize_with(self.audience.client_lines(), || ClientLine::decoy(rng));
        lines.shuffle(rng);
        let mut text = format!("desc-auth-type x25519\ndesc-auth-ephemeral-key {}\n", padded(&ephemeral_key));
        for ClientLine { id, iv, encrypted_cookie: cookie } in &lines {
            text.extend(["auth-client ", &unpadded(id), " ", &unpadded(iv), " ", &unpadded(cookie), "\n"]);
        }
        text.into()
    }
}

#[cfg(test)]
mod tests;
