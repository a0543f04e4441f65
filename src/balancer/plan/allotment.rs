//! What a plan gives to one backend.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allotment {
    /// How many of its points are listed. A point that is in several descriptors counts once.
    pub points: usize,
    /// The expected share of new clients, from 0 to 1.
    pub share: f64,
    /// The share that its weight asks for.
    pub target: f64,
}
