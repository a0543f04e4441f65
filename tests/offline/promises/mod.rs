//! The two promises: what was written against a release keeps working, and what it stored opens whole.
//!
//! Everything here is as version 0.1.0 has it. Add to it with each release, and never change or remove a line to make
//! a test pass. `ONIONBRAID_TEST_BINARY=PATH` runs the tests against another binary, such as a released one.
//! `tests/kubernetes/promises.rs` has the part that needs helm or an API server.

mod commands;
mod daemon_options;
mod exit_codes;
mod flags;
mod monitoring;
mod rigs;
mod samples;
mod settings;
mod status;
