//! Divides a number of entries among the backends by their weights.
//!
//! This is the problem of dividing a parliament's seats among parties, and the method is Webster's (also known as
//! Sainte-Laguë's). Every listed backend starts with one entry and makes a claim for each further one, and the
//! strongest claims win. One thing is added to the method: keeping every backend within the tolerance of its target
//! comes first.

use super::layout::Layout;
use super::shares::TOLERANCE;

/// A backend's claim to one more entry. Claims are compared field by field, and the least is the strongest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    /// Without this entry the backend is not too far below its target.
    has_enough: bool,
    /// With this entry the backend is too far above its target.
    would_have_too_many: bool,
    load: Load,
    /// The backend does not have this entry yet, so granting it changes a descriptor.
    is_new: bool,
    backend: usize,
}

/// Webster's measure of how well a backend is served: its entries, plus a half, for each unit of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Load(u64);

impl Load {
    pub fn new(entries: usize, weight: f64) -> Self {
        // Floats are not `Ord`, but the bits of positive ones are in the same order as their values.
        Self(((entries as f64 + 0.5) / weight).to_bits())
    }
}

/// How many of `total` entries each backend should have. One that `layout` does not list gets none.
pub fn quotas(layout: &Layout<'_>, total: usize) -> Vec<usize> {
    let listed_weight = layout.listed_weight();
    let entries_to_divide = total.saturating_sub(layout.backend_count());
    let mut claims = Vec::new();
    for backend in layout.listed() {
        let candidate = &layout.candidates[backend];
        let due = total as f64 * candidate.weight / listed_weight;
        let most_usable = candidate.points.len() * layout.descriptors.len();
        for held in 1..most_usable.min(entries_to_divide + 2) {
            claims.push(Claim {
                has_enough: held as f64 >= due * (1.0 - TOLERANCE),
                would_have_too_many: held as f64 + 1.0 > due * (1.0 + TOLERANCE),
                load: Load::new(held, candidate.weight),
                is_new: held >= layout.entry_counts[backend],
                backend,
            });
        }
    }
    if entries_to_divide < claims.len() {
        claims.select_nth_unstable(entries_to_divide);
        claims.truncate(entries_to_divide);
    }

    let mut quotas: Vec<_> = layout.entry_counts.iter().map(|&count| count.min(1)).collect();
    for claim in claims {
        quotas[claim.backend] += 1;
    }
    quotas
}
