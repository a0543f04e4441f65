//! Improves distinct descriptors whose shares are still unfair, by local search.
//!
//! An entry in a short descriptor brings more clients than one in a long descriptor, so descriptors of uneven
//! length give shares that even ones cannot. For each backend and descriptor in turn, the search tries to add,
//! remove or move one entry, or to let other backends take its place. It keeps the change if that makes the shares
//! fairer.

use super::layout::{Layout, MIN_POINTS};
use super::resize::add_least_served_backend;
use super::shares::Shares;

pub fn refined(mut layout: Layout<'_>) -> Layout<'_> {
    let mut unfairness = Shares::of(&layout).unfairness();
    for _ in 0..MAX_PASSES {
        let before = unfairness;
        unfairness = try_every_change(&mut layout, before);
        let has_stalled = unfairness > 0.98 * before;
        if has_stalled || Shares::of(&layout).are_fair() {
            break;
        }
    }
    layout
}

/// Takes the layout's unfairness, and returns what it is after the changes that helped.
fn try_every_change(layout: &mut Layout<'_>, mut unfairness: f64) -> f64 {
    let descriptor_count = layout.descriptors.len();
    let mut changes = vec![Change::Add, Change::Remove];
    changes.extend((0..descriptor_count).map(Change::MoveTo));
    changes.push(Change::GiveWay);
    let backends: Vec<_> = layout.listed().collect();

    let mut trial = layout.clone();
    for backend in backends {
        for descriptor in 0..descriptor_count {
            for change in &changes {
                if !change.apply(&mut trial, backend, descriptor) {
                    continue;
                }
                let trial_unfairness = Shares::of(&trial).unfairness();
                // The margin keeps rounding errors from passing for gains.
                if trial_unfairness < unfairness * 0.999 {
                    unfairness = trial_unfairness;
                    layout.copy_entries_from(&trial);
                } else {
                    trial.copy_entries_from(layout);
                }
            }
        }
    }
    unfairness
}

/// A change to one backend's entries in one descriptor.
#[derive(Clone, Copy)]
enum Change {
    Add,
    Remove,
    MoveTo(usize),
    /// Stands in for `Remove` in a descriptor with no entry to spare: other backends take the place.
    GiveWay,
}

impl Change {
    /// Returns false, and changes nothing, if the change is not possible or would leave the backend unlisted.
    fn apply(self, layout: &mut Layout<'_>, backend: usize, descriptor: usize) -> bool {
        match self {
            Self::Add => !layout.is_full(descriptor) && layout.add(descriptor, backend),
            Self::Remove => {
                let Some(index) = spare_entry(layout, backend, descriptor) else { return false };
                if layout.entry_counts[backend] == 1 {
                    return false;
                }
                layout.remove(descriptor, index);
                true
            }
            Self::MoveTo(other) => {
                let Some(index) = spare_entry(layout, backend, descriptor) else { return false };
                other != descriptor && layout.move_entry(descriptor, index, other)
            }
            Self::GiveWay => {
                layout.descriptors[descriptor].len() <= MIN_POINTS && give_way(layout, backend, descriptor)
            }
        }
    }
}

/// Removes entries of `backend` until other backends can make the descriptor long enough.
fn give_way(layout: &mut Layout<'_>, backend: usize, descriptor: usize) -> bool {
    let others: Vec<_> = layout.listed().filter(|&other| other != backend).collect();
    let mut trial = layout.clone();
    while trial.entry_counts[backend] > 1
        && let Some(index) = trial.descriptors[descriptor].iter().position(|entry| entry.backend == backend)
    {
        trial.remove(descriptor, index);
        while trial.is_too_short(descriptor) && add_least_served_backend(&mut trial, descriptor, &others) {}
        if !trial.is_too_short(descriptor) {
            *layout = trial;
            return true;
        }
    }
    false
}

/// The index of an entry of `backend` that the descriptor can lose without becoming too short.
fn spare_entry(layout: &Layout<'_>, backend: usize, descriptor: usize) -> Option<usize> {
    let entries = &layout.descriptors[descriptor];
    if entries.len() <= MIN_POINTS {
        return None;
    }
    entries.iter().position(|entry| entry.backend == backend)
}

const MAX_PASSES: usize = 12;
