//! The `ob_config` check: a visit to one backend under the frontend's address.
//!
//! A backend whose `ob_config` does not name the frontend has a good descriptor and answers at its own address, but
//! it silently drops every introduction that was meant for the frontend. Only a visitor can see that.
//!
//! - `attempt` puts a descriptor with one backend's points into our own tor's cache, and `visits` connects.
//! - `record` says what a run of attempts amounts to, and when the next is due.
//! - `service_checks` gives the backends of one service their turns.
//! - `checks` holds those of all services for the daemon, and `survey` drives one service for `check --live`.

mod attempt;
mod checks;
mod record;
mod service_checks;
mod state;
mod subject;
mod survey;
mod visits;

pub(super) use attempt::Answer;
pub(super) use checks::{Consequences, ObConfigChecks};
pub use state::{ObConfigObstacle, ObConfigState};
pub(super) use subject::subjects_of;
pub use survey::{ObConfigFinding, ObConfigSurvey};
