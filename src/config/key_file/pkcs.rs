//! PKCS#8 (RFC 8410), which onionbalance and OpenSSL write.

use memchr::memmem;
use pkcs8::der::Decode;
use pkcs8::der::asn1::OctetStringRef;
use pkcs8::{ObjectIdentifier, PrivateKeyInfoRef};
use zeroize::Zeroizing;

use super::error::KeyFileError;
use super::secret::{Found, Secret};

/// Whether `bytes` start as an Ed25519 key does, in DER.
pub(super) fn is_in(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x30")
        && memmem::find(bytes, ED25519.as_bytes()).is_some_and(|at| at < V1_HEADER.len())
}

pub(super) fn read(der: &[u8]) -> Result<Found, KeyFileError> {
    if let Some((seed, rest)) = der.strip_prefix(OLD_RING_HEADER).and_then(|rest| rest.split_at_checked(32))
        && let Some(public) = rest.strip_prefix(OLD_RING_PUBLIC_KEY)
    {
        return Found::with_public_key(Secret::seed(seed)?, public);
    }
    let info = PrivateKeyInfoRef::from_der(der).map_err(|_| KeyFileError::Damaged)?;
    match info.algorithm.oid {
        ED25519 => {}
        RSA => return Err(KeyFileError::Rsa),
        _ => return Err(KeyFileError::OtherKind),
    }
    let seed = <&OctetStringRef>::from_der(info.private_key.as_bytes()).map_err(|_| KeyFileError::Damaged)?;
    let secret = Secret::seed(seed.as_bytes())?;
    match info.public_key {
        Some(public) => Found::with_public_key(secret, public.raw_bytes()),
        None => Ok(secret.into()),
    }
}

pub(super) fn pem(seed: &[u8; 32]) -> Zeroizing<String> {
    let der = Zeroizing::new([V1_HEADER, seed].concat());
    let pem = pkcs8::der::pem::encode_string("PRIVATE KEY", pkcs8::LineEnding::LF, &der);
    Zeroizing::new(pem.expect("the label and the length are fixed and valid"))
}

/// All that precedes the seed in a version 1 document.
const V1_HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const OLD_RING_HEADER: &[u8] = b"\x30\x53\x02\x01\x01\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// Old versions of ring tag the public key explicitly, which the RFC and so the parser do not allow.
const OLD_RING_PUBLIC_KEY: &[u8] = b"\xa1\x23\x03\x21\x00";
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");
const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
