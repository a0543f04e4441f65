//! Searches for a layout in which each backend's share of clients follows its weight.
//!
//! One descriptor for all HSDirs is tried first, and then one for each. In either case the search starts from a
//! layout that lists every backend, resizes it to one total number of entries after another, and stops at the first
//! whose shares are fair. If none is, it takes the closest. Where two layouts are about as good, the one that
//! changes less wins, since a change costs uploads and may remove a point that clients still have cached.

use std::collections::BTreeSet;

use super::Limits;
use super::candidate::Candidate;
use super::coverage::first_layout;
use super::layout::{Entry, Layout, MIN_POINTS};
use super::refine::refined;
use super::resize::resized;
use super::shares::Shares;

/// `previous_entries` gives what the previous plan listed for the HSDir with a given index.
pub fn best_layout<'a>(
    candidates: &'a [Candidate<'a>],
    previous_entries: impl Fn(usize) -> Vec<Entry<'a>>,
    limits: Limits,
) -> Layout<'a> {
    let with_descriptors = |count: usize| {
        let previous: Vec<_> = (0..count).map(&previous_entries).collect();
        fairest_layout(candidates, &previous, limits)
    };
    let hsdirs = most_descriptors(limits);
    if hsdirs == 1 || candidates.len() > limits.max_points {
        return with_descriptors(hsdirs);
    }

    let single = with_descriptors(1);
    if single.backend_count() == candidates.len() && Shares::of(&single).are_fair() {
        return single;
    }
    let distinct = with_descriptors(hsdirs);
    if is_clearly_better(&distinct, &single) { distinct } else { single }
}

pub fn most_descriptors(limits: Limits) -> usize {
    limits.hsdirs.clamp(1, MAX_DESCRIPTORS)
}

/// One descriptor for all HSDirs is the more robust, so distinct ones must list more backends or be much fairer.
fn is_clearly_better(distinct: &Layout<'_>, single: &Layout<'_>) -> bool {
    if distinct.backend_count() > single.backend_count() {
        return true;
    }
    let single_shares = Shares::of(single);
    if single_shares.are_fair() {
        return false;
    }
    let distinct_shares = Shares::of(distinct);
    distinct_shares.are_fair() || distinct_shares.are_much_fairer_than(&single_shares)
}

/// `previous` has the previous plan's entries for each descriptor that is wanted.
fn fairest_layout<'a>(
    candidates: &'a [Candidate<'a>],
    previous: &[Vec<Entry<'a>>],
    limits: Limits,
) -> Layout<'a> {
    let first = first_layout(candidates, previous, limits);
    if first.backend_count() == 0 {
        return first;
    }
    let descriptor_count = first.descriptors.len();
    let is_distinct = descriptor_count > 1;
    // A single descriptor is always resized, so that each backend gets its usual number of points.
    let may_keep_first =
        is_distinct && !(0..descriptor_count).any(|descriptor| first.is_too_short(descriptor));
    let first_shares = Shares::of(&first);
    if may_keep_first && first_shares.are_fair() {
        return first;
    }

    let mut closest = None;
    let mut least_unfairness = f64::INFINITY;
    for total in totals_to_try(&first, previous) {
        let Some(layout) = resized(&first, total) else { continue };
        let shares = Shares::of(&layout);
        if shares.are_fair() {
            return layout;
        }
        let unfairness = shares.unfairness();
        if unfairness < least_unfairness {
            least_unfairness = unfairness;
            closest = Some(layout);
        }
    }
    let mut closest = closest.unwrap_or_else(|| first.clone());
    if is_distinct {
        closest = refined(closest);
    }

    // A slight gain is not worth moving every backend's points.
    let shares = Shares::of(&closest);
    let is_slight_gain = !shares.are_fair() && first_shares.unfairness() < 1.25 * shares.unfairness();
    if may_keep_first && is_slight_gain { first } else { closest }
}

/// The numbers of entries, over all descriptors, that are worth trying. The most wanted comes first: the total
/// that changes least, then the usual total, then larger ones, then smaller ones.
fn totals_to_try(first: &Layout<'_>, previous: &[Vec<Entry<'_>>]) -> Vec<usize> {
    let descriptor_count = first.descriptors.len();
    let backend_count = first.backend_count();
    let points_offered: usize = first.listed().map(|backend| first.candidates[backend].points.len()).sum();
    let most = descriptor_count * points_offered.min(first.max_points);
    let fewest = backend_count.max(descriptor_count * MIN_POINTS).min(most);
    let usual_entries = if descriptor_count > 1 { USUAL_ENTRIES_IF_DISTINCT } else { USUAL_ENTRIES };
    let usual = backend_count * usual_entries.min(most / backend_count);

    let mut totals = Vec::new();
    let unchanged = total_that_keeps_entries(first, previous);
    if descriptor_count > 1 && (fewest as f64..=most as f64).contains(&unchanged) {
        totals.push(unchanged as usize);
    }
    totals.extend(usual.max(fewest)..=most);
    totals.extend((fewest..usual).rev());
    totals
}

/// The total at which the backends of the previous plan are due just the entries that they have. It is not a
/// number if there are no such backends.
fn total_that_keeps_entries(first: &Layout<'_>, previous: &[Vec<Entry<'_>>]) -> f64 {
    let listed_before: BTreeSet<_> = previous.iter().flatten().map(|entry| entry.backend).collect();
    let their_entries: usize = listed_before.iter().map(|&backend| first.entry_counts[backend]).sum();
    let their_weight: f64 = listed_before.iter().map(|&backend| first.candidates[backend].weight).sum();
    (their_entries as f64 * first.listed_weight() / their_weight).round()
}

/// How many entries each backend gets where they fit and the weights ask for nothing else.
const USUAL_ENTRIES: usize = 2;
/// The same over distinct descriptors, where a client has only the backends of one to fall back on.
const USUAL_ENTRIES_IF_DISTINCT: usize = 3;
/// Twice as many HSDirs as clients of the public network fetch from. It bounds the work that a consensus can cause.
const MAX_DESCRIPTORS: usize = 12;
