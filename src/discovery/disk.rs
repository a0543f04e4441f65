//! Reads the operator's files whole, and has each one watched.

use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use zeroize::Zeroizing;

use super::input::{Input, Inputs, Stamp};
use super::watch::Watch;
use crate::config::{MAX_SECRET, MAX_TEXT, ReadError, decode_text, is_litter, read_file};

pub(super) struct Disk {
    /// `None` for a command that reads the files once.
    watch: Option<Watch>,
    /// What this pass has read or reused, in order.
    inputs: Vec<Arc<Input>>,
    /// Whether the first pass is over. It has nothing to fall back on, so it takes a busy file as it stands.
    has_started: bool,
    /// How much longer this pass may wait for writers, so that busy files cannot hold up the others.
    patience: Duration,
}

#[derive(Debug)]
pub(super) struct Failure {
    pub cause: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// It lasts until the operator changes a file.
    Broken,
    /// The machine could not read the file just now. It will be tried again.
    Transient,
    /// Nothing is wrong, and it will be tried again.
    BeingWritten,
}

impl Failure {
    pub fn broken(message: impl Into<String>) -> Self {
        Self { cause: Cause::Broken, message: message.into() }
    }

    /// `what` is the file's role, such as "config file".
    pub fn reading(self, what: &str, path: &Path) -> Self {
        Self { message: format!("cannot read the {what} {}: {}", path.display(), self.message), ..self }
    }
}

pub(super) enum Found {
    Nothing,
    Folder,
    File {
        size: u64,
    },
    /// Reading it will say what is wrong.
    Unreadable,
}

impl Disk {
    pub fn new(watch: Option<Watch>) -> Self {
        Self { watch, inputs: Vec::new(), has_started: false, patience: PATIENCE }
    }

    pub fn watch(&mut self) -> Option<&mut Watch> {
        self.watch.as_mut()
    }

    /// Call this when all that was stale has been read.
    pub fn end_pass(&mut self) {
        self.inputs = Vec::new();
        self.has_started = true;
        self.patience = PATIENCE;
        if let Some(watch) = &mut self.watch {
            watch.schedule_retries();
        }
    }

    /// Runs `read`, and tells what it has read.
    pub fn track<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (T, Inputs) {
        let first = self.inputs.len();
        let value = read(self);
        (value, Inputs(self.inputs[first..].into()))
    }

    /// Counts `inputs` as read, for a value that is taken from a cache.
    pub fn reuse(&mut self, inputs: &Inputs) {
        self.inputs.extend_from_slice(&inputs.0);
    }

    /// Counts `path` as read. Returns where it leads, if it is watched.
    pub fn depend_on(&mut self, path: &Path) -> Option<PathBuf> {
        let (input, target) = self.watch.as_mut()?.add(path);
        self.inputs.push(input);
        Some(target)
    }

    pub fn text(&mut self, path: &Path) -> Result<String, Failure> {
        let bytes = self.read(path, || read_file(path, MAX_TEXT))?;
        Ok(decode_text(&bytes))
    }

    pub fn secret(&mut self, path: &Path) -> Result<Zeroizing<Vec<u8>>, Failure> {
        self.read(path, || read_file(path, MAX_SECRET).map(Zeroizing::new))
    }

    /// What a folder holds, in order and less its litter.
    pub fn entries(&mut self, folder: &Path) -> Result<Vec<PathBuf>, Failure> {
        self.depend_on(folder);
        let entries = fs::read_dir(folder).and_then(|entries| entries.take(MAX_ENTRIES + 1).collect());
        let entries: Vec<DirEntry> = entries.map_err(|error| self.failure(error.into()))?;
        if entries.len() > MAX_ENTRIES {
            let why = format!("it has over {MAX_ENTRIES} entries; check that it is the right folder");
            return Err(Failure::broken(why));
        }
        let mut paths: Vec<_> =
            entries.iter().filter(|entry| !is_litter(&entry.file_name())).map(DirEntry::path).collect();
        paths.sort();
        Ok(paths)
    }

    /// What is at `path`. This alone does not count as reading it.
    pub fn find(&mut self, path: &Path) -> Result<Found, Failure> {
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => Ok(Found::Folder),
            Ok(metadata) => Ok(Found::File { size: metadata.len() }),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Found::Nothing),
            Err(error) => match ReadError::from(error) {
                ReadError::Lasting(_) => Ok(Found::Unreadable),
                transient => {
                    self.depend_on(path);
                    Err(self.failure(transient))
                }
            },
        }
    }

    /// Gives the bytes only if they were read between one writer's end and the next one's start.
    fn read<B: AsRef<[u8]>>(
        &mut self,
        path: &Path,
        read: impl Fn() -> Result<B, ReadError>,
    ) -> Result<B, Failure> {
        let Some(target) = self.depend_on(path) else { return read().map_err(|error| self.failure(error)) };
        for _ in 0..ATTEMPTS {
            let began = Instant::now();
            let before = Stamp::of(path);
            let bytes = read().map_err(|error| self.failure(error))?;
            let after = Stamp::of(path);

            let is_recent = after.is_some_and(|stamp| stamp.changed_within(RECENT));
            // A file that was renamed into place meanwhile leaves the one that was read as it was.
            let was_changed = before.zip(after).is_some_and(|(old, new)| old.file == new.file && old != new);
            // The kernel tells of a truncation only when it is done, which may take a while.
            let may_be_truncated = is_recent && bytes.as_ref().is_empty();
            let has_writer = self.watch.as_mut().is_some_and(|watch| {
                if is_recent {
                    watch.catch_up();
                }
                watch.has_had_writer(&target, began)
            });
            if !was_changed && !may_be_truncated && !has_writer {
                return Ok(bytes);
            }
            if !is_recent || self.patience.is_zero() {
                break;
            }
            self.patience = self.patience.saturating_sub(BETWEEN_ATTEMPTS);
            std::thread::sleep(BETWEEN_ATTEMPTS);
        }
        if let (Some(watch), Some(input)) = (&mut self.watch, self.inputs.last()) {
            watch.retry_soon(input);
        }
        if !self.has_started {
            return read().map_err(|error| self.failure(error));
        }
        Err(Failure { cause: Cause::BeingWritten, message: "its writer has not finished".to_owned() })
    }

    /// For the path that was read last.
    fn failure(&mut self, error: ReadError) -> Failure {
        let ReadError::Transient(error) = error else { return Failure::broken(error.to_string()) };
        if let (Some(watch), Some(input)) = (&mut self.watch, self.inputs.last()) {
            watch.retry_with_backoff(input);
        }
        Failure { cause: Cause::Transient, message: error.to_string() }
    }
}

const MAX_ENTRIES: usize = 10_000;
/// A writer that changed a file within this time may still be at work.
const RECENT: Duration = Duration::from_millis(500);
const ATTEMPTS: u32 = 10;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(7);
const PATIENCE: Duration = Duration::from_secs(1);
