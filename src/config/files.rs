//! Reading one file of bounded size.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::problems::Warnings;
use crate::crypto::{ClientKey, FrontendKey};
use crate::encoding;

/// Gives the keys that a document names. Each error names the file, the cause and the cure.
pub trait KeyFiles {
    fn frontend_key(&mut self, path: &Path, warnings: &mut Warnings) -> Result<Arc<FrontendKey>, String>;
    fn client_key(&mut self, path: &Path) -> Result<Arc<ClientKey>, String>;
}

/// Why a file or folder cannot be read, with the cure if there is one.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It lasts until somebody changes the file.
    #[error("{0}")]
    Lasting(String),
    /// The fault is the machine's, and says nothing of the file.
    #[error("{0}")]
    Transient(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        // These have no `ErrorKind`, and the same numbers on every Unix.
        const EIO: i32 = 5;
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        match error.kind() {
            ErrorKind::NotFound => Self::Lasting("it does not exist; check the path".to_owned()),
            ErrorKind::PermissionDenied => Self::Lasting(
                "permission denied; let the user that onionbraid runs as read it and the folders above it"
                    .to_owned(),
            ),
            ErrorKind::OutOfMemory
            | ErrorKind::StaleNetworkFileHandle
            | ErrorKind::TimedOut
            | ErrorKind::Interrupted
            | ErrorKind::WouldBlock
            | ErrorKind::ResourceBusy
            | ErrorKind::NotConnected
            | ErrorKind::ConnectionAborted
            | ErrorKind::ConnectionReset
            | ErrorKind::HostUnreachable
            | ErrorKind::NetworkUnreachable
            | ErrorKind::NetworkDown => Self::Transient(error),
            _ if matches!(error.raw_os_error(), Some(EIO | ENFILE | EMFILE)) => Self::Transient(error),
            _ => Self::Lasting(error.to_string()),
        }
    }
}

/// Reads a key, cookie or password. The error gives the cause and the cure.
pub fn read_secret(path: &Path) -> Result<Zeroizing<Vec<u8>>, String> {
    read_file(path, MAX_SECRET).map(Zeroizing::new).map_err(|error| error.to_string())
}

pub fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>, ReadError> {
    // Asked before opening, since opening a pipe would block.
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        return Err(ReadError::Lasting("it is a folder; name the file inside it".to_owned()));
    } else if !metadata.is_file() {
        return Err(ReadError::Lasting("it is a device, pipe or socket; name a regular file".to_owned()));
    }
    // Sized up front, since growing would leave copies of a secret behind.
    let mut bytes = Vec::with_capacity(metadata.len().min(limit) as usize + 1);
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let why = format!("it is over the limit of {} KiB; check that it is the right file", limit / 1024);
        return Err(ReadError::Lasting(why));
    }
    Ok(bytes)
}

/// The text of a file that people edit, with LF line ends, and without what editors, web pages and `echo >>` add unseen.
pub fn decode_text(bytes: &[u8]) -> String {
    let text = encoding::text(bytes).replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
    text.trim_matches(['\u{feff}', '\u{fffd}', '\u{1a}']).to_owned()
}

/// Hidden files (Kubernetes' `..data` among them), and what editors and package managers leave behind.
pub fn is_litter(name: &OsStr) -> bool {
    const ENDINGS: &[&str] = &["~", ".bak", ".md", ".old", ".orig", ".rpmnew", ".rpmsave", ".swp", ".tmp"];
    let name = name.to_string_lossy();
    name.starts_with(['.', '#'])
        || name.starts_with("README")
        || name.contains(".dpkg-")
        || ENDINGS.iter().any(|end| name.ends_with(end))
}

pub const MAX_TEXT: u64 = 16 << 20;
/// Twice the largest delegation.
pub const MAX_SECRET: u64 = 2 << 20;
