//! Writes a file so that it appears whole or not at all, and with its final mode from the start.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

#[derive(Clone, Copy)]
pub enum Existing {
    Keep,
    Replace,
}

pub fn save(path: &Path, bytes: &[u8], mode: u32, existing: Existing) -> Result<(), String> {
    let write = || -> io::Result<()> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut file =
            tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        match existing {
            Existing::Keep => file.persist_noclobber(path)?,
            Existing::Replace => file.persist(path)?,
        };
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| format!("cannot write {}: {error}", path.display()))
}
