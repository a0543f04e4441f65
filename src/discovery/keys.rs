//! The key files that a config, a list or an annotation names. No message quotes one.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zeroize::Zeroizing;

use super::beside_key::clients_of;
use super::cache::Cache;
use super::disk::{Cause, Disk, Failure};
use super::neighbours::{self, key_file_at};
use crate::config::key_file::in_usual_form;
use crate::config::{ConfigError, KeyFiles, Warnings};
use crate::crypto::{ClientId, ClientKey, FrontendKey, IdentityKey};

#[derive(Default)]
pub(super) struct Keys {
    frontend: Cache<FrontendKeyFile>,
    client: Cache<Arc<ClientKey>>,
}

#[derive(Clone)]
struct FrontendKeyFile {
    key: Arc<FrontendKey>,
    warnings: Vec<String>,
}

impl Keys {
    /// Lends the keys to a parser. If it fails over a key that could not be read, the failure has that cause.
    pub fn lend<T>(
        &mut self,
        disk: &mut Disk,
        parse: impl FnOnce(&mut dyn KeyFiles) -> Result<T, ConfigError>,
    ) -> Result<T, Failure> {
        let mut reader = KeyReader { keys: self, disk, cause: Cause::Broken };
        parse(&mut reader).map_err(|error| Failure { cause: reader.cause, message: error.0 })
    }

    /// Wipes the keys that nothing has asked for since the last call.
    pub fn drop_unused(&mut self) {
        self.frontend.drop_unused();
        self.client.drop_unused();
    }
}

struct KeyReader<'a> {
    keys: &'a mut Keys,
    disk: &'a mut Disk,
    cause: Cause,
}

impl KeyReader<'_> {
    fn remember(&mut self, failure: Failure) -> String {
        self.cause = failure.cause;
        failure.message
    }
}

impl KeyFiles for KeyReader<'_> {
    fn frontend_key(&mut self, path: &Path, warnings: &mut Warnings) -> Result<Arc<FrontendKey>, String> {
        let file = self.keys.frontend.get(self.disk, path, |disk| read_frontend_key(disk, path));
        let file = file.map_err(|failure| self.remember(failure))?;
        for warning in file.warnings {
            warnings.push(warning);
        }
        Ok(file.key)
    }

    fn client_key(&mut self, path: &Path) -> Result<Arc<ClientKey>, String> {
        let key = self.keys.client.get(self.disk, path, |disk| read_client_key(disk, path));
        key.map_err(|failure| {
            format!("cannot use the client key {}: {}", path.display(), self.remember(failure))
        })
    }
}

fn read_frontend_key(disk: &mut Disk, named: &Path) -> Result<FrontendKeyFile, Failure> {
    let path = &key_file_at(named);
    if path != named {
        disk.depend_on(named);
    }
    let bytes = disk.secret(path).map_err(|failure| failure.reading("key file", path))?;
    let key = FrontendKey::from_file_bytes(&bytes).map_err(|why| unusable(path, why))?;
    let mut warnings = Vec::from_iter(neighbours::compare(disk, path, &bytes, key.address())?);
    if fs::metadata(path).is_ok_and(|metadata| metadata.permissions().mode() & 0o004 != 0) {
        let shown = path.display();
        warnings
            .push(format!("every user of this machine can read the key file {shown}; run `chmod 600` on it"));
    }
    Ok(FrontendKeyFile { key: Arc::new(key), warnings })
}

/// The key that `--key` names.
pub struct IdentityFile {
    pub key: IdentityKey,
    /// The key in a form that onionbalance reads too.
    pub usual_form: Zeroizing<Vec<u8>>,
    pub warning: Option<String>,
    path: PathBuf,
}

impl IdentityFile {
    /// It refuses what the daemon would refuse, and a delegation.
    pub fn read(named: &Path) -> Result<Self, String> {
        Self::read_from(&mut Disk::new(None), &key_file_at(named)).map_err(|failure| failure.message)
    }

    fn read_from(disk: &mut Disk, path: &Path) -> Result<Self, Failure> {
        let bytes = disk.secret(path).map_err(|failure| failure.reading("key file", path))?;
        let key = IdentityKey::from_file_bytes(&bytes).map_err(|why| unusable(path, why))?;
        let warning = neighbours::compare(disk, path, &bytes, key.address())?;
        Ok(Self {
            key,
            usual_form: in_usual_form(&bytes).map_err(|why| unusable(path, why))?,
            warning,
            path: path.to_owned(),
        })
    }

    /// The clients that tor would read with this key, by the names of their files. None means that it is public.
    pub fn clients(&self) -> Result<Vec<(OsString, ClientId)>, String> {
        clients_of(&self.path).map_err(|failure| failure.message)
    }
}

fn unusable(path: &Path, why: impl Display) -> Failure {
    Failure::broken(format!("cannot use the key file {}: {why}", path.display()))
}

/// The address in the file is ignored, so that several backends may share one.
fn read_client_key(disk: &mut Disk, path: &Path) -> Result<Arc<ClientKey>, Failure> {
    let key =
        ClientKey::from_file_bytes(&disk.secret(path)?).map_err(|why| Failure::broken(why.to_string()))?;
    Ok(Arc::new(key))
}
