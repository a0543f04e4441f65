//! Marks an input as stale when its file has changed, or when it is time to try it again.
//!
//! It watches folders, not files, along with every symbolic link on the way, so that it outlasts an editor's
//! rename and Kubernetes' swap of `..data`. Only a file that is mounted by itself or has a second hard link gets a
//! watch of its own too. One watcher serves for the daemon's life.

mod events;
mod index;
mod other_names;
mod watcher;
mod writers;

pub(super) use watcher::Watch;
