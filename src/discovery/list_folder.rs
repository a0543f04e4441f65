//! Which files of a folder are backend lists, and the names that they lend.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{Disk, Failure, Found};
use crate::config::clean_name;

pub(super) struct ListFile {
    pub path: PathBuf,
    pub size: u64,
}

/// The names for backends that have a file to themselves and no name: `web` for `web.txt`. Files that would lend
/// the same name, such as `web.eu` and `web.us`, lend their whole names.
pub(super) fn names_lent_by(files: &[&Path]) -> Vec<Arc<str>> {
    let mut uses = BTreeMap::<&OsStr, usize>::new();
    for file in files {
        *uses.entry(entry_of(file).file_stem().unwrap_or_default()).or_default() += 1;
    }
    let name = |file: &&Path| {
        let entry = entry_of(file);
        let stem = entry.file_stem().filter(|stem| uses.get(stem) == Some(&1));
        clean_name(&stem.or(entry.file_name()).unwrap_or_default().to_string_lossy())
    };
    files.iter().map(name).collect()
}

/// The file, or the subfolder whose `hostname` it is.
fn entry_of(file: &Path) -> &Path {
    file.parent().filter(|_| file.ends_with(HOSTNAME)).unwrap_or(file)
}

pub(super) fn lists_in(disk: &mut Disk, folder: &Path) -> Result<Vec<ListFile>, Failure> {
    // In a HiddenServiceDir the other files are keys.
    if let Found::File { .. } = disk.find(&folder.join("hs_ed25519_public_key"))? {
        disk.depend_on(folder);
        return Ok(vec![ListFile { path: folder.join(HOSTNAME), size: 0 }]);
    }
    let mut files = Vec::new();
    for mut path in disk.entries(folder)? {
        // A list may name a client key that lies beside it.
        if path.extension().is_some_and(|ending| ending == "auth_private") {
            continue;
        }
        let mut found = disk.find(&path)?;
        if let Found::Folder = found {
            path.push(HOSTNAME);
            found = disk.find(&path)?;
        }
        // Not there yet, or a link that is being swapped. It may come just before the watch for it begins.
        if let Found::Nothing = found {
            disk.depend_on(&path);
            found = disk.find(&path)?;
        }
        match found {
            Found::Nothing => {}
            Found::File { size } => files.push(ListFile { path, size }),
            Found::Folder | Found::Unreadable => files.push(ListFile { path, size: 0 }),
        }
    }
    Ok(files)
}

const HOSTNAME: &str = "hostname";
