//! Which files someone is writing to. Only Linux tells when a writer has closed a file.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use notify::EventKind;
use notify::event::{CreateKind, ModifyKind};

#[derive(Default)]
pub(super) struct Writers(BTreeMap<PathBuf, Writer>);

struct Writer {
    /// `None` once the file is closed.
    open_since: Option<Instant>,
    last_write: Instant,
}

impl Writers {
    pub fn record(&mut self, kind: EventKind, path: &Path, now: Instant) {
        let is_write = match kind {
            EventKind::Modify(ModifyKind::Metadata(_)) => return,
            EventKind::Modify(ModifyKind::Data(_)) => true,
            EventKind::Create(CreateKind::File) => is_new_and_empty(path),
            _ => false,
        };
        if is_write && cfg!(target_os = "linux") {
            let open_since = self.0.get(path).and_then(|writer| writer.open_since).unwrap_or(now);
            self.0.insert(path.to_owned(), Writer { open_since: Some(open_since), last_write: now });
        } else if let Some(writer) = self.0.get_mut(path) {
            writer.open_since = None;
        }
    }

    /// Whether what was read of `path` from `began` on may be half-written.
    pub fn overlap(&self, path: &Path, began: Instant) -> bool {
        let Some(writer) = self.0.get(path) else { return false };
        let pause = began.saturating_duration_since(writer.last_write);
        match writer.open_since {
            None => pause.is_zero(),
            Some(since) if began.saturating_duration_since(since) > NEVER_CLOSES => pause < SHORT_PAUSE,
            Some(_) => pause < LONG_PAUSE,
        }
    }

    pub fn drop_idle(&mut self, now: Instant) {
        self.0.retain(|_, writer| now.saturating_duration_since(writer.last_write) < LONG_PAUSE);
    }
}

/// Its maker has it open, and will close it. A link is made without that.
fn is_new_and_empty(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() == 0 && file.nlink() == 1)
}

/// How long a writer may pause before its file is read as it stands.
const LONG_PAUSE: Duration = Duration::from_secs(20);
/// A file that has been open for this long is read in any short pause.
const NEVER_CLOSES: Duration = Duration::from_secs(60);
const SHORT_PAUSE: Duration = Duration::from_millis(20);
