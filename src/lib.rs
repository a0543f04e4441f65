//! The inside of the `onionbraid` daemon. This library exists for the project's own tests and benchmarks: it
//! is no public API, and any of it may change in any release.
//!
//! Each module imports only from those declared before it.

#![doc(hidden)]

// No sockets, clocks or runtime in this group: time and randomness are arguments.
pub mod encoding;
pub mod time;

pub mod crypto;

pub mod descriptor;

pub mod directory;

pub mod config;

pub mod balancer;

// The edge.
pub mod clock;
pub mod listen;
pub mod save;
pub mod signals;

pub mod control;

pub mod guards;

pub mod join;

pub mod discovery;

pub mod health;

pub mod report;

pub mod backend;

#[cfg(feature = "kubernetes")]
pub mod controller;

pub mod daemon;

pub mod cli;
