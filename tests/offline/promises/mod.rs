//! The two promises: what was written against a release keeps working, and what it stored opens whole.
//!
//! Everything here is as the releases 0.1.0 and 0.2.0 have it. Add to it with each release, and never change or remove
//! a line to make a test pass. `ONIONBRAID_TEST_BINARY=PATH` runs the tests against another binary, such as a released
//! one. `promises.rs` and `controller_promises.rs` in `tests/kubernetes` have the part that needs helm or an API server.

mod backend;
mod commands;
mod daemon_options;
mod exit_codes;
mod flags;
mod monitoring;
mod rigs;
mod samples;
mod settings;
mod status;
