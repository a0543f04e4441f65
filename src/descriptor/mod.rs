//! Version 3 onion service descriptors (rend-spec, sections 2.4 and 2.5): text to a verified
//! [`Descriptor`], and a [`Listing`] to signed text.

mod audience;
mod build;
mod items;
mod marks;
mod point;
mod size;
mod verify;

pub use audience::Audience;
pub use build::{DescriptorSigner, ServedDescriptor};
pub use marks::Marks;
pub use point::IntroPoint;
pub use size::{most_clients, points_that_fit};
pub use verify::{Descriptor, DescriptorReader};

use std::time::Duration;

use crate::crypto::CertError;

/// The introduction points that a descriptor lists, and the options that hold for all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    pub points: Vec<IntroPoint>,
    /// The SENDME increment, if congestion control (`flow-control` version 2) is on offer.
    pub flow_control: Option<u8>,
    pub single_onion: bool,
}

/// Clients reject a descriptor with more introduction points than this, though HSDirs store it.
pub const MAX_POINTS: usize = 20;

/// Descriptors must be shorter than this, unless the consensus sets `HSV3MaxDescriptorSize`.
pub const DEFAULT_SIZE_LIMIT: usize = 50_000;

/// How long an HSDir keeps a descriptor of ours. The same as tor's. Clients ignore it, and keep their copy until the
/// time period ends.
pub const LIFETIME: Duration = Duration::from_mins(180);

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
