//! Writes a file so that it appears whole or not at all, and with its final mode and owner from the start.
//!
//! What root writes into another user's folder goes to that user. A key that `sudo` puts into a service's folder is
//! of no use to the service otherwise.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, fstat, statat};

#[derive(Clone, Copy)]
pub enum Existing {
    Keep,
    Replace,
}

pub fn save(path: &Path, bytes: &[u8], mode: u32, existing: Existing) -> Result<(), String> {
    let write = || -> io::Result<()> {
        let folder = folder_of(path);
        make_folders(folder)?;
        let mut file =
            tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
        give_to_owner_of_folder(file.as_file(), file.path())?;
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

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn make_folders(path: &Path) -> io::Result<()> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.is_dir();
    let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
    for folder in missing.into_iter().rev() {
        match fs::create_dir(folder) {
            Ok(()) => give_to_owner_of_folder(&File::open(folder)?, folder)?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists && folder.is_dir() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// `new` is what has just been made at `path`.
fn give_to_owner_of_folder(new: &File, path: &Path) -> io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let folder = File::open(folder_of(path))?;
    let metadata = folder.metadata()?;
    // Anyone may have made a folder that anyone can write to, so its owner has no claim.
    let is_for_everyone = metadata.mode() & 0o002 != 0;
    if metadata.uid() == 0 || is_for_everyone {
        return Ok(());
    }
    // The owner could have swapped in a link meanwhile, to be given something in a folder that is not theirs.
    let entry = statat(&folder, path.file_name().unwrap_or_default(), AtFlags::SYMLINK_NOFOLLOW)?;
    let opened = fstat(new)?;
    if (entry.st_dev, entry.st_ino) != (opened.st_dev, opened.st_ino) {
        return Err(io::Error::other("its folder was changed meanwhile; try again"));
    }
    // A container's root may lack the right, and some file systems have no owners. The file is still good for root.
    _ = fchown(new, Some(metadata.uid()), Some(metadata.gid()));
    Ok(())
}
