//! Waits for a change to any of some paths.
//!
//! It watches folders, not files, along with every symbolic link on the way, so that it outlasts an editor's
//! rename and Kubernetes' swap of `..data`. A watch serves for one change; the next reading makes a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::config::{Stamp, is_litter};

pub(super) struct Watch {
    stamps: BTreeMap<PathBuf, Option<Stamp>>,
    /// The files that someone has written to and not yet closed. Marked as changed by every event that matters.
    being_written: watch::Receiver<BTreeSet<PathBuf>>,
    /// Keeps that channel open if there is no watcher.
    _sender: watch::Sender<BTreeSet<PathBuf>>,
    _watcher: Option<RecommendedWatcher>,
}

impl Watch {
    /// `stamps` tell how each path was when it was read.
    pub fn new(stamps: BTreeMap<PathBuf, Option<Stamp>>) -> Self {
        let mut interest = Interest::default();
        stamps.keys().for_each(|path| interest.add(path));
        let (sender, being_written) = watch::channel(BTreeSet::new());
        let watcher = interest.watch(sender.clone());
        let watcher = watcher.inspect_err(|error| {
            warn!("cannot watch for changed files ({error}); looking every {POLL:?} instead")
        });
        Self { stamps, being_written, _sender: sender, _watcher: watcher.ok() }
    }

    pub fn is_outdated(&self) -> bool {
        self.stamps.iter().any(|(path, stamp)| Stamp::of(path) != *stamp)
    }

    /// Returns when something has changed and its writers have finished.
    pub async fn changed(&mut self) {
        // Looking covers what sends no events: network file systems, and the time before the watch began.
        while !self.is_outdated() && timeout(POLL, self.being_written.changed()).await.is_err() {}
        let since = Instant::now();
        loop {
            let open = !self.being_written.borrow_and_update().is_empty();
            let (quiet, at_most) = if open { (OPEN_FILE, 3 * OPEN_FILE) } else { (QUIET, 5 * QUIET) };
            if since.elapsed() > at_most || timeout(quiet, self.being_written.changed()).await.is_err() {
                return;
            }
        }
    }
}

/// All paths here are absolute and free of links above their last part, as events name them.
#[derive(Default)]
struct Interest {
    /// Files, folders and links, whether or not they exist.
    entries: BTreeSet<PathBuf>,
    /// Folders in which a new file matters too.
    listed: BTreeSet<PathBuf>,
}

impl Interest {
    fn add(&mut self, path: &Path) {
        let Ok(mut rest) = std::path::absolute(path) else { return };
        'links: for _ in 0..MAX_LINKS {
            let (mut here, mut parts) = (PathBuf::new(), rest.components());
            while let Some(part) = parts.next() {
                if part == Component::ParentDir {
                    here.pop();
                    continue;
                }
                here.push(part);
                if let Ok(target) = here.read_link() {
                    rest = here.parent().unwrap_or(&here).join(target).join(parts.as_path());
                    self.entries.insert(here);
                    continue 'links;
                } else if !here.exists() {
                    break;
                }
            }
            if here.is_dir() {
                self.listed.insert(here.clone());
            }
            self.entries.insert(here);
            return;
        }
    }

    fn watch(mut self, sender: watch::Sender<BTreeSet<PathBuf>>) -> notify::Result<RecommendedWatcher> {
        let parents = self.entries.iter().filter_map(|entry| entry.parent());
        let folders: BTreeSet<_> = parents.map(Path::to_owned).chain(self.listed.iter().cloned()).collect();
        // A watched folder may itself be moved or removed.
        self.entries.extend(folders.iter().cloned());
        let handler = move |event: notify::Result<Event>| {
            event.into_iter().for_each(|event| self.pass_on(event, &sender))
        };
        let config = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let mut watcher = RecommendedWatcher::new(handler, config)?;
        for folder in folders {
            // One that has just gone, or that we may enter but not list, is left to the stamps.
            match watcher.watch(&folder, RecursiveMode::NonRecursive) {
                Err(error) if matches!(error.kind, notify::ErrorKind::MaxFilesWatch) => return Err(error),
                _ => {}
            }
        }
        Ok(watcher)
    }

    fn pass_on(&self, event: Event, sender: &watch::Sender<BTreeSet<PathBuf>>) {
        let matters = |path: &PathBuf| {
            self.entries.contains(path)
                || path.parent().is_some_and(|folder| self.listed.contains(folder))
                    && !path.file_name().is_some_and(is_litter)
        };
        for path in event.paths.into_iter().filter(matters) {
            match event.kind {
                // Only Linux tells when the writer has closed the file.
                EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                    sender.send_modify(|open| _ = open.insert(path))
                }
                EventKind::Access(kind) if kind != AccessKind::Close(AccessMode::Write) => {}
                EventKind::Modify(ModifyKind::Metadata(_)) => sender.send_modify(|_| {}),
                _ => sender.send_modify(|open| _ = open.remove(&path)),
            }
        }
    }
}

/// Lets the steps of one save, or of saving several files, count as one change.
const QUIET: Duration = Duration::from_millis(150);
/// How long a writer may pause before its file is read as it stands.
const OPEN_FILE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_secs(60);
const MAX_LINKS: usize = 40;
