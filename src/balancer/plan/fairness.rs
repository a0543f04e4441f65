//! The search for a layout in which shares follow weights.

use super::layout::{Candidate, Layout};
use super::{Limits, Remedy};
use crate::descriptor::IntroPoint;

/// `earlier` has, for each page wanted, who sat there before.
pub(super) fn arrange<'a>(
    candidates: &'a [Candidate<'a>],
    earlier: &[Vec<(usize, &'a IntroPoint)>],
    limits: Limits,
) -> Layout<'a> {
    let (count, pages) = (candidates.len(), earlier.len());
    let empty = Layout::new(candidates, pages, limits.max_points);
    let covering = |wanted: &[bool]| {
        let mut layout = empty.clone();
        for (page, seats) in earlier.iter().enumerate() {
            layout.restore(page, seats.iter().copied().filter(|(backend, _)| wanted[*backend]));
        }
        layout.cover((0..count).filter(|&backend| wanted[backend]));
        layout
    };
    let all = (count <= pages * limits.max_points).then(|| covering(&vec![true; count]));
    let base = all.filter(|layout| layout.backends() == count).unwrap_or_else(|| {
        // Steps of the golden ratio spread the turns evenly, however many backends there are.
        let start = (u128::from(limits.turn.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * count as u128) >> 64;
        let mut trial = empty.clone();
        trial.cover((start as usize..count).chain(0..start as usize));
        covering(&trial.counts.iter().map(|&seats| seats > 0).collect::<Vec<_>>())
    });
    if base.backends() == 0 {
        return base;
    }
    let is_whole =
        pages > 1 && base.pages.iter().all(|page| page.len() >= FEWEST_POINTS.min(base.max_points));
    let base_shares = Shares::of(&base);
    if is_whole && base_shares.are_fair() {
        return base;
    }
    let mut best = None::<(f64, Layout<'_>)>;
    for layout in totals(&base, earlier).into_iter().filter_map(|total| resized(&base, total)) {
        let shares = Shares::of(&layout);
        if shares.are_fair() {
            return layout;
        } else if best.as_ref().is_none_or(|(cost, _)| shares.cost() < *cost) {
            best = Some((shares.cost(), layout));
        }
    }
    let best = best.map_or_else(|| base.clone(), |(_, layout)| layout);
    let best = if pages > 1 { polished(best) } else { best };
    // A slight gain is not worth moving everyone.
    let shares = Shares::of(&best);
    if is_whole && !shares.are_fair() && base_shares.cost() < 1.25 * shares.cost() { base } else { best }
}

/// One page for all is the more robust, so several must be clearly better.
pub(super) fn better<'a>(single: Layout<'a>, several: Layout<'a>) -> Layout<'a> {
    let (one, many) = (Shares::of(&single), Shares::of(&several));
    let fairer = !one.are_fair() && (many.are_fair() || many.cost() < 0.5 * one.cost());
    if several.backends() > single.backends() || fairer { several } else { single }
}

/// The numbers of seats worth trying, the most wanted first.
fn totals(base: &Layout<'_>, earlier: &[Vec<(usize, &IntroPoint)>]) -> Vec<usize> {
    let (pages, backends) = (base.pages.len(), base.backends());
    let most =
        pages * base.max_points.min(base.listed().map(|backend| base.candidates[backend].points.len()).sum());
    let fewest = backends.max(pages * FEWEST_POINTS).min(most);
    let usual = if backends * POINTS_EACH <= most { backends * POINTS_EACH } else { backends };
    let mut totals = Vec::from_iter(fewest..=most);
    totals.sort_by_key(|&total| (total < usual, total.abs_diff(usual)));

    // The total at which those who were there keep the seats that they have.
    let stayers =
        std::collections::BTreeSet::from_iter(earlier.iter().flatten().map(|(backend, _)| *backend));
    let weight = |backend: usize| base.candidates[backend].weight;
    let seats = stayers.iter().map(|&backend| base.counts[backend]).sum::<usize>() as f64;
    let same = (seats * base.listed().map(weight).sum::<f64>()
        / stayers.into_iter().map(weight).sum::<f64>())
    .round();
    if pages > 1 && (fewest as f64..=most as f64).contains(&same) {
        totals.insert(0, same as usize);
    }
    totals
}

/// The layout with `total` seats, or as near as relays allow, on pages of even length.
fn resized<'a>(base: &Layout<'a>, total: usize) -> Option<Layout<'a>> {
    let (mut layout, quotas) = (base.clone(), quotas(base, total));
    for (backend, &quota) in quotas.iter().enumerate() {
        while layout.counts[backend] > quota {
            let mut longest_first = layout.shortest_first(backend).into_iter().rev();
            let seat_on = |page: usize| {
                Some((page, layout.pages[page].iter().rposition(|seat| seat.backend == backend)?))
            };
            let (page, index) = longest_first.find_map(seat_on)?;
            layout.remove(page, index);
        }
    }
    // Everyone's second point before anyone's third, since relays may run out. Pages may grow too long for now.
    for level in 1..quotas.iter().copied().max()? {
        for backend in (0..quotas.len()).filter(|&backend| quotas[backend] > level) {
            if layout.counts[backend] == level {
                _ = layout.shortest_first(backend).into_iter().any(|page| layout.add(page, backend));
            }
        }
    }
    while even_out(&mut layout) {}
    for page in 0..layout.pages.len() {
        while layout.pages[page].len() < FEWEST_POINTS.min(layout.max_points) && top_up(&mut layout, page) {}
    }
    layout.pages.iter().all(|page| page.len() <= layout.max_points).then_some(layout)
}

/// Webster's method, except that being within the tolerance comes first.
fn quotas(base: &Layout<'_>, total: usize) -> Vec<usize> {
    let weights: f64 = base.listed().map(|backend| base.candidates[backend].weight).sum();
    let mut claims = Vec::new();
    for backend in base.listed() {
        let Candidate { weight, points } = &base.candidates[backend];
        let due = total as f64 * weight / weights;
        for held in 1..(points.len() * base.pages.len()).min(total + 1 - base.backends() + 1) {
            let seats = held as f64;
            let (has_enough, would_overshoot) =
                (seats >= due * (1.0 - TOLERANCE), seats + 1.0 > due * (1.0 + TOLERANCE));
            // The bits of positive floats are in their order.
            claims.push((
                has_enough,
                would_overshoot,
                ((seats + 0.5) / weight).to_bits(),
                held >= base.counts[backend],
                backend,
            ));
        }
    }
    let spare = total.saturating_sub(base.backends());
    if spare < claims.len() {
        claims.select_nth_unstable(spare);
    }
    let mut quotas: Vec<_> = base.counts.iter().map(|&seats| seats.min(1)).collect();
    claims.iter().take(spare).for_each(|(.., backend)| quotas[*backend] += 1);
    quotas
}

/// Moves one seat from a long page to a short one, if it can.
fn even_out(layout: &mut Layout<'_>) -> bool {
    let mut order: Vec<_> = layout.pages.iter().map(Vec::len).zip(0..).collect();
    order.sort_unstable();
    order.iter().rev().any(|&(long, from)| {
        order.iter().filter(|(short, _)| short + 1 < long).any(|&(_, to)| {
            let mut indices = Vec::from_iter((0..long).rev());
            indices.sort_by_cached_key(|&index| layout.count_on(to, layout.pages[from][index].backend));
            indices.into_iter().any(|index| layout.shift(from, index, to))
        })
    })
}

/// Adds a point of the backend that is furthest below its target, among those that have one for the page.
fn top_up(layout: &mut Layout<'_>, page: usize) -> bool {
    let mut backends: Vec<_> = layout.listed().collect();
    backends.sort_by_key(|&backend| {
        ((layout.counts[backend] as f64 + 0.5) / layout.candidates[backend].weight).to_bits()
    });
    backends.into_iter().any(|backend| layout.add(page, backend))
}

/// Tries single changes for as long as they help. Pages of uneven length give shares that even ones cannot.
fn polished(mut layout: Layout<'_>) -> Layout<'_> {
    let (mut shares, pages) = (Shares::of(&layout), layout.pages.len());
    let mut trial = layout.clone();
    for _ in 0..POLISHING_ROUNDS {
        let before = shares.cost();
        let mut cost = before;
        for (backend, page) in layout
            .listed()
            .flat_map(|backend| (0..pages).map(move |page| (backend, page)))
            .collect::<Vec<_>>()
        {
            for step in [Step::Add, Step::Remove].into_iter().chain((0..pages).map(Step::ShiftTo)) {
                if !step.take(&mut trial, backend, page) {
                    continue;
                }
                let tried = Shares::of(&trial);
                let (from, to) = match tried.cost() {
                    lower if lower < cost * 0.999 => {
                        (shares, cost) = (tried, lower);
                        (&trial, &mut layout)
                    }
                    _ => (&layout, &mut trial),
                };
                to.pages.clone_from(&from.pages);
                to.counts.clone_from(&from.counts);
            }
        }
        if shares.are_fair() || cost > 0.98 * before {
            break;
        }
    }
    layout
}

#[derive(Clone, Copy)]
enum Step {
    Add,
    Remove,
    ShiftTo(usize),
}

impl Step {
    /// Changes nothing if it returns false.
    fn take(self, layout: &mut Layout<'_>, backend: usize, page: usize) -> bool {
        let seats = &layout.pages[page];
        let spare =
            seats.iter().position(|seat| seat.backend == backend).filter(|_| seats.len() > FEWEST_POINTS);
        match (self, spare) {
            (Self::Add, _) => layout.has_room(page) && layout.add(page, backend),
            (Self::Remove, Some(index)) if layout.counts[backend] > 1 => {
                layout.remove(page, index);
                true
            }
            (Self::ShiftTo(to), Some(index)) => to != page && layout.shift(page, index, to),
            _ => false,
        }
    }
}

/// Each backend's share and target. Both are zero for one that is not listed.
pub(super) struct Shares(pub Vec<(f64, f64)>);

impl Shares {
    pub fn of(layout: &Layout<'_>) -> Self {
        let weights: f64 = layout.listed().map(|backend| layout.candidates[backend].weight).sum();
        let mut shares = vec![(0.0, 0.0); layout.counts.len()];
        for page in &layout.pages {
            let each = 1.0 / (page.len() * layout.pages.len()) as f64;
            for seat in page {
                let target = layout.candidates[seat.backend].weight / weights;
                shares[seat.backend] = (shares[seat.backend].0 + each, target);
            }
        }
        Self(shares)
    }

    pub fn are_fair(&self) -> bool {
        self.ratios().all(|(_, ratio)| (ratio - 1.0).abs() <= TOLERANCE)
    }

    /// Whoever is short of visitors for lack of points, or else whoever is furthest off.
    pub fn misfit(&self, layout: &Layout<'_>) -> Option<(usize, Remedy)> {
        if self.are_fair() {
            return None;
        }
        let lacks_points = |&(backend, ratio): &(usize, f64)| {
            let blocked = |page| layout.has_room(page) && !layout.clone().add(page, backend);
            let all_in = |page| layout.count_on(page, backend) == layout.candidates[backend].points.len();
            ratio < 1.0
                && (0..layout.pages.len())
                    .any(|page| blocked(page) || (all_in(page) && layout.counts[backend] > 1))
        };
        let off =
            |(_, one): &(usize, f64), (_, other): &(usize, f64)| one.ln().abs().total_cmp(&other.ln().abs());
        match self.ratios().filter(lacks_points).max_by(off) {
            Some((backend, _)) => Some((backend, Remedy::MorePoints)),
            None => self.ratios().max_by(off).map(|(backend, _)| (backend, Remedy::CloserWeights)),
        }
    }

    /// The fourth power makes the worst share count for most, while every one still counts.
    fn cost(&self) -> f64 {
        self.ratios().map(|(_, ratio)| ratio.ln().powi(4)).sum()
    }

    fn ratios(&self) -> impl Iterator<Item = (usize, f64)> {
        let listed = self.0.iter().enumerate().filter(|(_, (share, _))| *share > 0.0);
        listed.map(|(backend, (share, target))| (backend, share / target))
    }
}

/// A tenth, and a little for rounding.
const TOLERANCE: f64 = 0.100_000_001;
const POINTS_EACH: usize = 2;
/// As many as a lone tor publishes.
const FEWEST_POINTS: usize = 3;
const POLISHING_ROUNDS: usize = 12;
