//! The operating system's watcher, and the timers that make up for what it misses.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use notify::{Config, ErrorKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tracing::{info, warn};

use super::events::Events;
use super::index::Route;
use crate::config::ReadError;
use crate::discovery::input::{Input, Stamp};
use crate::time::{Backoff, Jitter};

pub struct Watch {
    /// Never locked during a call to `watcher`, which waits for the thread that records events.
    events: Arc<Mutex<Events>>,
    first_change: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
    /// How many times in a row the watcher, or the watch on some folder, could not be had.
    watch_failures: u32,
    /// When to compare every input with the file system. That covers what sends no events, such as NFS.
    next_poll: Instant,
    retries: Vec<Retry>,
    /// Those that this pass could not read for a transient reason.
    unread: Vec<Weak<Input>>,
    /// How many passes in a row have had any.
    read_failures: u32,
}

struct Retry {
    at: Instant,
    input: Weak<Input>,
}

impl Watch {
    pub fn new() -> Self {
        let mut watch = Self {
            events: Arc::default(),
            first_change: Arc::default(),
            watcher: None,
            watch_failures: 0,
            next_poll: Instant::now() + POLL,
            retries: Vec::new(),
            unread: Vec::new(),
            read_failures: 0,
        };
        if let Err(error) = watch.start_watcher() {
            watch.note_failure(&error);
        }
        watch
    }

    /// Call this before reading `path`. It also returns where the path leads.
    pub fn add(&mut self, path: &Path) -> (Arc<Input>, PathBuf) {
        let mut route = Route::of(path);
        // The way may have changed before a new watch began.
        if self.watch_folders(&route) {
            route = Route::of(path);
            self.watch_folders(&route);
        }
        let input = Arc::new(Input::new(path));
        self.events().index.add(&route, &input);
        (input, route.target)
    }

    /// Returns when it is time for [`Self::mark_stale`].
    pub async fn due(&self) {
        loop {
            let retries = self.retries.iter().map(|retry| retry.at);
            let deadline = retries.chain(self.events().deadline()).fold(self.next_poll, Instant::min);
            if deadline <= Instant::now() {
                return;
            }
            _ = tokio::time::timeout_at(deadline.into(), self.first_change.notified()).await;
        }
    }

    /// Marks the inputs that have changed or are to be tried again, and tells whether there were any.
    pub fn mark_stale(&mut self) -> bool {
        let now = Instant::now();
        let mut stale = self.events().take_due(now);
        let retries = self.retries.extract_if(.., |retry| retry.at <= now);
        stale.extend(retries.filter_map(|retry| retry.input.upgrade()));
        if self.next_poll <= now {
            stale.extend(self.poll(now));
        }
        stale.retain(|input| !input.is_stale());
        for input in &stale {
            input.mark_stale();
        }
        !stale.is_empty()
    }

    pub fn mark_all_stale(&self) {
        for input in self.events().index.all() {
            input.mark_stale();
        }
    }

    /// Whether what was read of `target` from `began` on may be half-written.
    pub fn has_had_writer(&self, target: &Path, began: Instant) -> bool {
        self.events().writers.overlap(target, began)
    }

    /// Waits until the events that the kernel has queued are recorded.
    pub fn catch_up(&mut self) {
        if let Some(watcher) = self.watcher.as_mut().filter(|_| cfg!(target_os = "linux")) {
            // The first call has the queue read, and the second returns after those events have been handed over.
            for _ in 0..2 {
                _ = watcher.update_paths(Vec::new());
            }
        }
    }

    /// For a file that is being written.
    pub fn retry_soon(&mut self, input: &Arc<Input>) {
        self.retries.push(Retry { at: Instant::now() + WRITER_RETRY, input: Arc::downgrade(input) });
    }

    /// For a file that the machine cannot read just now. The wait begins with [`Self::schedule_retries`].
    pub fn retry_with_backoff(&mut self, input: &Arc<Input>) {
        self.unread.push(Arc::downgrade(input));
    }

    pub fn schedule_retries(&mut self) {
        self.retries.retain(|retry| retry.input.strong_count() > 0);
        if !self.unread.is_empty() {
            self.read_failures = self.read_failures.saturating_add(1);
            let at = Instant::now() + READ_RETRY.after(self.read_failures, Jitter::draw(&mut rand::rng()));
            self.retries.extend(self.unread.drain(..).map(|input| Retry { at, input }));
        } else if self.retries.is_empty() {
            self.read_failures = 0;
        }
    }

    pub fn is_retrying(&self) -> bool {
        !self.retries.is_empty()
    }

    /// Mends the watches, drops what is no longer needed, and finds the inputs that have changed unannounced.
    fn poll(&mut self, now: Instant) -> Vec<Arc<Input>> {
        self.next_poll = now + POLL;
        self.drop_unused(now);
        if self.watch_failures > 0 {
            match self.mend() {
                Ok(()) => {
                    info!("watching for changed files again");
                    self.watch_failures = 0;
                }
                Err(_) => self.back_off(),
            }
        }
        let mut inputs = self.events().index.all();
        inputs.retain(|input| input.has_changed());
        inputs
    }

    fn drop_unused(&mut self, now: Instant) {
        let unused: Vec<_> = {
            let Events { index, writers, folders, .. } = &mut *self.events();
            index.drop_unused();
            writers.drop_idle(now);
            folders.extract_if(.., |folder, _| !index.has_any_in(folder)).map(|(folder, _)| folder).collect()
        };
        if let Some(watcher) = &mut self.watcher {
            for folder in unused {
                _ = watcher.unwatch(&folder);
            }
        }
    }

    fn mend(&mut self) -> notify::Result<()> {
        if self.watcher.is_none() {
            self.start_watcher()?;
        }
        let folders: Vec<_> = self.events().folders.keys().cloned().collect();
        for folder in folders {
            self.watch_folder(&folder)?;
        }
        Ok(())
    }

    fn start_watcher(&mut self) -> notify::Result<()> {
        let events = self.events.clone();
        let first_change = self.first_change.clone();
        let handler = move |event| {
            let mut events = events.lock().unwrap_or_else(PoisonError::into_inner);
            let had_changes = events.has_changes();
            events.record(event, Instant::now());
            // A later change can only put the deadline off.
            if !had_changes && events.has_changes() {
                first_change.notify_one();
            }
        };
        let config = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        self.watcher = Some(RecommendedWatcher::new(handler, config)?);
        Ok(())
    }

    /// Tells whether any watch is new.
    fn watch_folders(&mut self, route: &Route) -> bool {
        let mut any_new = false;
        for folder in route.folders() {
            match self.watch_folder(folder) {
                Ok(is_new) => any_new |= is_new,
                Err(error) => self.note_failure(&error),
            }
        }
        any_new
    }

    /// Tells whether the watch is new.
    fn watch_folder(&mut self, folder: &Path) -> notify::Result<bool> {
        let id = Stamp::of(folder).map(|stamp| stamp.file);
        if id.is_some() && self.events().folders.get(folder) == Some(&id) {
            return Ok(false);
        }
        self.events().folders.insert(folder.to_owned(), None);
        let Some(watcher) = &mut self.watcher else { return Ok(false) };
        match watcher.watch(folder, RecursiveMode::NonRecursive) {
            Ok(()) => {
                // Unless an event has told meanwhile that the folder is gone.
                if let Some(watched) = self.events().folders.get_mut(folder) {
                    *watched = id;
                }
                Ok(true)
            }
            Err(error) => match error.kind {
                ErrorKind::MaxFilesWatch => Err(error),
                ErrorKind::Io(error) => match ReadError::from(error) {
                    ReadError::Transient(error) => Err(notify::Error::io(error)),
                    // One that we may enter but not list is left to the poll.
                    ReadError::Lasting(_) => Ok(false),
                },
                _ => Ok(false),
            },
        }
    }

    fn note_failure(&mut self, error: &notify::Error) {
        if self.watch_failures == 0 {
            warn!("cannot watch for changed files ({error}); looking at least every {POLL:?} instead");
            self.back_off();
        }
    }

    fn back_off(&mut self) {
        self.watch_failures = self.watch_failures.saturating_add(1);
        self.next_poll =
            Instant::now() + WATCH_RETRY.after(self.watch_failures, Jitter::draw(&mut rand::rng()));
    }

    fn events(&self) -> MutexGuard<'_, Events> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const POLL: Duration = Duration::from_secs(60);
const WRITER_RETRY: Duration = Duration::from_millis(500);
const READ_RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(5) };
const WATCH_RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: POLL };
