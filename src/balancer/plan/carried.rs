//! A plan that changes as little as it can of what is published, for while some backends have not answered.
//!
//! Their points cannot be told from those of backends that are gone, so every point that no backend has claimed is
//! carried over. Shares are not brought to the weights until all have answered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::content::DescriptorContent;
use super::layout::Entry;
use super::{Allotment, Limits, Offer};
use crate::crypto::OnionAddress;
use crate::descriptor::{IntroPoint, Listing};

/// What a backend gets that has no point among the published ones, if there is room.
const POINTS_FOR_A_NEW_BACKEND: usize = 2;

/// The descriptors that were published when the daemon took the service on.
pub struct Published<'a> {
    /// It stands as the owner of the points that are carried over.
    pub frontend: OnionAddress,
    pub listings: &'a [Listing],
    /// The auth keys that no backend's descriptor has shown.
    pub unclaimed: &'a BTreeSet<[u8; 32]>,
}

/// One for each published descriptor. It keeps the unclaimed points and those of `offers`, and drops the rest.
pub fn descriptors(
    offers: &[Offer<'_>],
    published: &Published<'_>,
    limits: Limits,
) -> Vec<Arc<DescriptorContent>> {
    // Each published descriptor counts as one more offer, so that its `flow-control` line has a say.
    let mut with_published = offers.to_vec();
    let mut descriptors = Vec::new();
    for listing in published.listings {
        let carrier = with_published.len();
        with_published.push(Offer { address: published.frontend, weight: 1, listing });
        let mut entries = Vec::new();
        for point in &listing.points {
            let owner = offers.iter().position(|offer| offer.listing.points.contains(point));
            let backend = owner.or(published.unclaimed.contains(&point.auth_key).then_some(carrier));
            if let Some(backend) = backend
                && fits_beside(point, &entries)
            {
                entries.push(Entry { backend, point });
            }
        }
        while entries.len() > limits.max_points {
            remove_a_spare_entry(&mut entries);
        }
        descriptors.push(entries);
    }

    let listed: BTreeSet<_> = descriptors.iter().flatten().map(|entry| entry.backend).collect();
    for (backend, offer) in offers.iter().enumerate().filter(|(backend, _)| !listed.contains(backend)) {
        if let Some(shortest) = descriptors.iter_mut().min_by_key(|entries| entries.len()) {
            add_backend(backend, offer, shortest, limits.max_points);
        }
    }
    descriptors.retain(|entries| !entries.is_empty());
    let content_of = |entries| Arc::new(DescriptorContent::new(entries, &with_published, limits.increment));
    descriptors.into_iter().map(content_of).collect()
}

pub fn allotments(
    descriptors: &[Arc<DescriptorContent>],
    offers: &[Offer<'_>],
) -> BTreeMap<OnionAddress, Allotment> {
    let total_weight: f64 = offers.iter().map(|offer| f64::from(offer.weight)).sum();
    let mut allotments = BTreeMap::new();
    for offer in offers {
        let mut auth_keys = BTreeSet::new();
        let mut share = 0.0;
        for descriptor in descriptors {
            for (_, point) in descriptor.points_with_owners().filter(|(owner, _)| **owner == offer.address) {
                auth_keys.insert(point.auth_key);
                share += 1.0 / (descriptor.listing.points.len() * descriptors.len()) as f64;
            }
        }
        if !auth_keys.is_empty() {
            let target = f64::from(offer.weight) / total_weight;
            allotments.insert(offer.address, Allotment { points: auth_keys.len(), share, target });
        }
    }
    allotments
}

fn add_backend<'a>(backend: usize, offer: &Offer<'a>, entries: &mut Vec<Entry<'a>>, max_points: usize) {
    let mut added = 0;
    for point in &offer.listing.points {
        if !fits_beside(point, entries) {
            continue;
        }
        let is_full = entries.len() >= max_points;
        if added == POINTS_FOR_A_NEW_BACKEND || (is_full && added > 0) {
            return;
        }
        entries.push(Entry { backend, point });
        added += 1;
        if is_full {
            remove_a_spare_entry(entries);
        }
    }
}

fn fits_beside(point: &IntroPoint, entries: &[Entry<'_>]) -> bool {
    entries.iter().all(|entry| entry.point.relay != point.relay && entry.point.auth_key != point.auth_key)
}

/// Takes it from the backend with the most entries. If each has only one, the last to be added goes.
fn remove_a_spare_entry(entries: &mut Vec<Entry<'_>>) {
    let mut counts = BTreeMap::<usize, usize>::new();
    for entry in entries.iter() {
        *counts.entry(entry.backend).or_default() += 1;
    }
    if let Some(index) = (0..entries.len()).max_by_key(|&index| counts[&entries[index].backend]) {
        entries.remove(index);
    }
}
