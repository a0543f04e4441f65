//! `onionbraid controller`, which gives Kubernetes Services their onion addresses. It is the daemon, with a source of
//! settings and an observer of its own.
//!
//! ```text
//! API server ── mirror ── World ── exposures ─┬─ frontends ── daemon ── verdict ── status ─┬─ writes ── API server
//!                                             └─ plan ─────────────────────────────────────┘
//! ```
//!
//! `reconciler` runs these steps whenever something changes. Every replica publishes, and only the one that holds the
//! Lease writes. `mirror`, `owner`, `lease` and `writes` talk to the API server, and the steps between them only decide.

mod admission;
mod closure;
mod doubt;
mod election;
mod exposures;
mod keys;
mod lease;
mod manifests;
mod mirror;
mod names;
mod objects;
mod owner;
mod pacing;
mod plan;
mod ports;
mod reconciler;
mod service;
mod settings;
mod start;
mod status;
mod template;
mod tenure;
mod track;
mod verdict;
mod world;
mod writes;

pub use start::{Controller, Limits, Options, start};
pub use template::Template;
