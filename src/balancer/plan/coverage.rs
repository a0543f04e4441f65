//! Makes the first layout, in which as many backends as possible have at least one introduction point.
//!
//! It starts from the entries of the previous plan, so that little has to change. A backend that has no entry then
//! gets one in a descriptor that is not full, or else takes the place of a backend that has other entries or can
//! get one elsewhere. That search lists every backend that any arrangement could list. If there are more backends
//! than that, they take turns.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Limits;
use super::candidate::Candidate;
use super::layout::{Clash, Entry, Layout};
use crate::crypto::RelayId;
use crate::descriptor::IntroPoint;

/// `previous` has the previous plan's entries for each descriptor that is wanted.
pub fn first_layout<'a>(
    candidates: &'a [Candidate<'a>],
    previous: &[Vec<Entry<'a>>],
    limits: Limits,
) -> Layout<'a> {
    let count = candidates.len();
    let empty = Layout::empty(candidates, previous.len(), limits.max_points);
    if count <= previous.len() * limits.max_points {
        let layout = layout_of(empty.clone(), previous, |_| true);
        if layout.backend_count() == count {
            return layout;
        }
    }

    // Whose turn it is must not depend on the previous plan, so it is settled on empty descriptors.
    let first = first_in_turn(limits.turn, count);
    let mut trial = empty.clone();
    list_each(&mut trial, (first..count).chain(0..first));
    let layout = layout_of(empty, previous, |backend| trial.entry_counts[backend] > 0);
    // Entries of the previous plan that have a backend's relays and its auth keys between them can keep it out.
    if layout.backend_count() < trial.backend_count() { trial } else { layout }
}

/// Steps of the golden ratio spread the turns evenly, however many backends there are.
fn first_in_turn(turn: u64, backend_count: usize) -> usize {
    /// The fractional part of the golden ratio, in units of 2^-64.
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let fraction = u128::from(turn.wrapping_mul(GOLDEN_RATIO));
    ((fraction * backend_count as u128) >> 64) as usize
}

/// Fills an empty layout with the chosen backends, each where it was before if it was listed.
fn layout_of<'a>(
    mut layout: Layout<'a>,
    previous: &[Vec<Entry<'a>>],
    is_chosen: impl Fn(usize) -> bool,
) -> Layout<'a> {
    for (descriptor, entries) in previous.iter().enumerate() {
        let mut lost_a_point = Vec::new();
        for &entry in entries.iter().filter(|entry| is_chosen(entry.backend)).take(layout.max_points) {
            if layout.candidates[entry.backend].points.contains(&entry.point) {
                layout.push(descriptor, entry);
            } else {
                lost_a_point.push(entry.backend);
            }
        }
        // These come last, so that a new point takes no relay from one that can stay.
        for backend in lost_a_point {
            layout.add(descriptor, backend);
        }
    }
    let backends = 0..layout.candidates.len();
    list_each(&mut layout, backends.filter(|&backend| is_chosen(backend)));
    layout
}

/// Gives an entry to each of `backends` that has none. If not all can have one, the earlier ones do.
fn list_each(layout: &mut Layout<'_>, backends: impl Iterator<Item = usize>) {
    // What led nowhere for one backend leads nowhere for the next, until the layout changes.
    let mut tried = BTreeSet::new();
    for backend in backends {
        if layout.entry_counts[backend] == 0 && list_one(layout, backend, &mut tried) {
            tried.clear();
        }
    }
}

/// Identifies an entry even while entries move about, since a descriptor has only one on each relay.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct EntryKey {
    descriptor: usize,
    relay: RelayId,
}

impl EntryKey {
    fn at(layout: &Layout<'_>, descriptor: usize, index: usize) -> Self {
        Self { descriptor, relay: layout.descriptors[descriptor][index].point.relay }
    }
}

/// Gives `backend` an entry without leaving another backend unlisted. Returns false, and leaves the layout as it
/// was, if that cannot be done. The entries in `tried` are not replaced, which is what ends the recursion.
fn list_one(layout: &mut Layout<'_>, backend: usize, tried: &mut BTreeSet<EntryKey>) -> bool {
    for descriptor in layout.shortest_first(backend) {
        if !layout.is_full(descriptor) && layout.add(descriptor, backend) {
            return true;
        }
    }
    for Replacement { descriptor, index, point } in replacements(layout, backend, tried) {
        if !tried.insert(EntryKey::at(layout, descriptor, index)) {
            continue;
        }
        let replaced = layout.replace(descriptor, index, Entry { backend, point });
        let new_key = EntryKey::at(layout, descriptor, index);
        let was_untried = tried.insert(new_key);
        if layout.entry_counts[replaced.backend] > 0 || list_one(layout, replaced.backend, tried) {
            return true;
        }
        layout.replace(descriptor, index, replaced);
        if was_untried {
            tried.remove(&new_key);
        }
    }
    false
}

/// A way to list `point` in place of an existing entry.
struct Replacement<'a> {
    descriptor: usize,
    index: usize,
    point: &'a IntroPoint,
}

/// The untried entries that a point of `backend` could replace, starting with the backends that have the most.
fn replacements<'a>(layout: &Layout<'a>, backend: usize, tried: &BTreeSet<EntryKey>) -> Vec<Replacement<'a>> {
    let mut found = Vec::new();
    for (descriptor, entries) in layout.descriptors.iter().enumerate() {
        for &point in &layout.candidates[backend].points {
            let indices = match layout.clash(descriptor, point) {
                Clash::None => 0..entries.len(),
                Clash::With { index } => index..index + 1,
                Clash::WithTwo => continue,
            };
            for index in indices {
                if !tried.contains(&EntryKey::at(layout, descriptor, index)) {
                    found.push(Replacement { descriptor, index, point });
                }
            }
        }
    }
    found.sort_by_key(|replacement| {
        let replaced = layout.descriptors[replacement.descriptor][replacement.index];
        Reverse(layout.entry_counts[replaced.backend])
    });
    found
}
