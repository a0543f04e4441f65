//! Finds out what is wanted, and tells the daemon through a [`Feed`] whenever that may have changed.
//!
//! ```text
//! files (-c FILE) or kubernetes (the annotation) ── Config ─────┐
//! providers: lists, join, kubernetes::status ────── backends ───┼─ config::resolve ── Update ── daemon
//! clients: folders of .auth files ───────────────── audiences ──┤
//! overrides: what `drain` and its like wrote ────── Overrides ──┘
//! ```
//!
//! `resolver` holds the last good value of each of these, so that a fault in one holds back no other. `follow` runs
//! it whenever something changes. Every file is read through `disk`, which has `watch` mark what has gone stale.
//!
//! # Adding a source of backends
//!
//! 1. Give `config::schema::Service` its key, and turn that into a new variant of `config::Source` in
//!    `config::config_file`.
//! 2. Implement `providers::Provider` in a new file here. `lists` is a model for one that reads files, and
//!    `kubernetes::status` for one that a task of its own feeds from the network.
//! 3. Make it in `providers::open`.
//!
//! A provider only says what it has found. Merging, duplicates, the last good answer and the time before the first
//! answer are all dealt with for it.

#[cfg(feature = "kubernetes")]
pub mod api_server;
mod beside_key;
mod cache;
mod clients;
mod disk;
mod feed;
pub mod files;
mod follow;
#[cfg(feature = "kubernetes")]
mod guard_secret;
mod input;
mod join;
mod keys;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
mod list_folder;
mod lists;
mod neighbours;
mod overrides;
mod providers;
mod resolver;
mod watch;

pub use feed::{Feed, Outlet, Standings, Update};
pub use keys::IdentityFile;
