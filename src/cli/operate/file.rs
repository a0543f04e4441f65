//! Changes the overrides file, one command at a time.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::config::{MAX_TEXT, Overrides, decode_text, overrides_location_in, read_file};
use crate::report::status::Status;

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
        let lock = |folder: File| folder.lock().map(|()| folder);
        let folder =
            File::open(folder_of(&path)).and_then(lock).map_err(|error| unwritable(&path, &error))?;

        let unusable = |why: String| format!("cannot use the overrides file {}: {why}", path.display());
        let mut overrides = Overrides::default();
        if path.try_exists().unwrap_or(true) {
            let bytes = read_file(&path, MAX_TEXT).map_err(|why| unusable(why.to_string()))?;
            overrides = Overrides::parse(&decode_text(&bytes)).map_err(|why| unusable(why.to_string()))?;
        }
        Ok(Self { overrides, path, config: config.to_owned(), folder })
    }

    /// Returns where it was written.
    pub fn save(self, status: &Status) -> Result<PathBuf, String> {
        if status.onionbraid.overrides_file.is_none() {
            let why = "it is an older version, or takes its settings from Kubernetes";
            return Err(format!("the daemon follows no overrides file: {why}; change its settings instead"));
        }
        self.write().map_err(|error| unwritable(&self.path, &error))?;
        Ok(self.path)
    }

    /// Whoever can read the config must be able to read this file, whoever writes it and with whatever umask.
    fn write(&self) -> io::Result<()> {
        let model = fs::metadata(&self.path).or_else(|_| fs::metadata(&self.config))?;
        let mut file = tempfile::NamedTempFile::new_in(folder_of(&self.path))?;
        // Only root can give a file away, and only a member of a group can give it that group.
        _ = fchown(&file, None, Some(model.gid()));
        _ = fchown(&file, Some(model.uid()), None);
        file.as_file().set_permissions(Permissions::from_mode(model.mode() & 0o664 | 0o600))?;
        file.write_all(self.overrides.to_text().map_err(io::Error::other)?.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        self.folder.sync_all()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    let cure = match error.kind() {
        ErrorKind::PermissionDenied => {
            "run this as root or as the folder's owner, or set `overrides` in the config to"
        }
        ErrorKind::NotFound => "make its folder, or set `overrides` in the config to",
        _ => "set `overrides` in the config to",
    };
    format!("cannot write the overrides file {}: {error}; {cure} a path that can be written", path.display())
}
