//! Works out the share of new clients that a layout gives to each backend, and how fair that is.
//!
//! A client gets each descriptor with the same chance, and then picks each of its points with the same chance. A
//! backend's target is its part of the weight of all listed backends. Shares are fair if every one is within a
//! tenth of its target.

use super::layout::Layout;

/// A tenth, and a little for rounding.
pub const TOLERANCE: f64 = 0.100_000_001;
/// Some numbers of backends cannot be divided evenly among six short descriptors. The worst is 29, where the four in
/// the shortest get 21% more than their part.
const TOLERANCE_FOR_EQUAL_WEIGHTS: f64 = 0.25;

/// One backend's part of the new clients, from 0 to 1. Both fields are zero if it is not listed.
#[derive(Clone, Copy, Default)]
pub struct Share {
    pub expected: f64,
    pub target: f64,
}

impl Share {
    /// Below 1 if the backend gets too few clients, and above 1 if it gets too many.
    fn ratio(self) -> f64 {
        self.expected / self.target
    }

    /// How far it is from its target. Half the target and twice the target count the same.
    fn deviation(self) -> f64 {
        // The system's logarithm may round differently from one machine to the next, and replicas must agree.
        libm::log(self.ratio()).abs()
    }
}

/// What would bring a backend's share closer to its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The backend should have more introduction points.
    MorePoints,
    /// The weights are further apart than the descriptors can express.
    CloserWeights,
}

pub struct Shares {
    by_backend: Vec<Share>,
}

impl Shares {
    pub fn of(layout: &Layout<'_>) -> Self {
        let listed_weight = layout.listed_weight();
        let mut by_backend = vec![Share::default(); layout.candidates.len()];
        for entries in &layout.descriptors {
            let chance_of_entry = 1.0 / (entries.len() * layout.descriptors.len()) as f64;
            for entry in entries {
                let share = &mut by_backend[entry.backend];
                share.expected += chance_of_entry;
                share.target = layout.candidates[entry.backend].weight / listed_weight;
            }
        }
        Self { by_backend }
    }

    pub fn of_backend(&self, backend: usize) -> Share {
        self.by_backend[backend]
    }

    pub fn are_fair(&self) -> bool {
        self.are_within(TOLERANCE)
    }

    /// Whether they are no reason for longer descriptors, or for a word to the operator. One who sets weights has
    /// asked for those shares. Equal weights ask only that the load is spread.
    pub fn are_close_enough(&self) -> bool {
        let first_target = self.of_listed().next().map(|share| share.target);
        let has_equal_weights = self.of_listed().all(|share| Some(share.target) == first_target);
        self.are_within(if has_equal_weights { TOLERANCE_FOR_EQUAL_WEIGHTS } else { TOLERANCE })
    }

    pub fn are_much_fairer_than(&self, other: &Self) -> bool {
        self.unfairness() < 0.5 * other.unfairness()
    }

    fn are_within(&self, tolerance: f64) -> bool {
        self.of_listed().all(|share| (share.ratio() - 1.0).abs() <= tolerance)
    }

    /// What the search makes as small as it can. The fourth power makes the worst share count for most, while
    /// every share still counts.
    pub fn unfairness(&self) -> f64 {
        self.of_listed().map(|share| share.deviation().powi(4)).sum()
    }

    /// Returns `None` if the shares are close enough. Otherwise it returns the backend that is furthest from its
    /// target among those that lack points, or among all if none does.
    pub fn most_uneven(&self, layout: &Layout<'_>) -> Option<(usize, Remedy)> {
        if self.are_close_enough() {
            return None;
        }
        let below_target = layout.listed().filter(|&backend| self.of_backend(backend).ratio() < 1.0);
        let lacking_points = below_target.filter(|&backend| lacks_points(layout, backend));
        if let Some(backend) = self.furthest_from_target(lacking_points) {
            return Some((backend, Remedy::MorePoints));
        }
        let backend = self.furthest_from_target(layout.listed())?;
        Some((backend, Remedy::CloserWeights))
    }

    fn furthest_from_target(&self, backends: impl Iterator<Item = usize>) -> Option<usize> {
        let deviation = |backend| self.of_backend(backend).deviation();
        backends.max_by(|&one, &other| deviation(one).total_cmp(&deviation(other)))
    }

    fn of_listed(&self) -> impl Iterator<Item = &Share> {
        self.by_backend.iter().filter(|share| share.expected > 0.0)
    }
}

/// Whether some descriptor could list more of `backend` if only it had more introduction points.
fn lacks_points(layout: &Layout<'_>, backend: usize) -> bool {
    let points = layout.candidates[backend].points.len();
    (0..layout.descriptors.len()).any(|descriptor| {
        let has_none_to_add = !layout.is_full(descriptor) && !layout.clone().add(descriptor, backend);
        let has_all_listed = layout.count_in(descriptor, backend) == points;
        has_none_to_add || (has_all_listed && layout.entry_counts[backend] > 1)
    })
}
