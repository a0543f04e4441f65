//! Health checks: when to probe each backend of each service, on which circuit, and what the results amount to.
//!
//! A *probe* is what `interval`, `timeout`, `fall` and `rise` count. It consists of one or more *attempts*, each a
//! connection that [`Action::Probe`](super::Action::Probe) asks for, and the first answer from the backend decides it.
//!
//! `checks` gives each check its turn, as far as `load` has room. `check` makes one check's probes, at the times in
//! `timing`, and `verdict` counts their results.

mod check;
mod checks;
mod load;
mod timing;
mod verdict;

pub(super) use checks::{HealthChecks, ProbeOutcome};
pub use timing::{NEW_VISITOR_DETECTION, new_visitor_detection};
pub use verdict::Health;
