use std::sync::Arc;

use super::items::{self, Item};
use super::{CERT_LABEL, IntroPoint, Listing, MAX_POINTS, MESSAGE_LABEL, SIGNATURE_PREFIX};
use crate::crypto::{
    BlindedId, CertError, Certificate, ClientKey, ClientLine, Cookie, DescriptorVerifier, Layer, LayerSecret,
    OnionAddress, Subcredential, TimePeriod,
};
use crate::encoding::{self, number};
use crate::time::UnixTime;

/// Reads the descriptors of one address in one period, and no others.
pub struct DescriptorReader {
    pub(super) blinded: BlindedId,
    pub(super) subcredential: Subcredential,
    pub(super) access: Access,
}

/// Which inner layers a reader can open.
pub(super) enum Access {
    Public,
    /// Public ones too.
    Client(Arc<ClientKey>),
    /// Only those under this cookie.
    Cookie(Cookie),
}

/// A descriptor whose outer layer has passed every check, as an HSDir sees it.
pub struct Envelope {
    pub revision: u64,
    cert: Certificate<DescriptorVerifier>,
    signature: [u8; 64],
    message: Vec<u8>,
}

impl DescriptorReader {
    pub fn new(address: &OnionAddress, period: TimePeriod) -> Self {
        let blinded = address.blind(period);
        Self { blinded, subcredential: address.subcredential(&blinded), access: Access::Public }
    }

    pub fn with_client_key(self, key: Option<Arc<ClientKey>>) -> Self {
        Self { access: key.map_or(Access::Public, Access::Client), ..self }
    }

    pub fn blinded(&self) -> &BlindedId {
        &self.blinded
    }

    /// Checks every signature, certificate and MAC. As in tor's client, a faulty introduction point is left
    /// out, and any other fault rejects the whole.
    pub fn verify(&self, text: &[u8], now: UnixTime) -> Result<Descriptor, DescriptorError> {
        self.open(self.envelope(text, now)?, now)
    }

    pub fn envelope(&self, text: &[u8], now: UnixTime) -> Result<Envelope, DescriptorError> {
        let outer = layer_items(text, "hs-descriptor")?;
        items::one(&outer, "hs-descriptor", |item| item.arg(0).filter(|version| version == b"3"))?;
        items::one(&outer, "descriptor-lifetime", |item| number::<u32>(item.arg(0)?).filter(|&m| m <= 720))?;
        let revision = items::one(&outer, "revision-counter", |item| number(item.arg(0)?))?;
        let cert = items::one(&outer, SIGNING_CERT, |item| item.block(CERT_LABEL))?;
        let cert = self
            .blinded
            .check(cert, now)
            .map_err(|error| DescriptorError::Certificate(SIGNING_CERT, error))?;

        // Nothing may follow the signature, since it would not be covered.
        let (signed, signature) = items::one(&outer, "signature", |item| {
            let (signed, line) = text.split_at(item.offset);
            let encoded =
                line.trim_ascii_end().strip_prefix(b"signature ").filter(|text| text.len() == 86)?;
            Some((signed, encoding::decode_array(encoded)?))
        })?;
        if !cert.subject.accepts(&[SIGNATURE_PREFIX, signed].concat(), &signature) {
            return Err(DescriptorError::BadSignature);
        }
        let message = items::one(&outer, "superencrypted", |item| item.block(MESSAGE_LABEL))?.to_vec();
        Ok(Envelope { revision, cert, signature, message })
    }

    pub fn open(&self, envelope: Envelope, now: UnixTime) -> Result<Descriptor, DescriptorError> {
        let Envelope { revision, cert, signature, mut message } = envelope;
        let secret = LayerSecret { blinded: &self.blinded, subcredential: &self.subcredential, revision };
        let middle = secret.open(Layer::Middle, &mut message).map_err(|_| DescriptorError::Undecryptable)?;
        let Middle { ephemeral_key, clients, mut message } = Middle::parse(middle)?;
        let (cookie, closed) = match &self.access {
            Access::Public => (None, DescriptorError::Restricted),
            Access::Cookie(cookie) => (Some(cookie.clone()), DescriptorError::Restricted),
            Access::Client(key) => {
                (key.open(&ephemeral_key, &self.subcredential, &clients), DescriptorError::WrongClientKey)
            }
        };
        let inner = secret.open(Layer::Inner(cookie.as_ref()), &mut message).map_err(|_| closed)?;

        let mut descriptor = Descriptor {
            revision,
            signing_key_expires: cert.expires,
            expires: cert.expires,
            listing: Listing::default(),
            wants_pow: false,
            restricted: cookie.is_some(),
            signature,
        };
        descriptor.read_inner(inner, &cert.subject, now)?;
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
        text.trim_ascii_end().last_chunk::<86>().and_then(|tail| encoding::decode_array(tail))
            == Some(self.signature)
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
            let increment = item.arg(1).and_then(number::<u8>).filter(|&increment| increment > 0);
            let (versions, increment) =
                item.arg(0).zip(increment).ok_or(DescriptorError::Field("flow-control"))?;
            self.listing.flow_control = encoding::versions_include(versions, 2).then_some(increment);
        }
        self.listing.single_onion = items::optional(header, "single-onion-service")?.is_some();
        self.wants_pow = header.iter().any(|item| item.is("pow-params"));

        let signer = signer
            .checker(inner.iter().filter_map(|item| item.block(CERT_LABEL)).take(2 * MAX_POINTS).collect());
        for (point, expires) in sections.filter_map(|section| IntroPoint::parse(section, &signer, now).ok()) {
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

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DescriptorError {
    #[error("its `{0}` line is missing, misplaced, repeated or malformed")]
    Field(&'static str),
    #[error("it has a broken BEGIN/END block")]
    BrokenBlock,
    #[error("its {0} {1}")]
    Certificate(&'static str, CertError),
    #[error("its signature is wrong")]
    BadSignature,
    #[error("its outer encryption does not open")]
    Undecryptable,
    #[error("only authorized clients can read it, and no `client-key` is given")]
    Restricted,
    #[error("only authorized clients can read it, and the `client-key` is not one of theirs")]
    WrongClientKey,
    #[error("it has more than {MAX_POINTS} introduction points")]
    TooManyPoints,
}

impl DescriptorError {
    /// The descriptor is sound, but not meant for this reader.
    pub fn is_about_access(&self) -> bool {
        matches!(self, Self::Restricted | Self::WrongClientKey)
    }
}

fn layer_items<'a>(text: &'a [u8], first: &'static str) -> Result<Vec<Item<'a>>, DescriptorError> {
    let items = items::parse(text)?;
    match items.first() {
        Some(item) if item.is(first) => Ok(items),
        _ => Err(DescriptorError::Field(first)),
    }
}

struct Middle {
    ephemeral_key: [u8; 32],
    clients: Vec<ClientLine>,
    message: Vec<u8>,
}

impl Middle {
    fn parse(text: &[u8]) -> Result<Self, DescriptorError> {
        let middle = layer_items(text, "desc-auth-type")?;
        items::one(&middle, "desc-auth-type", |item| item.arg(0).filter(|kind| kind == b"x25519"))?;
        let clients = middle.iter().filter(|item| item.is("auth-client")).map(|item| {
            let mut fields = item.args();
            Some(ClientLine {
                id: encoding::decode_array(fields.next()?)?,
                iv: encoding::decode_array(fields.next()?)?,
                sealed_cookie: encoding::decode_array(fields.next()?)?,
            })
        });
        let clients = clients.collect::<Option<Vec<_>>>().filter(|clients| !clients.is_empty());
        Ok(Self {
            ephemeral_key: items::one(&middle, "desc-auth-ephemeral-key", |item| {
                encoding::decode_array(item.arg(0)?)
            })?,
            clients: clients.ok_or(DescriptorError::Field("auth-client"))?,
            message: items::one(&middle, "encrypted", |item| item.block(MESSAGE_LABEL))?.to_vec(),
        })
    }
}

const SIGNING_CERT: &str = "descriptor-signing-key-cert";
