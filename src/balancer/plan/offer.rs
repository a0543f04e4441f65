//! What a plan is made from: each backend's introduction points and weight, and the limits of the network.

use crate::crypto::OnionAddress;
use crate::descriptor::Listing;

/// A backend that may be listed, with what its own descriptor lists.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub address: OnionAddress,
    /// Never zero.
    pub weight: u32,
    pub listing: &'a Listing,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// How many HSDirs clients fetch from: `hsdir_n_replicas` times `hsdir_spread_fetch`.
    pub hsdirs: usize,
    /// The most introduction points in one descriptor.
    pub max_points: usize,
    /// The SENDME increment of the consensus.
    pub increment: Option<u8>,
    /// If not every backend can be listed, they take turns, and this number says whose turn it is.
    pub turn: u64,
}
