//! A folder of authorized clients. No message quotes one of its files, since it may hold a secret.
//!
//! It fails closed: a file or folder that is missing or broken lets nobody in. Only where the machine cannot read
//! it just now does what was last read of it stand.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::cache::Cache;
use super::disk::{Cause, Disk, Failure};
use super::input::Inputs;
use crate::config::Warnings;
use crate::crypto::ClientId;
use crate::descriptor::{Audience, DEFAULT_SIZE_LIMIT, most_clients};

#[derive(Default)]
pub(super) struct ClientFolder {
    pub reason: Reason,
    /// `None` until every file in it has been read.
    pub audience: Option<Audience>,
    /// Why it lets nobody in. That stops a start, but not a reload: the last good audience may hold a client who
    /// has been removed.
    pub lockout: Option<String>,
    /// Why the audience may be out of date.
    pub trouble: Option<String>,
    pub warnings: Warnings,
    inputs: Option<Inputs>,
    /// Each file's client, or why it has none.
    files: Cache<Result<ClientId, String>>,
}

/// Why a folder is read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Reason {
    #[default]
    Named,
    /// It lies beside a key. As in tor, it restricts the service only if it has a client's file.
    BesideKey,
}

impl ClientFolder {
    pub fn new(reason: Reason) -> Self {
        Self { reason, ..Self::default() }
    }

    pub fn refresh(&mut self, folder: &Path, disk: &mut Disk) {
        if self.inputs.as_ref().is_some_and(Inputs::are_current) {
            return;
        }
        self.lockout = None;
        self.trouble = None;
        self.warnings = Warnings::default();
        let ((), inputs) = disk.track(|disk| self.read(folder, disk));
        self.inputs = Some(inputs);
    }

    fn read(&mut self, folder: &Path, disk: &mut Disk) {
        let mut clients = BTreeSet::new();
        let entries = self.entries(folder, disk);
        if self.reason == Reason::BesideKey
            && self.lockout.is_none()
            && !entries.iter().any(|it| is_client_file(it))
        {
            if self.trouble.is_none() {
                self.files = Cache::default();
                self.audience = Some(Audience::Everyone);
            }
            return;
        }
        for path in entries {
            if is_client_file(&path) {
                clients.extend(self.client(&path, disk));
            } else if path
                .file_name()
                .is_some_and(|name| name.to_string_lossy().to_lowercase().contains(".auth"))
            {
                let shown = path.display();
                self.warnings
                    .push(format!("{shown} lets nobody in: only files whose names end in .auth count"));
            }
        }
        self.files.drop_unused();
        if clients.len() > most_clients() {
            self.lockout = Some(format!(
                "{} has {} clients, and at most {} fit in a descriptor of {DEFAULT_SIZE_LIMIT} bytes; remove some, \
                 or let several share a key",
                folder.display(),
                clients.len(),
                most_clients()
            ));
            clients.clear();
        }
        if self.audience.is_some() || self.trouble.is_none() {
            self.audience = Some(Audience::Clients(clients.into_iter().collect()));
        }
    }

    fn entries(&mut self, folder: &Path, disk: &mut Disk) -> Vec<PathBuf> {
        let failure = match disk.entries(folder) {
            Ok(entries) => return entries,
            Err(_) if self.reason == Reason::BesideKey && matches!(folder.try_exists(), Ok(false)) => {
                return Vec::new();
            }
            Err(failure) => failure.reading("folder of authorized clients", folder),
        };
        if failure.cause == Cause::Broken {
            self.lockout = Some(failure.message);
            return Vec::new();
        }
        self.trouble = Some(failure.message);
        // That one of these is gone can be seen without listing the folder.
        self.files.paths()
    }

    fn client(&mut self, path: &Path, disk: &mut Disk) -> Option<ClientId> {
        let client = match self.files.get(disk, path, |disk| read_client(disk, path)) {
            Ok(client) => client,
            Err(failure) => {
                if failure.cause == Cause::Transient || self.audience.is_none() {
                    self.trouble.get_or_insert(failure.reading("client file", path).message);
                }
                self.files.last(path)?
            }
        };
        client.inspect_err(|why| self.warnings.push(format!("{} lets nobody in: {why}", path.display()))).ok()
    }
}

pub(super) fn is_client_file(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "auth")
}

/// Fails only if there is no telling now what the file holds.
pub(super) fn read_client(disk: &mut Disk, path: &Path) -> Result<Result<ClientId, String>, Failure> {
    match disk.secret(path) {
        Ok(bytes) => Ok(ClientId::from_file_bytes(&bytes).map_err(|why| why.to_string())),
        Err(failure) if failure.cause == Cause::Broken => Ok(Err(failure.message)),
        Err(failure) => Err(failure),
    }
}
