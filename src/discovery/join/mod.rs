//! The provider behind `discover`: backends that say for themselves who they are, and how they are.
//!
//! ```text
//! dns or slices ── Addresses ── fleet ── a link to each address ── roster ── provider
//! ```
//!
//! `roster` makes the decisions, and has no IO.

mod configured;
mod dns;
mod fleet;
#[cfg_attr(not(feature = "kubernetes"), path = "no_lending.rs")]
mod lending;
mod link;
mod provider;
mod roster;
#[cfg(feature = "kubernetes")]
mod slices;

pub(super) use configured::ConfiguredProvider;
#[cfg(feature = "kubernetes")]
pub(super) use {
    lending::Lender,
    provider::{Addresses, JoinProvider},
};
