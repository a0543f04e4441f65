//! Version 3 onion service descriptors (rend-spec, sections 2.4 and 2.5): text to a verified
//! [`Descriptor`], and a [`Listing`] to signed text.

mod build;
mod items;
mod point;
mod size;
mod verify;

use std::sync::Arc;

pub use build::DescriptorSigner;
pub use point::IntroPoint;
pub use size::{most_clients, points_that_fit};
pub use verify::{Descriptor, DescriptorError, DescriptorReader, Envelope};

use crate::crypto::ClientId;

/// Clients reject a descriptor with more introduction points than this, though HSDirs store it.
pub const MAX_POINTS: usize = 20;

/// Descriptors must be shorter than this, unless the consensus sets `HSV3MaxDescriptorSize`.
pub const DEFAULT_SIZE_LIMIT: usize = 50_000;

/// How long an HSDir keeps a descriptor of ours. The same as tor's.
pub const LIFETIME: std::time::Duration = std::time::Duration::from_mins(180);

/// What a descriptor tells its readers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    pub points: Vec<IntroPoint>,
    /// The SENDME increment, if congestion control (`flow-control` version 2) is on offer.
    pub flow_control: Option<u8>,
    pub single_onion: bool,
}

/// Who can read a descriptor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    #[default]
    Everyone,
    /// In order, each once. With none, nobody can read it.
    Clients(Arc<[ClientId]>),
}

impl Audience {
    pub fn clients(&self) -> Option<&[ClientId]> {
        match self {
            Self::Everyone => None,
            Self::Clients(clients) => Some(clients),
        }
    }

    /// With decoys. tor writes them in sixteens.
    fn client_lines(&self) -> usize {
        self.clients().map_or(0, <[_]>::len).max(1).next_multiple_of(16)
    }
}

const SIGNATURE_PREFIX: &[u8] = b"Tor onion service descriptor sig v3";
const CERT_LABEL: &str = "ED25519 CERT";
const MESSAGE_LABEL: &str = "MESSAGE";
