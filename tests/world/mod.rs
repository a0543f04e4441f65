//! One model of the Tor network in simulated time, with the real balancer in it.
//!
//! It has authorities, HSDirs, backends, clients, and hosts that each run a daemon and its tor. The scenario tests
//! drive it by hand. The simulation lets it run by itself, and adds faults and invariants.
//!
//! [`World`] is defined in `state`. What a test can do to it is in `controls`, and what it can ask in `queries`.

// Each of the two users needs only a part.
#![allow(dead_code, unused_imports)]

mod authorities;
mod backends;
mod client_cache;
mod controls;
mod host;
mod hsdirs;
mod queries;
mod records;
mod requests;
mod run;
mod setup;
mod state;
mod visits;

pub use backends::{BackendTor, PointHistory};
pub use hsdirs::Document;
pub use records::{AnswerKind, AnswerRecord, UploadRecord};
pub use setup::{Setup, service};
pub use state::{Fault, MessageFaults, World};
