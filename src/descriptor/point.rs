//! One introduction point, as the inner layer lists it.

use super::items::{CERT_LABEL, Item};
use super::{DescriptorError, items};
use crate::crypto::{
    CertKind, DescriptorKey, DescriptorVerifier, RelayId, SignedCert, is_sound_ed25519, is_sound_x25519,
    x25519_as_ed25519,
};
use crate::encoding;
use crate::time::UnixTime;

/// A relay at which a backend waits for visitors, with the keys that a visitor needs there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IntroPoint {
    /// Identifies the point: a backend that starts again on the same relay has a new one.
    pub auth_key: [u8; 32],
    pub relay: RelayId,
    /// How to reach the relay, passed on byte for byte.
    pub link_specifiers: Box<[u8]>,
    /// The relay's X25519 key.
    pub onion_key: [u8; 32],
    /// The backend's X25519 key.
    pub enc_key: [u8; 32],
    /// `enc_key` as an Edwards point, the form that its certificate holds.
    pub enc_key_edwards: [u8; 32],
}

impl IntroPoint {
    /// Reads the items from one `introduction-point` line up to the next. Also returns when the earlier of
    /// its certificates expires.
    ///
    /// tor skips a faulty point, but Arti rejects the whole descriptor for it. So all that we pass on is checked
    /// here by Arti's rules too: the framing of the link specifiers, and that both of the backend's keys are on the
    /// curve. No key may be of small order either.
    pub(super) fn parse(
        items: &[Item<'_>],
        signer: &DescriptorVerifier,
        now: UnixTime,
    ) -> Result<(Self, UnixTime), DescriptorError> {
        // Only the backend's RSA key could certify such a point for our signing key.
        if items.iter().any(|item| item.is("legacy-key")) {
            return Err(DescriptorError::Field("legacy-key"));
        }
        let (relay, link_specifiers) = items::one(items, "introduction-point", |item| {
            let bytes = encoding::decode(item.arg(0)?)?;
            Some((reachable_relay(&bytes)?, bytes.into()))
        })?;
        let onion_key = ntor_key(items, "onion-key")?;
        let enc_key = ntor_key(items, "enc-key")?;
        let certified = |keyword, kind| {
            let bytes = items::one(items, keyword, |item| item.block(CERT_LABEL))?;
            signer.check(kind, bytes, now).map_err(|error| DescriptorError::Certificate(keyword, error))
        };
        let auth = certified("auth-key", CertKind::AuthKey)?;
        let enc = certified("enc-key-cert", CertKind::EncKey)?;
        let auth_key = *auth.subject();
        if !is_sound_ed25519(&auth_key) {
            return Err(DescriptorError::Field("auth-key"));
        }
        if !is_sound_x25519(&onion_key) {
            return Err(DescriptorError::Field("onion-key"));
        }
        // Arti compares the certified key with `enc-key`. tor does not, and stem certifies another.
        let enc_key_edwards = x25519_as_ed25519(&enc_key).ok_or(DescriptorError::Field("enc-key"))?;
        let point = Self { auth_key, relay, link_specifiers, onion_key, enc_key, enc_key_edwards };
        Ok((point, auth.expires().min(enc.expires())))
    }

    /// The keys that its two certificates vouch for.
    pub(super) fn certified_keys(&self) -> [[u8; 32]; 2] {
        [self.auth_key, self.enc_key_edwards]
    }

    pub(super) fn certify(&self, signer: &DescriptorKey, expires: UnixTime) -> [SignedCert; 2] {
        let auth = signer.certify(CertKind::AuthKey, &self.auth_key, expires);
        [auth, signer.certify(CertKind::EncKey, &self.enc_key_edwards, expires)]
    }

    pub(super) fn encode(&self, [auth, enc]: &[SignedCert; 2]) -> String {
        [
            ["introduction-point ", &encoding::padded(&self.link_specifiers), "\n"],
            ["onion-key ntor ", &encoding::padded(&self.onion_key), "\n"],
            ["auth-key\n", &items::block(CERT_LABEL, auth), "\n"],
            ["enc-key ntor ", &encoding::padded(&self.enc_key), "\n"],
            ["enc-key-cert\n", &items::block(CERT_LABEL, enc), "\n"],
        ]
        .as_flattened()
        .concat()
    }
}

/// The one `ntor` key under `keyword`. Keys of other types may stand beside it.
fn ntor_key(items: &[Item<'_>], keyword: &'static str) -> Result<[u8; 32], DescriptorError> {
    let mut found = items.iter().filter(|item| item.is(keyword) && item.arg(0) == Some(b"ntor"));
    let only = found.next().filter(|_| found.next().is_none());
    only.and_then(|item| encoding::decode_array(item.arg(1)?)).ok_or(DescriptorError::Field(keyword))
}

/// The relay that the link specifiers name, if they are well formed and hold all that a client needs.
fn reachable_relay(bytes: &[u8]) -> Option<RelayId> {
    if bytes.len() > MAX_LINK_SPECIFIERS {
        return None;
    }
    let (&count, mut rest) = bytes.split_first()?;
    let mut has_ipv4 = false;
    let mut relay = None;
    for _ in 0..count {
        let (&[kind, length], body) = rest.split_first_chunk()?;
        let (data, after) = body.split_at_checked(length.into())?;
        rest = after;
        match (kind, length) {
            (RSA_ID | ED25519_ID, _) if data.iter().all(|byte| *byte == 0) => return None,
            (IPV4, 6) => has_ipv4 = true,
            // A second identity could get round the rule of one point per relay.
            (RSA_ID, _) if relay.is_none() => relay = Some(RelayId(data.try_into().ok()?)),
            (IPV6, 18) | (ED25519_ID, 32) => {}
            (IPV4 | IPV6 | RSA_ID | ED25519_ID, _) => return None,
            _ => {}
        }
    }
    if has_ipv4 && rest.is_empty() { relay } else { None }
}

const IPV4: u8 = 0;
const IPV6: u8 = 1;
const RSA_ID: u8 = 2;
const ED25519_ID: u8 = 3;
/// tor writes 85 bytes at most. At this cap 20 points still fit, so no backend can crowd out the others.
pub(super) const MAX_LINK_SPECIFIERS: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_specifiers_need_an_ipv4_address_and_one_identity() {
        let ipv4 = &[0, 6, 127, 0, 0, 1, 0, 80][..];
        let id = &[&[2, 20][..], &[7; 20]].concat()[..];
        let relay = |parts: &[&[u8]]| reachable_relay(&[&[parts.len() as u8][..], &parts.concat()].concat());
        assert_eq!(relay(&[ipv4, id, &[99, 1, 0]]), Some(RelayId([7; 20])));
        assert_eq!(relay(&[ipv4]), None);
        assert_eq!(relay(&[ipv4, &[&[2, 20][..], &[0; 20]].concat()]), None);
        assert_eq!(relay(&[ipv4, id, &[&[3, 32][..], &[0; 32]].concat()]), None);
        assert_eq!(relay(&[id]), None);
        assert_eq!(relay(&[ipv4, id, id]), None);
        assert_eq!(relay(&[ipv4, id, &[3, 1, 0]]), None);
        assert_eq!(relay(&[ipv4, id, &[99, 9, 0]]), None);
        assert_eq!(relay(&[ipv4, id, &[&[99, 255][..], &[0; 255]].concat()]), None);
    }
}
