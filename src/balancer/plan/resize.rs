//! Brings a layout to a given total number of entries, divided by weight.
//!
//! Each backend loses or gains entries until it has its quota, or as near as the rule of one point per relay
//! allows. Entries then move from long descriptors to short ones, because an entry brings the same share of clients
//! only in descriptors of the same length.

use super::layout::Layout;
use super::quota::{Load, quotas};

/// Returns `None` if a descriptor would end up with too many points.
pub fn resized<'a>(first: &Layout<'a>, total: usize) -> Option<Layout<'a>> {
    let quotas = quotas(first, total);
    let mut layout = first.clone();
    for (backend, &quota) in quotas.iter().enumerate() {
        for _ in quota..layout.entry_counts[backend] {
            remove_from_longest(&mut layout, backend);
        }
    }

    // Every backend gets its second entry before any gets its third, since relays may run out.
    let largest_quota = quotas.iter().copied().max()?;
    for held in 1..largest_quota {
        for (backend, &quota) in quotas.iter().enumerate() {
            if held < quota && layout.entry_counts[backend] == held {
                add_to_shortest(&mut layout, backend);
            }
        }
    }

    while move_one_to_a_shorter_descriptor(&mut layout) {}
    let listed: Vec<_> = layout.listed().collect();
    for descriptor in 0..layout.descriptors.len() {
        while layout.is_too_short(descriptor) && add_least_served_backend(&mut layout, descriptor, &listed) {}
    }
    let fits = layout.descriptors.iter().all(|entries| entries.len() <= layout.max_points);
    fits.then_some(layout)
}

fn remove_from_longest(layout: &mut Layout<'_>, backend: usize) {
    for descriptor in layout.shortest_first(backend).into_iter().rev() {
        if let Some(index) = layout.descriptors[descriptor].iter().rposition(|entry| entry.backend == backend)
        {
            layout.remove(descriptor, index);
            return;
        }
    }
}

/// The descriptor may become too long, until entries are moved out of it.
fn add_to_shortest(layout: &mut Layout<'_>, backend: usize) {
    for descriptor in layout.shortest_first(backend) {
        if layout.add(descriptor, backend) {
            return;
        }
    }
}

/// Moves an entry to a descriptor that is shorter by two or more. Returns false if none can be moved.
fn move_one_to_a_shorter_descriptor(layout: &mut Layout<'_>) -> bool {
    let mut by_length = Vec::from_iter(0..layout.descriptors.len());
    by_length.sort_by_key(|&descriptor| layout.descriptors[descriptor].len());
    for &from in by_length.iter().rev() {
        for &to in &by_length {
            let is_shorter = layout.descriptors[to].len() + 1 < layout.descriptors[from].len();
            if is_shorter && move_any_entry(layout, from, to) {
                return true;
            }
        }
    }
    false
}

/// Prefers the backend that has the fewest entries in `to`, and then the entry that was added last.
fn move_any_entry(layout: &mut Layout<'_>, from: usize, to: usize) -> bool {
    let entries = &layout.descriptors[from];
    let mut indices = Vec::from_iter((0..entries.len()).rev());
    indices.sort_by_cached_key(|&index| layout.count_in(to, entries[index].backend));
    for index in indices {
        if layout.move_entry(from, index, to) {
            return true;
        }
    }
    false
}

/// Adds an entry for the one of `backends` that is furthest below its target, among those that have a point to add.
pub fn add_least_served_backend(layout: &mut Layout<'_>, descriptor: usize, backends: &[usize]) -> bool {
    let mut backends = backends.to_vec();
    backends
        .sort_by_key(|&backend| Load::new(layout.entry_counts[backend], layout.candidates[backend].weight));
    for backend in backends {
        if layout.add(descriptor, backend) {
            return true;
        }
    }
    false
}
