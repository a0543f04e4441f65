//! Version 3 onion service descriptors (rend-spec, sections 2.4 and 2.5): text to a verified
//! [`Descriptor`], and a [`Listing`] to signed text.

mod audience;
mod build;
mod error;
mod items;
mod limits;
mod listing;
mod marks;
mod point;
mod size;
mod verify;

pub use audience::Audience;
pub use build::{DescriptorSigner, ServedDescriptor};
pub use error::DescriptorError;
pub use limits::{DEFAULT_SIZE_LIMIT, LIFETIME, MAX_POINTS};
pub use listing::Listing;
pub use marks::Marks;
pub use point::IntroPoint;
pub use size::{most_clients, points_that_fit};
pub use verify::{Descriptor, DescriptorReader};
