//! The content of a descriptor's inner layer.

use super::point::IntroPoint;

/// The introduction points that a descriptor lists, and the options that hold for all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    pub points: Vec<IntroPoint>,
    /// The SENDME increment, if congestion control (`flow-control` version 2) is on offer.
    pub flow_control: Option<u8>,
    pub single_onion: bool,
}
