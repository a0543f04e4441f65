//! tor's Ed25519 certificates (cert-spec, section 2.1).

use ed25519_dalek::{Signature, Verifier, VerifyingKey};

use super::blinding::BlindedVerifier;
use super::curve::sound_ed25519;
use super::descriptor_key::{DescriptorKey, DescriptorVerifier};
use super::keys::BlindedKey;
use crate::time::UnixTime;

/// A certificate as we issue it, with the one extension that tor writes.
pub type SignedCert = [u8; LENGTH];

/// What a certificate vouches for. Only a check of its signature makes one.
#[derive(Debug, PartialEq, Eq)]
pub struct Certificate<Subject> {
    subject: Subject,
    expires: UnixTime,
}

impl<Subject> Certificate<Subject> {
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    pub fn expires(&self) -> UnixTime {
        self.expires
    }
}

/// The certificates of an introduction point, both signed by the descriptor signing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertKind {
    AuthKey = 0x09,
    EncKey = 0x0b,
}

impl BlindedKey {
    pub fn certify(&self, key: &DescriptorKey, expires: UnixTime) -> SignedCert {
        let body = body(self.0.public(), SIGNING_KEY_KIND, &key.public(), expires);
        with_signature(&body, &self.0.sign(&body))
    }
}

impl BlindedVerifier {
    pub fn check(&self, bytes: &[u8], now: UnixTime) -> Result<Certificate<DescriptorVerifier>, CertError> {
        let Certificate { subject, expires } = check(&self.key, SIGNING_KEY_KIND, bytes, now)?;
        let key = sound_ed25519(&subject).ok_or(CertError::Malformed)?;
        Ok(Certificate { subject: DescriptorVerifier(key), expires })
    }
}

impl DescriptorKey {
    pub fn certify(&self, kind: CertKind, subject: &[u8; 32], expires: UnixTime) -> SignedCert {
        let body = body(&self.public(), kind as u8, subject, expires);
        with_signature(&body, &self.sign(&body))
    }
}

impl DescriptorVerifier {
    pub fn check(
        &self,
        kind: CertKind,
        bytes: &[u8],
        now: UnixTime,
    ) -> Result<Certificate<[u8; 32]>, CertError> {
        check(&self.0, kind as u8, bytes, now)
    }
}

fn check(
    signer: &VerifyingKey,
    kind: u8,
    bytes: &[u8],
    now: UnixTime,
) -> Result<Certificate<[u8; 32]>, CertError> {
    let (signed, signature) = bytes.split_last_chunk().ok_or(CertError::Malformed)?;
    // No signer is of small order. `verify` compares the bytes of `R` as tor does, and is stricter about `s`.
    signer.verify(signed, &Signature::from_bytes(signature)).map_err(|_| CertError::BadSignature)?;
    let fields = Fields::parse(signed)
        .filter(|fields| fields.signer == signer.as_bytes())
        .ok_or(CertError::Malformed)?;
    if fields.kind != kind {
        return Err(CertError::WrongKind);
    }
    if now > fields.expires {
        return Err(CertError::Expired(fields.expires));
    }
    Ok(Certificate { subject: *fields.subject, expires: fields.expires })
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CertError {
    #[error("is malformed")]
    Malformed,
    #[error("is of the wrong type")]
    WrongKind,
    #[error("is not signed by the right key")]
    BadSignature,
    #[error("expired at {0} UTC")]
    Expired(UnixTime),
}

/// All that the signature covers. It rounds `expires` up to the hour, the format's unit.
fn body(signer: &[u8; 32], kind: u8, subject: &[u8; 32], expires: UnixTime) -> [u8; BODY_LENGTH] {
    let hours = u32::try_from(expires.0.div_ceil(3600)).unwrap_or(u32::MAX);
    let mut body = [0; BODY_LENGTH];
    body[..2].copy_from_slice(&[VERSION, kind]);
    body[2..6].copy_from_slice(&hours.to_be_bytes());
    body[6] = KEY_TYPE_ED25519;
    body[7..39].copy_from_slice(subject);
    // One extension: 32 bytes long, naming the signer, with no flags.
    body[39..44].copy_from_slice(&[1, 0, 32, SIGNER_EXTENSION, 0]);
    body[44..].copy_from_slice(signer);
    body
}

fn with_signature(body: &[u8; BODY_LENGTH], signature: &[u8; 64]) -> SignedCert {
    let mut cert = [0; LENGTH];
    cert[..BODY_LENGTH].copy_from_slice(body);
    cert[BODY_LENGTH..].copy_from_slice(signature);
    cert
}

struct Fields<'a> {
    kind: u8,
    expires: UnixTime,
    subject: &'a [u8; 32],
    signer: &'a [u8],
}

impl<'a> Fields<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[VERSION, kind, hours @ .., _key_type], rest) = bytes.split_first_chunk::<7>()? else {
            return None;
        };
        let (subject, rest) = rest.split_first_chunk()?;
        let (&extensions, mut rest) = rest.split_first()?;
        let mut signer = None;
        for _ in 0..extensions {
            let (&[high, low, extension, flags], body) = rest.split_first_chunk()?;
            let (data, after) = body.split_at_checked(usize::from(u16::from_be_bytes([high, low])))?;
            rest = after;
            match extension {
                SIGNER_EXTENSION if signer.is_none() => signer = Some(data),
                SIGNER_EXTENSION => return None,
                _ if flags & AFFECTS_VALIDATION != 0 => return None,
                _ => {}
            }
        }
        if !rest.is_empty() {
            return None;
        }
        let expires = UnixTime(u64::from(u32::from_be_bytes(hours)) * 3600);
        Some(Self { kind, expires, subject, signer: signer? })
    }
}

const BODY_LENGTH: usize = 76;
const LENGTH: usize = BODY_LENGTH + Signature::BYTE_SIZE;
const VERSION: u8 = 1;
const SIGNING_KEY_KIND: u8 = 0x08;
const KEY_TYPE_ED25519: u8 = 1;
const SIGNER_EXTENSION: u8 = 4;
const AFFECTS_VALIDATION: u8 = 1;

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;
    use curve25519_dalek::{EdwardsPoint, Scalar};
    use rand::SeedableRng;
    use sha2::{Digest, Sha512};

    use super::*;

    fn setup() -> (DescriptorKey, DescriptorVerifier, SignedCert) {
        let key = DescriptorKey::generate(&mut rand::rngs::StdRng::seed_from_u64(1));
        let verifier = DescriptorVerifier(VerifyingKey::from_bytes(&key.public()).unwrap());
        let cert = key.certify(CertKind::AuthKey, &[9; 32], UnixTime(3601));
        (key, verifier, cert)
    }

    #[test]
    fn holds_for_its_kind_until_the_hour_is_over() {
        let (_, verifier, cert) = setup();
        let expires = UnixTime(7200);
        assert_eq!(
            verifier.check(CertKind::AuthKey, &cert, expires),
            Ok(Certificate { subject: [9; 32], expires })
        );
        assert_eq!(
            verifier.check(CertKind::AuthKey, &cert, UnixTime(7201)),
            Err(CertError::Expired(expires))
        );
        assert_eq!(verifier.check(CertKind::EncKey, &cert, expires), Err(CertError::WrongKind));
    }

    #[test]
    fn any_change_or_cut_is_refused() {
        let (_, verifier, cert) = setup();
        for index in 0..LENGTH {
            let mut changed = cert;
            changed[index] ^= 1;
            assert!(verifier.check(CertKind::AuthKey, &changed, UnixTime(0)).is_err());
            assert!(verifier.check(CertKind::AuthKey, &cert[..index], UnixTime(0)).is_err());
        }
    }

    /// tor compares the bytes of `R`, and so refuses one that is off by a point of small order.
    #[test]
    fn a_signature_that_only_a_batch_would_pass_is_refused() {
        let (secret, nonce) = (Scalar::from(5_u8), Scalar::from(7_u8));
        let key = VerifyingKey::from(EdwardsPoint::mul_base(&secret));
        let body = body(key.as_bytes(), CertKind::AuthKey as u8, &[9; 32], UnixTime(3600));
        for (index, torsion) in EIGHT_TORSION.iter().enumerate() {
            let r = (EdwardsPoint::mul_base(&nonce) + torsion).compress().0;
            let hash = Sha512::digest([&r, key.as_bytes(), &body[..]].concat());
            let s = nonce + Scalar::from_bytes_mod_order_wide(&hash.into()) * secret;
            let cert = [&body[..], &r, s.as_bytes()].concat();
            assert_eq!(
                DescriptorVerifier(key).check(CertKind::AuthKey, &cert, UnixTime(0)).is_ok(),
                index == 0
            );
        }
    }

    #[test]
    fn extension_rules_hold_under_a_good_signature() {
        let (key, verifier, cert) = setup();
        let accepts = |count: u8, extra: &[u8]| {
            let mut body = [&cert[..76], extra].concat();
            body[39] = count;
            body.extend(key.sign(&body));
            verifier.check(CertKind::AuthKey, &body, UnixTime(0)).is_ok()
        };
        assert!(accepts(2, &[0, 1, 77, 0, 0]), "an unknown extension is harmless");
        assert!(!accepts(2, &[0, 1, 77, 1, 0]), "unless it affects validation");
        assert!(!accepts(2, &cert[40..76]), "the signer is named twice");
        assert!(!accepts(1, &[0]), "a trailing byte");
    }
}
