//! Onion addresses, and their encoding (rend-spec, section 6).

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use curve25519_dalek::edwards::{CompressedEdwardsY, EdwardsPoint};
use curve25519_dalek::traits::IsIdentity;
use data_encoding::BASE32_NOPAD;
use ed25519_dalek::VerifyingKey;
use rand::{CryptoRng, RngExt};

use super::descriptor_key::DescriptorKey;
use super::primitives::sha3;

/// A v3 onion address: an identity public key (`KP_hs_id`) known to be a point of prime order.
///
/// Shown with `.onion`; parsed with or without it, in either case.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct OnionAddress([u8; 32]);

impl OnionAddress {
    /// `key` must be a non-zero multiple of the base point.
    pub(super) fn from_verifying_key(key: &VerifyingKey) -> Self {
        Self(key.to_bytes())
    }

    /// `None` unless it is a point of prime order. Blinding reduces its factor modulo that order.
    pub fn from_public_key(key: [u8; 32]) -> Option<Self> {
        let point = CompressedEdwardsY(key).decompress()?;
        (!point.is_identity() && point.is_torsion_free()).then_some(Self(key))
    }

    /// A valid address that belongs to nobody.
    pub fn throwaway(rng: &mut impl CryptoRng) -> Self {
        Self(DescriptorKey::from_seed(&rng.random()).public())
    }

    /// The key that `text` spells, without the costly check that it is a usable one. Enough to look up an
    /// address that is already known.
    pub fn key_of(text: &str) -> Result<[u8; 32], AddressError> {
        let upper = text.to_ascii_uppercase();
        let bare = upper.strip_suffix(".ONION").unwrap_or(&upper);
        if let Some(stray) = bare.chars().find(|c| !matches!(c, 'A'..='Z' | '2'..='7')) {
            return Err(AddressError::Character(stray.to_ascii_lowercase()));
        }
        let mut bytes = [0; 35];
        match bare.len() {
            56 => BASE32_NOPAD.decode_mut(bare.as_bytes(), &mut bytes).map_err(|_| AddressError::Checksum)?,
            16 => return Err(AddressError::Version2),
            length => return Err(AddressError::Length(length)),
        };
        let [key @ .., sum0, sum1, version] = bytes;
        if version != VERSION || checksum(&key) != [sum0, sum1] {
            return Err(AddressError::Checksum);
        }
        Ok(key)
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The 56 characters without `.onion`, as the control port wants them.
    pub fn bare(&self) -> String {
        let mut text = BASE32_NOPAD.encode(&[&self.0[..], &checksum(&self.0), &[VERSION]].concat());
        text.make_ascii_lowercase();
        text
    }

    pub(super) fn point(&self) -> EdwardsPoint {
        CompressedEdwardsY(self.0).decompress().expect("every constructor starts from a point")
    }
}

impl FromStr for OnionAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        Self::from_public_key(Self::key_of(text)?).ok_or(AddressError::NotAKey)
    }
}

/// The order of the bytes. Addresses are the keys of most tables, and they compare fastest as numbers.
impl Ord for OnionAddress {
    fn cmp(&self, other: &Self) -> Ordering {
        let numbers = |key: [u8; 32]| [0, 1].map(|half| u128::from_be_bytes(key.as_chunks().0[half]));
        numbers(self.0).cmp(&numbers(other.0))
    }
}

impl PartialOrd for OnionAddress {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Borrow<[u8; 32]> for OnionAddress {
    fn borrow(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for OnionAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.onion", self.bare())
    }
}

impl fmt::Debug for OnionAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("it is a v2 address, which Tor no longer serves")]
    Version2,
    #[error("it has {0} characters before .onion, not 56")]
    Length(usize),
    #[error("it contains {0:?}, and addresses have only a-z and 2-7")]
    Character(char),
    #[error("its checksum is wrong, so a character is mistyped")]
    Checksum,
    #[error("it does not hold a usable public key")]
    NotAKey,
}

fn checksum(key: &[u8; 32]) -> [u8; 2] {
    let [first, second, ..] = sha3(&[b".onion checksum", key, &[VERSION]]);
    [first, second]
}

const VERSION: u8 = 3;

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::{ED25519_BASEPOINT_POINT, EIGHT_TORSION};
    use hex_literal::hex;

    use super::*;

    // From tor's test_hs_common.c.
    const VALID: &str = "25njqamcweflpvkl73j4szahhihoc4xt3ktcgjnpaingr5yhkenl5sid";

    #[test]
    fn matches_tor() {
        let address: OnionAddress = VALID.parse().unwrap();
        assert_eq!(address.0, hex!("d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a"));
        assert_eq!(address.to_string(), format!("{VALID}.onion"));
        assert_eq!(address.to_string().to_uppercase().parse(), Ok(address));
    }

    /// A table of addresses can be searched by a bare key only if the two sort alike.
    #[test]
    fn addresses_sort_as_their_bytes() {
        let keys = (0..32).map(|place| std::array::from_fn(|index| u8::from(index == place)));
        for one in keys.clone() {
            for other in keys.clone() {
                assert_eq!(OnionAddress(one).cmp(&OnionAddress(other)), one.cmp(&other));
            }
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, error) in [
            ("l5satjgud6gucryazcyvyvhuxhr74u6ygigiuyixe3a6ysis67ororad", AddressError::Checksum),
            ("expyuzz4wqqyqhjn.onion", AddressError::Version2),
            (&VALID[1..], AddressError::Length(55)),
            (&VALID.replace('l', "1"), AddressError::Character('1')),
            (&VALID.replace('a', "ä"), AddressError::Character('ä')),
        ] {
            assert_eq!(text.parse::<OnionAddress>(), Err(error));
        }
    }

    #[test]
    fn keys_outside_the_prime_order_group_are_refused() {
        let mut off_curve = [0; 32];
        off_curve[0] = 2;
        let mixed = ED25519_BASEPOINT_POINT + EIGHT_TORSION[1];
        for key in [off_curve, EIGHT_TORSION[0].compress().0, mixed.compress().0] {
            assert_eq!(OnionAddress(key).bare().parse::<OnionAddress>(), Err(AddressError::NotAKey));
        }
    }
}
