//! Everything that needs no running tor.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod balancer;
mod control_port;
mod real_tor_fixtures;
mod world;
