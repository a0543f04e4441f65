//! Places in a folder that several containers share. Place N is the file `N`, and belongs to whoever has locked
//! `N.lock`. The kernel gives it back when that process ends, however it ends.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tracing::{info, warn};

use super::keeper::Store;
use super::sample::Guards;
use super::state_file;
use crate::save::{Existing, save};

const MOST_PLACES: usize = 1024;

pub struct FolderPlace {
    file: PathBuf,
    _lock: File,
}

impl FolderPlace {
    /// Takes the first free place, and gives its guards to the tor that is about to start in `tor_data`. Those that
    /// this tor had before go, since another may have taken their place meanwhile.
    pub fn take(folder: &Path, tor_data: &Path) -> Result<Self, String> {
        let place = Self::first_free(folder).map_err(|error| {
            format!(
                "cannot keep guards in {}: {error}; give --keep-guards a folder that this user can write to, and \
                 that outlasts the backend",
                folder.display()
            )
        })?;
        info!("this backend's guards are kept in {}", place.file.display());
        state_file::write(tor_data, &place.guards())?;
        Ok(place)
    }

    fn first_free(folder: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // A link or a pipe in the lock's stead must neither lead elsewhere nor block.
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        for number in 0..MOST_PLACES {
            let file = folder.join(number.to_string());
            let lock =
                File::from(rustix::fs::open(file.with_extension("lock"), flags, Mode::RUSR | Mode::WUSR)?);
            match lock.try_lock() {
                Ok(()) => return Ok(Self { file, _lock: lock }),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::other(format!("all {MOST_PLACES} places are taken")))
    }

    fn guards(&self) -> Guards {
        if self.file.symlink_metadata().is_err() {
            return Guards::default();
        }
        let text = state_file::text_of(&self.file).unwrap_or_default();
        let guards = Guards::among(&text);
        if guards.is_empty() || guards.text() != text {
            warn!("{} is damaged, so tor draws new guards for those that are lost", self.file.display());
        }
        guards
    }
}

impl Store for FolderPlace {
    async fn put(&mut self, guards: &Guards) -> Result<(), String> {
        save(&self.file, guards.text().as_bytes(), 0o600, Existing::Replace)
    }
}
