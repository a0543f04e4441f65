//! What the watcher's thread has heard and the daemon has not yet acted on.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind};

use super::index::Index;
use super::writers::Writers;
use crate::discovery::input::{FileId, Input};

#[derive(Default)]
pub(super) struct Events {
    pub index: Index,
    pub writers: Writers,
    /// Each folder that is needed, and what it was when the watch on it began. `None` if that has failed.
    pub folders: BTreeMap<PathBuf, Option<FileId>>,
    /// Paths with events, and when the first of these came.
    changed: BTreeMap<PathBuf, Instant>,
    last_change: Option<Instant>,
}

impl Events {
    pub fn record(&mut self, event: notify::Result<Event>, now: Instant) {
        let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
            // Events were lost, so anything may have changed.
            self.folders.clear();
            self.note_change(PathBuf::from("/"), now);
            return;
        };
        if matches!(event.kind, EventKind::Access(kind) if kind != AccessKind::Close(AccessMode::Write)) {
            return;
        }
        for path in event.paths {
            self.writers.record(event.kind, &path, now);
            let has_moved =
                matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)));
            if has_moved && self.folders.contains_key(&path) {
                self.folders.retain(|folder, _| !folder.starts_with(&path));
            }
            if self.index.concerned_by(&path).next().is_some() {
                self.note_change(path, now);
            }
        }
    }

    fn note_change(&mut self, path: PathBuf, now: Instant) {
        self.changed.entry(path).or_insert(now);
        self.last_change = Some(now);
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// When [`Self::take_due`] will have something.
    pub fn deadline(&self) -> Option<Instant> {
        let oldest = *self.changed.values().min()?;
        Some((self.last_change? + QUIET).min(oldest + LONGEST_DELAY))
    }

    /// The inputs that have changed. While events keep coming, each waits only for so long.
    pub fn take_due(&mut self, now: Instant) -> Vec<Arc<Input>> {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return Vec::new();
        }
        let is_quiet = self.last_change.is_some_and(|last| last + QUIET <= now);
        let mut inputs = Vec::new();
        for (path, _) in self.changed.extract_if(.., |_, first| is_quiet || *first + QUIET <= now) {
            inputs.extend(self.index.concerned_by(&path));
        }
        inputs
    }
}

/// Lets the steps of one save, or of saving several files, count as one change.
const QUIET: Duration = Duration::from_millis(150);
const LONGEST_DELAY: Duration = Duration::from_millis(750);
