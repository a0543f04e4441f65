//! Reading files of bounded size, and remembering which were read.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::text::decode;
use super::{ConfigError, is_litter};
use crate::crypto::FrontendKey;

/// One pass over the operator's files.
#[derive(Debug, Default)]
pub struct Reading {
    /// What was odd but did not stop the reading.
    pub warnings: Vec<String>,
    /// Faults for which a restricted service lets nobody in. They stop a start, but not a reload.
    pub lockouts: Vec<String>,
    /// Every file and folder looked at, even in vain. A change to any of them calls for a new reading.
    pub paths: BTreeMap<PathBuf, Option<Stamp>>,
}

/// Differs after any change to a file, or to where its path leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    file: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self {
            file: (file.dev(), file.ino()),
            size: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

impl Reading {
    pub fn key(&mut self, path: &Path) -> Result<FrontendKey, ConfigError> {
        self.note(path);
        read_key_file(path, FrontendKey::from_file_bytes).map_err(ConfigError)
    }

    /// Not for a pod, where every file of a Secret is 0644 and there are no other users.
    pub(super) fn warn_if_exposed(&mut self, path: &Path) {
        let shown = path.display();
        if fs::metadata(path).is_ok_and(|metadata| metadata.permissions().mode() & 0o004 != 0) {
            self.warn(|| {
                format!("every user of this machine can read the key file {shown}; run `chmod 600` on it")
            });
        }
    }

    /// `what` is the file's role, for the error.
    pub(super) fn text(&mut self, what: &str, path: &Path) -> Result<String, ConfigError> {
        self.note(path);
        match read(path, MAX_TEXT) {
            Ok(bytes) => Ok(decode(&bytes)),
            Err(why) => Err(ConfigError(format!("cannot read the {what} {}: {why}", path.display()))),
        }
    }

    /// What a folder holds, in order and less its litter. The error gives the cause and the cure.
    pub(super) fn entries(&mut self, folder: &Path) -> Result<Vec<PathBuf>, String> {
        self.note(folder);
        let entries = fs::read_dir(folder).and_then(|entries| entries.take(MAX_ENTRIES + 1).collect());
        let entries: Vec<fs::DirEntry> = entries.map_err(|error| explain(&error))?;
        if entries.len() > MAX_ENTRIES {
            return Err(format!("it has over {MAX_ENTRIES} entries; check that it is the right folder"));
        }
        let mut paths: Vec<_> =
            entries.iter().filter(|entry| !is_litter(&entry.file_name())).map(fs::DirEntry::path).collect();
        paths.sort();
        Ok(paths)
    }

    /// Call this before reading `path`, so that a change meanwhile shows.
    pub(super) fn note(&mut self, path: &Path) {
        self.paths.entry(path.to_owned()).or_insert_with(|| Stamp::of(path));
    }

    /// For a reading that no lockout stops.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.lockouts.drain(..).chain(self.warnings.drain(..)).collect()
    }

    /// The text is made only if it will be shown, since finding its line number is costly.
    pub fn warn(&mut self, text: impl FnOnce() -> String) {
        match self.warnings.len() {
            ..MAX_WARNINGS => self.warnings.push(text()),
            MAX_WARNINGS => self.warnings.push("further warnings are left out".to_owned()),
            _ => {}
        }
    }
}

/// Reads a frontend's key in the forms that `parse` takes.
pub fn read_key_file<T, E: Display>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T, String> {
    let shown = path.display();
    let bytes = read_secret(path).map_err(|why| format!("cannot read the key file {shown}: {why}"))?;
    parse(&bytes).map_err(|why| format!("cannot use the key file {shown}: {why}"))
}

/// Reads a key, cookie or password. The error gives the cause and the cure.
pub fn read_secret(path: &Path) -> Result<Zeroizing<Vec<u8>>, String> {
    read(path, MAX_SECRET).map(Zeroizing::new)
}

fn read(path: &Path, limit: u64) -> Result<Vec<u8>, String> {
    // Asked before opening, since opening a pipe would block.
    let metadata = fs::metadata(path).map_err(|error| explain(&error))?;
    if metadata.is_dir() {
        return Err("it is a folder; name the file inside it".to_owned());
    } else if !metadata.is_file() {
        return Err("it is a device, pipe or socket; name a regular file".to_owned());
    }
    // Sized up front, since growing would leave copies of a secret behind.
    let mut bytes = Vec::with_capacity(metadata.len().min(limit) as usize + 1);
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| explain(&error))?;
    if bytes.len() as u64 > limit {
        return Err(format!("it is over the limit of {} KiB; check that it is the right file", limit / 1024));
    }
    Ok(bytes)
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "it does not exist; check the path".to_owned(),
        io::ErrorKind::PermissionDenied => {
            "permission denied; let the user that onionbraid runs as read it and the folders above it"
                .to_owned()
        }
        _ => error.to_string(),
    }
}

pub(super) const MAX_TEXT: u64 = 16 << 20;
/// Twice the largest delegation.
const MAX_SECRET: u64 = 2 << 20;
const MAX_ENTRIES: usize = 10_000;
const MAX_WARNINGS: usize = 20;
