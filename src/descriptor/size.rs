//! How much fits in a descriptor, worked out without building one.

use super::audience::Audience;
use super::point::{IntroPoint, MAX_LINK_SPECIFIERS};
use super::{DEFAULT_SIZE_LIMIT, MAX_POINTS};
use crate::crypto::Layer;

/// How many of `points`, whichever they are, keep a descriptor shorter than `size_limit`.
pub fn points_that_fit<'a>(
    points: impl Iterator<Item = &'a IntroPoint>,
    audience: &Audience,
    size_limit: usize,
) -> usize {
    let longest_specifiers = points.map(|point| point.link_specifiers.len()).max().unwrap_or(0);
    (1..=MAX_POINTS)
        .rfind(|&count| size(count, longest_specifiers, audience.client_lines()) < size_limit)
        .unwrap_or(0)
}

/// The most authorized clients with which one introduction point still fits.
pub fn most_clients() -> usize {
    let fits = |lines: &usize| size(1, MAX_LINK_SPECIFIERS, *lines) < DEFAULT_SIZE_LIMIT;
    (16..).step_by(16).take_while(fits).last().unwrap_or(0)
}

/// The size of a descriptor that has every option and the longest revision counter. `link_specifiers` is their
/// length in bytes, for each point.
pub(super) fn size(points: usize, link_specifiers: usize, client_lines: usize) -> usize {
    let base64 = |bytes: usize| bytes.div_ceil(3) * 4;
    let block = |bytes: usize| BLOCK_FRAME + base64(bytes) + base64(bytes).div_ceil(64);
    let inner = INNER_HEADER + points * (POINT + base64(link_specifiers));
    let middle = MIDDLE_HEADER + client_lines * CLIENT_LINE + block(Layer::Inner(None).encrypted_size(inner));
    OUTER + block(Layer::Middle.encrypted_size(middle))
}

// The bytes of each part, less what varies. A test holds them against real descriptors.
const BLOCK_FRAME: usize = 45;
const INNER_HEADER: usize = 60;
const POINT: usize = 654;
const MIDDLE_HEADER: usize = 101;
const CLIENT_LINE: usize = 70;
const OUTER: usize = 466;
