//! The files and folders that a value was read from, and whether they have changed since.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

/// One reading of a path, even one in vain. The path is watched for as long as this is held.
pub(super) struct Input {
    path: PathBuf,
    stamp: Option<Stamp>,
    is_stale: AtomicBool,
}

impl Input {
    /// Call this before reading `path`, so that a change meanwhile shows.
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), stamp: Stamp::of(path), is_stale: AtomicBool::new(false) }
    }

    pub fn mark_stale(&self) {
        self.is_stale.store(true, Ordering::Relaxed);
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale.load(Ordering::Relaxed)
    }

    /// Asks the file system.
    pub fn has_changed(&self) -> bool {
        Stamp::of(&self.path) != self.stamp
    }
}

/// Everything that went into one value.
#[derive(Default)]
pub(super) struct Inputs(pub Box<[Arc<Input>]>);

impl Inputs {
    pub fn are_current(&self) -> bool {
        !self.0.iter().any(|input| input.is_stale())
    }
}

/// Differs after any change to a file, or to where its path leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub file: FileId,
    size: u64,
    /// Since 1970.
    changed: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        Some(Self {
            file: FileId { device: metadata.dev(), inode: metadata.ino() },
            size: metadata.len(),
            changed: Duration::from_secs(metadata.ctime().unsigned_abs())
                .saturating_add(Duration::from_nanos(metadata.ctime_nsec().unsigned_abs())),
        })
    }

    pub fn changed_within(&self, span: Duration) -> bool {
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.abs_diff(self.changed) < span)
    }
}
