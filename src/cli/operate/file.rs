//! Changes the overrides file, one command at a time.

use std::fs::{self, File, Metadata, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::cli::status_socket::Owner;
use crate::config::{BackendOverrides, MAX_TEXT, Overrides, decode_text, overrides_location_in, read_file};
use crate::crypto::AddressError;
use crate::report::status::Status;
use crate::save::folder_of;

/// A command holds the lock for one question to the daemon, which takes ten seconds at worst.
const PATIENCE_WITH_THE_LOCK: Duration = Duration::from_secs(60);

/// No other command reads the file until this is saved or dropped.
pub(super) struct LockedOverrides {
    pub overrides: Overrides,
    path: PathBuf,
    config: PathBuf,
    /// The lock is on the folder, since the file is replaced, and may not exist.
    folder: File,
}

impl LockedOverrides {
    /// The path comes from the config and never from the daemon, which must not choose where root writes.
    pub fn open(config: &Path) -> Result<Self, String> {
        let location = overrides_location_in(config).map_err(|why| {
            format!(
                "cannot read the config file {}: {why}; give the daemon's config with -c",
                config.display()
            )
        })?;
        let path = location.path().to_owned();
        let folder = File::open(folder_of(&path)).map_err(|error| unwritable(&path, &error))?;
        lock(&folder, PATIENCE_WITH_THE_LOCK).map_err(|error| match error {
            TryLockError::WouldBlock => {
                format!("another command has not let go of {}; let it finish, or end it", path.display())
            }
            TryLockError::Error(error) => unwritable(&path, &error),
        })?;

        let unusable = |why: String| format!("cannot use the overrides file {}: {why}", path.display());
        let mut overrides = Overrides::default();
        if path.try_exists().unwrap_or(true) {
            let bytes = read_file(&path, MAX_TEXT).map_err(|why| unusable(why.to_string()))?;
            overrides = Overrides::parse(&decode_text(&bytes)).map_err(|why| unusable(why.to_string()))?;
        }
        Ok(Self { overrides, path, config: config.to_owned(), folder })
    }

    /// Takes in what the daemon keeps in force without the file, which would be undone if the new file lacked it.
    pub fn complete_from(&mut self, status: &Status) -> Result<(), AddressError> {
        if self.overrides.is_whole {
            return Ok(());
        }
        for service in &status.services {
            let entry = self.overrides.services.entry(service.onion_address.parse()?).or_default();
            entry.is_withdrawn |= service.withdrawn;
            for backend in &service.instances {
                if let Some(shown) = &backend.overrides {
                    let by = BackendOverrides { drain: shown.drain, weight: shown.weight };
                    entry.backends.insert(backend.onion_address.parse()?, by);
                }
            }
        }
        Ok(())
    }

    /// Returns where it was written.
    pub fn save(self, status: &Status, daemon: Owner) -> Result<PathBuf, String> {
        if status.onionbraid.overrides_file.is_none() {
            let why = "it takes its settings from Kubernetes";
            return Err(format!("the daemon follows no overrides file: {why}; change its settings instead"));
        }
        self.write(daemon).map_err(|error| unwritable(&self.path, &error))?;
        Ok(self.path)
    }

    /// Whoever can read the config must be able to read this file, whoever writes it and with whatever umask.
    fn write(&self, daemon: Owner) -> io::Result<()> {
        let model = fs::metadata(&self.path).or_else(|_| fs::metadata(&self.config))?;
        let mut file = tempfile::NamedTempFile::new_in(folder_of(&self.path))?;
        // Only root can give a file away, and only a member of a group can give it that group.
        _ = fchown(&file, None, Some(model.gid()));
        _ = fchown(&file, Some(model.uid()), None);
        let mode = model.mode() & 0o664 | 0o600;
        if !stays_readable(daemon, owner_of(&model), owner_of(&file.as_file().metadata()?), mode) {
            let why = "you cannot give it an owner that lets the daemon read it";
            return Err(io::Error::new(ErrorKind::PermissionDenied, why));
        }
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.write_all(self.overrides.to_text().map_err(io::Error::other)?.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        self.folder.sync_all()
    }
}

fn lock(folder: &File, patience: Duration) -> Result<(), TryLockError> {
    let deadline = Instant::now() + patience;
    loop {
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome,
        }
    }
}

fn owner_of(file: &Metadata) -> Owner {
    Owner { uid: file.uid(), gid: file.gid() }
}

/// Whether a daemon that can read a file of `model` can read one of `new`. If not, its next start would fail.
fn stays_readable(daemon: Owner, model: Owner, new: Owner, mode: u32) -> bool {
    let is_root_or_owner = daemon.uid == 0 || daemon.uid == new.uid;
    let reads_model_by_its_group = daemon.uid != model.uid;
    let is_in_group = daemon.gid == new.gid || (reads_model_by_its_group && new.gid == model.gid);
    let (group_may_read, all_may_read) = (mode & 0o040 != 0, mode & 0o004 != 0);
    new == model || is_root_or_owner || (is_in_group && group_may_read) || all_may_read
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    let cure = match error.kind() {
        ErrorKind::PermissionDenied => "run this as root, or set `overrides` in the config to",
        ErrorKind::NotFound => "make its folder, or set `overrides` in the config to",
        _ => "set `overrides` in the config to",
    };
    format!("cannot write the overrides file {}: {error}; {cure} a path that can be written", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_that_is_never_released_is_not_waited_for_for_ever() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| File::open(folder.path()).unwrap());
        first.lock().unwrap();
        assert!(matches!(lock(&second, Duration::from_millis(50)), Err(TryLockError::WouldBlock)));
        first.unlock().unwrap();
        lock(&second, Duration::ZERO).unwrap();
    }

    #[test]
    fn the_file_is_written_only_with_an_owner_that_lets_the_daemon_read_it() {
        let [root, daemon, operator, staff] = [0, 100, 1000, 50];
        for (model, new, mode, is_readable) in [
            ((operator, daemon), (operator, operator), 0o640, false),
            ((operator, daemon), (operator, operator), 0o644, true),
            ((daemon, staff), (operator, staff), 0o660, false),
            ((daemon, daemon), (operator, daemon), 0o660, true),
            ((daemon, root), (daemon, daemon), 0o640, true),
            ((root, staff), (operator, staff), 0o660, true),
        ] {
            let owner = |(uid, gid)| Owner { uid, gid };
            let found = stays_readable(owner((daemon, daemon)), owner(model), owner(new), mode);
            assert_eq!(found, is_readable, "{model:?} to {new:?}, {mode:o}");
        }
    }
}
