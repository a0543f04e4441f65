//! What was made of each of many files, so that only those that change are read again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::disk::{Cause, Disk, Failure};
use super::input::Inputs;

pub(super) struct Cache<T>(BTreeMap<PathBuf, Entry<T>>);

struct Entry<T> {
    value: T,
    inputs: Inputs,
    is_used: bool,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Cache<T> {
    /// Calls `read` unless the last value is current. While the file is being written, its last value stands.
    pub fn get(
        &mut self,
        disk: &mut Disk,
        path: &Path,
        read: impl FnOnce(&mut Disk) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if let Some(entry) = self.0.get_mut(path) {
            entry.is_used = true;
            if entry.inputs.are_current() {
                disk.reuse(&entry.inputs);
                return Ok(entry.value.clone());
            }
        }
        let (outcome, inputs) = disk.track(read);
        match outcome {
            Ok(value) => {
                self.0.insert(path.to_owned(), Entry { value: value.clone(), inputs, is_used: true });
                Ok(value)
            }
            Err(failure) if failure.cause == Cause::BeingWritten => self.last(path).ok_or(failure),
            Err(failure) => Err(failure),
        }
    }

    pub fn last(&self, path: &Path) -> Option<T> {
        self.0.get(path).map(|entry| entry.value.clone())
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.0.keys().cloned().collect()
    }

    /// Drops what has not been asked for since the last call.
    pub fn drop_unused(&mut self) {
        self.0.retain(|_, entry| std::mem::take(&mut entry.is_used));
    }
}
