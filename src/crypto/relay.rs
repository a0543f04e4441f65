//! The identity by which the consensus and the control port name a relay.

use std::fmt;

use data_encoding::HEXUPPER_PERMISSIVE;

/// The digest of a relay's RSA identity key. Shown as its fingerprint: 40 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelayId(pub [u8; 20]);

impl RelayId {
    pub fn from_hex(text: &[u8]) -> Option<Self> {
        if text.len() != 40 {
            return None;
        }
        let mut id = [0; 20];
        HEXUPPER_PERMISSIVE.decode_mut(text, &mut id).ok()?;
        Some(Self(id))
    }
}

impl fmt::Display for RelayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HEXUPPER_PERMISSIVE.encode_mut_str(&self.0, &mut [0; 40]))
    }
}

impl fmt::Debug for RelayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
