//! Files that can be written through another name. The kernel tells of a write only to the folder that the writer
//! went through, and to the file itself.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub(super) fn has_other_name(file: &Path, metadata: &Metadata) -> bool {
    metadata.nlink() > 1 || is_mount_point(file).unwrap_or_else(|| is_on_other_device(file, metadata))
}

/// `None` if the kernel does not say, as before Linux 5.8.
#[cfg(target_os = "linux")]
fn is_mount_point(file: &Path) -> Option<bool> {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
    let status = statx(CWD, file, AtFlags::empty(), StatxFlags::empty()).ok()?;
    let is_known = status.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT);
    is_known.then(|| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
fn is_mount_point(_: &Path) -> Option<bool> {
    None
}

/// This holds for a file of the host in a container, though not for every mount.
fn is_on_other_device(file: &Path, metadata: &Metadata) -> bool {
    let folder = file.parent().and_then(|folder| folder.metadata().ok());
    folder.is_some_and(|folder| folder.dev() != metadata.dev())
}
