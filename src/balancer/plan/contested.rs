//! What is done about an auth key that several backends have in their descriptors.
//!
//! A descriptor certifies a point's keys without proving that its signer holds them, so any backend can copy
//! another's point, whole or in part. Neither the order in which they were fetched nor an earlier plan shows whose it
//! is, and a rule that took the point from either could be turned against its owner.
//!
//! The search therefore lets every backend fill its own share from its own descriptor. An honest backend's entries
//! all lead to it, whatever the others claim, and a copy spends only the share of the backend that made it. What is
//! left to do here is to list no copy without need, since it may lead to a drained backend, or nowhere.

use super::layout::{Clash, Entry, Layout};

/// Puts an uncontested point of the same backend in the place of each contested one, wherever there is one that fits.
/// No share changes.
pub fn prefer_uncontested(layout: &mut Layout<'_>) {
    // One replacement can free the relay that another needs.
    for descriptor in 0..layout.descriptors.len() {
        while replace_one(layout, descriptor) {}
    }
}

fn replace_one(layout: &mut Layout<'_>, descriptor: usize) -> bool {
    for index in 0..layout.descriptors[descriptor].len() {
        let Entry { backend, point: listed } = layout.descriptors[descriptor][index];
        let uncontested = &layout.candidates[backend].uncontested;
        if uncontested.contains(&listed) {
            continue;
        }
        let fits = |point| layout.clash(descriptor, point) == Clash::None;
        if let Some(&point) = uncontested.iter().find(|point| fits(point)) {
            layout.replace(descriptor, index, Entry { backend, point });
            return true;
        }
    }
    false
}
