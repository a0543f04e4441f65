//! Marks an input as stale when its file has changed, or when it is time to try it again.
//!
//! It watches folders, not files, along with every symbolic link on the way, so that it outlasts an editor's
//! rename and Kubernetes' swap of `..data`. One watcher serves for the daemon's life.

mod events;
mod index;
mod watcher;
mod writers;

pub(super) use watcher::Watch;
