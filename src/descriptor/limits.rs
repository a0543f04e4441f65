//! The limits that clients and HSDirs put on a descriptor.

use std::time::Duration;

/// Clients reject a descriptor with more introduction points than this, though HSDirs store it.
pub const MAX_POINTS: usize = 20;

/// Descriptors must be shorter than this, unless the consensus sets `HSV3MaxDescriptorSize`.
pub const DEFAULT_SIZE_LIMIT: usize = 50_000;

/// How long an HSDir keeps a descriptor of ours. The same as tor's. Clients ignore it, and keep their copy until the
/// time period ends.
pub const LIFETIME: Duration = Duration::from_mins(180);
