//! What the operator sees.
//!
//! What holds now is in one [`Report`]. The status, its exit code, the metrics, readiness and the ConfigMap are all
//! drawn from it, so they agree. What has happened comes as events, which go to the log and are counted.

mod conditions;
mod controller;
pub mod http;
pub mod journal;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
mod load_metrics;
pub mod log;
mod log_queue;
pub mod metrics;
mod obstacles;
mod open_files;
mod printable;
mod reachability;
mod reporter;
mod server;
pub mod socket;
pub mod status;
pub mod table;
pub mod words;

pub use conditions::{DaemonCondition, Report};
pub use controller::ControllerState;
pub use open_files::OpenFiles;
pub use printable::Printable;
pub use reporter::{Change, Observer, Question, Reporter};
pub use server::Server;
