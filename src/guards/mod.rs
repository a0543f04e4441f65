//! Carries a tor's guards over to the tor that replaces it, in a pod or container whose files do not last.
//!
//! A store has numbered places. Each holds the guard `sample` of one tor, and is held by one running tor at a time.
//! A new tor takes the first free place and starts from its guards, so the guards that ever see the server are those
//! of as many tors as run at once.
//!
//! The `keeper` copies between tor's `state_file` and a store. That is a shared `folder`, a Kubernetes Secret whose
//! `places` are held by pods, or the balancers of a backend, which keep such a Secret for it.

mod folder;
mod keeper;
pub mod places;
mod sample;
mod state_file;

pub use folder::FolderPlace;
pub use keeper::{Keeper, PATIENCE, Store};
pub use sample::Guards;
