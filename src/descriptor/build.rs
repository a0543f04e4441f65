use std::time::Duration;

use curve25519_dalek::MontgomeryPoint;
use rand::{CryptoRng, RngExt};

use super::items::{write, write_block};
use super::{CERT_LABEL, IntroPoint, LIFETIME, Listing, MAX_POINTS, MESSAGE_LABEL, SIGNATURE_PREFIX};
use crate::crypto::{BlindedId, DescriptorKey, IdentityKey, Layer, LayerSecret, Subcredential, TimePeriod};
use crate::encoding;
use crate::time::UnixTime;

/// Writes the descriptors of one service for one period, laid out as tor does.
///
/// The signing key, its certificate and the certificates of each point are made once and reused, so a new
/// revision of the same points costs a single signature.
pub struct DescriptorSigner {
    blinded: BlindedId,
    subcredential: Subcredential,
    key: DescriptorKey,
    key_cert: [u8; 140],
    made: UnixTime,
    ephemeral_key: [u8; 32],
    /// Random stand-ins for authorized clients, which tor writes so that their number stays hidden.
    decoys: [[u8; 40]; 16],
    /// The points of the last descriptor, each with its signed lines.
    signed_points: Vec<(IntroPoint, Box<[u8]>)>,
}

impl DescriptorSigner {
    pub fn new(identity: &IdentityKey, period: TimePeriod, now: UnixTime, rng: &mut impl CryptoRng) -> Self {
        let (blinded, key) = (identity.blind(period), DescriptorKey::generate(rng));
        Self {
            blinded: blinded.id(),
            subcredential: identity.address().subcredential(&blinded.id()),
            key_cert: blinded.certify(&key, now + CERT_LIFETIME),
            key,
            made: now,
            ephemeral_key: MontgomeryPoint::mul_base_clamped(rng.random()).0,
            decoys: rng.random(),
            signed_points: Vec::new(),
        }
    }

    pub fn blinded(&self) -> &BlindedId {
        &self.blinded
    }

    /// Whether its certificates would outlast a descriptor uploaded now. They do for a whole ordinary period;
    /// a stalled consensus, a long `hsdir_interval` or a jump of the clock calls for a new signer.
    pub fn is_good_at(&self, now: UnixTime) -> bool {
        now + LIFETIME + Duration::from_hours(2) <= self.made + CERT_LIFETIME && self.made <= now + LIFETIME
    }

    /// Returns a descriptor shorter than `size_limit`, leaving out points from the end of the listing if it
    /// must, or `None` if not even one fits.
    pub fn build(
        &mut self,
        listing: &Listing,
        revision: u64,
        size_limit: usize,
        rng: &mut impl CryptoRng,
    ) -> Option<Vec<u8>> {
        self.sign_points(&listing.points[..listing.points.len().min(MAX_POINTS)]);
        let mut header = b"create2-formats 2\n".to_vec();
        if listing.single_onion {
            write(&mut header, &["single-onion-service\n"]);
        }
        if let Some(increment) = listing.flow_control {
            write(&mut header, &["flow-control 1-2 ", &increment.to_string(), "\n"]);
        }
        (1..=self.signed_points.len()).rev().find_map(|count| {
            let mut inner = header.clone();
            self.signed_points[..count].iter().for_each(|(_, lines)| inner.extend_from_slice(lines));
            Some(self.wrap(&inner, revision, rng)).filter(|text| text.len() < size_limit)
        })
    }

    fn sign_points(&mut self, points: &[IntroPoint]) {
        // tor rounds these down to the hour, and the signing key's certificate up.
        let expires = UnixTime(self.made.0 - self.made.0 % 3600) + CERT_LIFETIME;
        let mut known = std::mem::replace(&mut self.signed_points, Vec::with_capacity(points.len()));
        for point in points {
            self.signed_points.push(match known.iter().position(|(signed, _)| signed == point) {
                Some(index) => known.swap_remove(index),
                None => (point.clone(), point.encode(&self.key, expires)),
            });
        }
    }

    /// Puts the middle and outer layers around the text of an inner one.
    fn wrap(&self, inner: &[u8], revision: u64, rng: &mut impl CryptoRng) -> Vec<u8> {
        let secret = LayerSecret { blinded: &self.blinded, subcredential: &self.subcredential, revision };

        let mut middle = b"desc-auth-type x25519\ndesc-auth-ephemeral-key ".to_vec();
        write(&mut middle, &[&encoding::padded(&self.ephemeral_key), "\n"]);
        for decoy in &self.decoys {
            let [id, iv, cookie] = [&decoy[..8], &decoy[8..24], &decoy[24..]].map(encoding::unpadded);
            write(&mut middle, &["auth-client ", &id, " ", &iv, " ", &cookie, "\n"]);
        }
        write(&mut middle, &["encrypted\n"]);
        // tor ends this layer without a LF.
        write_block(&mut middle, MESSAGE_LABEL, &secret.seal(Layer::Inner, inner, rng));

        let mut outer = SIGNATURE_PREFIX.to_vec();
        let minutes = (LIFETIME.as_secs() / 60).to_string();
        write(
            &mut outer,
            &["hs-descriptor 3\ndescriptor-lifetime ", &minutes, "\ndescriptor-signing-key-cert\n"],
        );
        write_block(&mut outer, CERT_LABEL, &self.key_cert);
        write(&mut outer, &["\nrevision-counter ", &revision.to_string(), "\nsuperencrypted\n"]);
        write_block(&mut outer, MESSAGE_LABEL, &secret.seal(Layer::Middle, &middle, rng));
        outer.push(b'\n');
        let signature = encoding::unpadded(&self.key.sign(&outer));
        write(&mut outer, &["signature ", &signature, "\n"]);
        outer.drain(..SIGNATURE_PREFIX.len());
        outer
    }
}

const CERT_LIFETIME: Duration = Duration::from_hours(54);

#[cfg(test)]
mod tests;
