//! Notes that a publisher leaves in its descriptors for whoever next has its key.
//!
//! A mark stands for one address, and takes the place of the random client id in a decoy `auth-client` line. It is a
//! keyed hash, so without the frontend's key it cannot be told from that id.

use crate::crypto::{ClientLine, MarkKey, OnionAddress, PeriodKey};

/// The client ids of one descriptor, any of which may be a mark.
#[derive(Clone)]
pub struct Marks {
    key: MarkKey,
    ephemeral_key: [u8; 32],
    ids: Box<[[u8; 8]]>,
}

impl Marks {
    pub(super) fn new(key: &PeriodKey, ephemeral_key: [u8; 32], lines: &[ClientLine]) -> Self {
        Self { key: key.marking.clone(), ephemeral_key, ids: lines.iter().map(|line| line.id).collect() }
    }

    pub fn has(&self, address: OnionAddress) -> bool {
        self.ids.contains(&self.id_for(address))
    }

    pub(super) fn id_for(&self, address: OnionAddress) -> [u8; 8] {
        self.key.mark(&self.ephemeral_key, address)
    }
}
