//! Decides how many introduction points a descriptor may have.
//!
//! With up to eight points a descriptor is padded to the size of a plain onion service's, so an HSDir cannot pick it
//! out by its size. A client whose cached points have all died also tries each before it fetches again, so a short
//! descriptor heals sooner. Descriptors are therefore longer only as far as it takes to list every backend, or to give
//! the shares that the weights ask for.

use super::Limits;
use super::candidate::Candidate;
use super::layout::{Entry, Layout};
use super::search::{best_layout, most_descriptors};
use super::shares::Shares;

/// The most points with which a descriptor has the size of a plain onion service's.
const PLAIN_POINTS: usize = 8;

/// `previous_entries` gives what the previous plan listed for the HSDir with a given index.
pub fn shortest_layout<'a>(
    candidates: &'a [Candidate<'a>],
    previous_entries: impl Fn(usize) -> Vec<Entry<'a>>,
    limits: Limits,
) -> Layout<'a> {
    // The length must not depend on the previous plan, or each plan could be a reason for another.
    let fresh = shortest_fresh_layout(candidates, limits);
    let kept = best_layout(candidates, previous_entries, Limits { max_points: fresh.max_points, ..limits });
    if does_as_well(&kept, &fresh) { kept } else { fresh }
}

fn shortest_fresh_layout<'a>(candidates: &'a [Candidate<'a>], limits: Limits) -> Layout<'a> {
    let with_length = |max_points| best_layout(candidates, |_| Vec::new(), Limits { max_points, ..limits });
    let to_list_all = candidates.len().div_ceil(most_descriptors(limits));
    let shortest = with_length(to_list_all.max(PLAIN_POINTS).min(limits.max_points));
    let is_all_that_is_wanted = shortest.backend_count() == candidates.len() && is_close_enough(&shortest);
    if is_all_that_is_wanted || shortest.max_points == limits.max_points {
        return shortest;
    }
    let longest = with_length(limits.max_points);
    if does_as_well(&shortest, &longest) {
        return shortest;
    }

    let mut too_short = shortest.max_points;
    let mut long_enough = longest.clone();
    while too_short + 1 < long_enough.max_points {
        let between = with_length(too_short.midpoint(long_enough.max_points));
        if does_as_well(&between, &longest) {
            long_enough = between;
        } else {
            too_short = between.max_points;
        }
    }
    long_enough
}

/// Whether `other` neither lists more backends nor has clearly better shares.
fn does_as_well(layout: &Layout<'_>, other: &Layout<'_>) -> bool {
    if layout.backend_count() < other.backend_count() {
        return false;
    }
    if is_close_enough(layout) {
        return true;
    }
    !is_close_enough(other) && !Shares::of(other).are_much_fairer_than(&Shares::of(layout))
}

fn is_close_enough(layout: &Layout<'_>) -> bool {
    Shares::of(layout).are_close_enough()
}
