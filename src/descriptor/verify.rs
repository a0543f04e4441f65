//! Reads a descriptor layer by layer. It checks each signature and each MAC before it looks at what they cover.

use std::sync::Arc;

use super::items::{CERT_LABEL, Item};
use super::point::IntroPoint;
use super::{DescriptorError, Listing, MAX_POINTS, items};
use crate::crypto::{
    BlindedId, BlindedVerifier, Certificate, ClientKey, ClientLine, Cookie, DescriptorVerifier, Layer,
    LayerSecret, OnionAddress, Subcredential, TimePeriod,
};
use crate::encoding;
use crate::encoding::number;
use crate::time::UnixTime;

/// Reads the descriptors of one address in one period, and no others.
pub struct DescriptorReader {
    pub(super) blinded: BlindedVerifier,
    pub(super) subcredential: Subcredential,
    pub(super) access: Access,
}

/// Which inner layers a reader can decrypt.
pub(super) enum Access {
    Public,
    /// Those that are meant for this client, and public ones.
    Client(Arc<ClientKey>),
    /// Only those under this cookie.
    Cookie(Cookie),
}

/// A descriptor as an HSDir sees it. Only [`DescriptorReader::verify_outer`] makes one.
pub(super) struct OuterLayer {
    pub revision: u64,
    cert: Certificate<DescriptorVerifier>,
    signature: [u8; 64],
    message: Vec<u8>,
}

impl DescriptorReader {
    pub fn new(address: &OnionAddress, period: TimePeriod) -> Self {
        let blinded = address.blinded_verifier(period);
        Self { subcredential: address.subcredential(blinded.id()), blinded, access: Access::Public }
    }

    pub fn with_client_key(self, key: Option<Arc<ClientKey>>) -> Self {
        Self { access: key.map_or(Access::Public, Access::Client), ..self }
    }

    pub fn blinded(&self) -> &BlindedId {
        self.blinded.id()
    }

    /// Checks every signature, certificate and MAC. As in tor's client, a faulty introduction point is left
    /// out, and any other fault rejects the whole.
    pub fn verify(&self, text: &[u8], now: UnixTime) -> Result<Descriptor, DescriptorError> {
        let mut outer = self.verify_outer(text, now)?;
        let middle = self.decrypt_middle(&mut outer)?;
        self.decrypt_inner(outer, middle, now)
    }

    pub(super) fn verify_outer(&self, text: &[u8], now: UnixTime) -> Result<OuterLayer, DescriptorError> {
        let cert = items::find_cert(text, SIGNING_CERT).ok_or(DescriptorError::Field(SIGNING_CERT))?;
        let cert = self
            .blinded
            .check(&cert, now)
            .map_err(|error| DescriptorError::Certificate(SIGNING_CERT, error))?;
        let (signed, signature) = split_signature(text).ok_or(DescriptorError::Field("signature"))?;
        if !cert.subject().has_signed(&[SIGNATURE_PREFIX, signed].concat(), &signature) {
            return Err(DescriptorError::BadSignature);
        }

        let outer = layer_items(signed, "hs-descriptor")?;
        items::one(&outer, "hs-descriptor", |item| item.arg(0).filter(|version| version == b"3"))?;
        items::one(&outer, "descriptor-lifetime", |item| number::<u32>(item.arg(0)?).filter(|&m| m <= 720))?;
        items::one(&outer, SIGNING_CERT, |item| item.block(CERT_LABEL))?;
        if outer.iter().any(|item| item.is("signature")) {
            return Err(DescriptorError::Field("signature"));
        }
        let revision = items::one(&outer, "revision-counter", |item| number(item.arg(0)?))?;
        Ok(OuterLayer { revision, cert, signature, message: items::message(&outer, "superencrypted")? })
    }

    fn secret(&self, revision: u64) -> LayerSecret<'_> {
        LayerSecret { blinded: self.blinded(), subcredential: &self.subcredential, revision }
    }

    pub(super) fn decrypt_middle(&self, outer: &mut OuterLayer) -> Result<MiddleLayer, DescriptorError> {
        let middle = self.secret(outer.revision).decrypt(Layer::Middle, &mut outer.message);
        MiddleLayer::parse(middle.map_err(|_| DescriptorError::Undecryptable)?)
    }

    pub(super) fn decrypt_inner(
        &self,
        outer: OuterLayer,
        middle: MiddleLayer,
        now: UnixTime,
    ) -> Result<Descriptor, DescriptorError> {
        let OuterLayer { revision, cert, signature, .. } = outer;
        let MiddleLayer { ephemeral_key, clients, mut message } = middle;
        let secret = self.secret(revision);
        let cookie = match &self.access {
            Access::Public => None,
            Access::Cookie(cookie) => Some(cookie.clone()),
            Access::Client(key) => key.decrypt_cookie(&ephemeral_key, &self.subcredential, &clients),
        };
        let inner =
            secret.decrypt(Layer::Inner(cookie.as_ref()), &mut message).map_err(|_| match self.access {
                Access::Public | Access::Cookie(_) => DescriptorError::Restricted,
                Access::Client(_) => DescriptorError::WrongClientKey,
            })?;

        let mut descriptor = Descriptor {
            revision,
            signing_key_expires: cert.expires(),
            expires: cert.expires(),
            listing: Listing::default(),
            wants_pow: false,
            restricted: cookie.is_some(),
            signature,
        };
        descriptor.read_inner(inner, cert.subject(), now)?;
        Ok(descriptor)
    }
}

/// A descriptor that has passed every check. Only a [`DescriptorReader`] makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub revision: u64,
    pub signing_key_expires: UnixTime,
    /// When the first of its certificates runs out.
    pub expires: UnixTime,
    pub listing: Listing,
    /// It has `pow-params`.
    pub wants_pow: bool,
    /// Only authorized clients can read it.
    pub restricted: bool,
    signature: [u8; 64],
}

impl Descriptor {
    /// Whether `text` ends in this descriptor's signature. If so it is a copy or a forgery, and either way
    /// holds nothing new that could verify.
    pub fn is_repeated_by(&self, text: &[u8]) -> bool {
        split_signature(text).is_some_and(|(_, signature)| signature == self.signature)
    }

    fn read_inner(
        &mut self,
        text: &[u8],
        signer: &DescriptorVerifier,
        now: UnixTime,
    ) -> Result<(), DescriptorError> {
        let inner = layer_items(text, "create2-formats")?;
        let mut sections = inner.chunk_by(|_, next| !next.is("introduction-point"));
        let header = sections.next().unwrap_or_default();
        items::one(header, "create2-formats", |item| item.args().find(|format| format == b"2"))?;
        if let Some(item) = items::optional(header, "intro-auth-required")? {
            item.arg(0)
                .filter(|kind| kind.starts_with(b"ed25519"))
                .ok_or(DescriptorError::Field("intro-auth-required"))?;
        }
        if let Some(item) = items::optional(header, "flow-control")? {
            self.listing.flow_control = parse_flow_control(item)?;
        }
        self.listing.single_onion = items::optional(header, "single-onion-service")?.is_some();
        self.wants_pow = header.iter().any(|item| item.is("pow-params"));

        for section in sections {
            let Ok((point, expires)) = IntroPoint::parse(section, signer, now) else { continue };
            if self.listing.points.len() == MAX_POINTS {
                return Err(DescriptorError::TooManyPoints);
            }
            self.listing.points.push(point);
            self.expires = self.expires.min(expires);
        }
        self.listing.points.shrink_to_fit();
        Ok(())
    }
}

/// What the last line signs, and its signature. Nothing may follow it, since that would not be covered.
fn split_signature(text: &[u8]) -> Option<(&[u8], [u8; 64])> {
    let (rest, encoded) = text.trim_ascii_end().split_last_chunk::<86>()?;
    let signed = rest.strip_suffix(b"signature ").filter(|signed| signed.ends_with(b"\n"))?;
    Some((signed, encoding::decode_array(encoded)?))
}

/// The SENDME increment, if the `flow-control` line offers version 2.
fn parse_flow_control(item: &Item<'_>) -> Result<Option<u8>, DescriptorError> {
    let increment = item.arg(1).and_then(number::<u8>).filter(|increment| *increment > 0);
    let (versions, increment) = item.arg(0).zip(increment).ok_or(DescriptorError::Field("flow-control"))?;
    Ok(encoding::versions_include(versions, 2).then_some(increment))
}

/// The items of a layer, which must start with the keyword `first`.
fn layer_items<'a>(text: &'a [u8], first: &'static str) -> Result<Vec<Item<'a>>, DescriptorError> {
    let items = items::parse(text)?;
    match items.first() {
        Some(item) if item.is(first) => Ok(items),
        _ => Err(DescriptorError::Field(first)),
    }
}

pub(super) struct MiddleLayer {
    pub ephemeral_key: [u8; 32],
    pub clients: Vec<ClientLine>,
    pub message: Vec<u8>,
}

impl MiddleLayer {
    fn parse(text: &[u8]) -> Result<Self, DescriptorError> {
        let middle = layer_items(text, "desc-auth-type")?;
        items::one(&middle, "desc-auth-type", |item| item.arg(0).filter(|kind| kind == b"x25519"))?;
        let ephemeral_key =
            items::one(&middle, "desc-auth-ephemeral-key", |item| encoding::decode_array(item.arg(0)?))?;
        let lines = middle.iter().filter(|item| item.is("auth-client")).map(parse_client_line);
        let clients = lines.collect::<Option<Vec<_>>>().filter(|clients| !clients.is_empty());
        let clients = clients.ok_or(DescriptorError::Field("auth-client"))?;
        let message = items::message(&middle, "encrypted")?;
        Ok(Self { ephemeral_key, clients, message })
    }
}

fn parse_client_line(item: &Item<'_>) -> Option<ClientLine> {
    let mut fields = item.args();
    Some(ClientLine {
        id: encoding::decode_array(fields.next()?)?,
        iv: encoding::decode_array(fields.next()?)?,
        encrypted_cookie: encoding::decode_array(fields.next()?)?,
    })
}

pub(super) const SIGNATURE_PREFIX: &[u8] = b"Tor onion service descriptor sig v3";
const SIGNING_CERT: &str = "descriptor-signing-key-cert";
