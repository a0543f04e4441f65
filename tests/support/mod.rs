//! What the tests, the demo and the benchmarks share.

// Each of them uses only a part.
#![allow(dead_code)]

pub mod controller;
pub mod daemon;
pub mod keys;
pub mod network;
pub mod process;
pub mod scripted;
pub mod synthetic;
pub mod web;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Once set, every wait unwinds, which stops the processes and removes the files on its way.
pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Polls until `probe` gives a value, and fails after `seconds`.
#[track_caller]
pub fn wait_for<T>(what: &str, seconds: u64, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if INTERRUPTED.load(Ordering::Relaxed) {
            std::panic::resume_unwind(Box::new("interrupted"));
        }
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed().as_secs() < seconds, "waited {seconds} s in vain for {what}");
        std::thread::sleep(
            (start.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(250)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, seconds: u64, mut condition: impl FnMut() -> bool) {
    wait_for(what, seconds, || condition().then_some(()));
}

/// A private folder with a path short enough for Unix sockets.
pub fn scratch() -> tempfile::TempDir {
    use std::os::unix::fs::PermissionsExt;
    let private = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("onionbraid-").permissions(private).tempdir_in("/tmp").unwrap()
}

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
