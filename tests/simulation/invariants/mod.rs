//! What must always hold, and what must hold again some time after a storm.

mod clients;
mod costs;
mod daemons;
mod deadlines;
mod harm;
mod reachability;
mod uploads;

pub use deadlines::FULL_RECOVERY;
