//! Clients' files beside a key, which show that its service is private although the settings do not say so.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::clients::{is_client_file, read_client};
use super::disk::{Disk, Failure};
use super::neighbours::key_file_at;
use crate::config::{Config, Publicity, ServiceConfig, is_litter, serving_both};
use crate::crypto::{ClientId, OnionAddress};
use crate::save::folder_of;

/// A config, with what lies beside its keys.
#[derive(Default)]
pub(super) struct Examined {
    pub config: Config,
    /// The services whose folder of clients was found and not named. They are public while it has no client.
    pub implied: BTreeSet<OnionAddress>,
}

impl Examined {
    /// One of the config's own backends that it gives to both a public and a private service.
    pub fn shared_backend(&self) -> Option<OnionAddress> {
        let is_private = |service: &ServiceConfig| match &service.options.clients_from {
            Some(folder) if self.implied.contains(&service.key.address()) => has_client(folder),
            Some(_) => true,
            None => service.options.publicity == Publicity::Denied,
        };
        let members = self.config.services.iter().map(|service| {
            (is_private(service), service.instances.iter().map(|instance| instance.backend.address))
        });
        serving_both(members).first().copied()
    }
}

/// Looks beside the key of each service that is not said to be either public or private.
///
/// A folder of clients that belongs to that key alone becomes the service's `clients_from`. Elsewhere nothing shows
/// whose a client's file is, and the service gets it as its `stray_client`.
pub(super) fn examine(mut config: Config) -> Examined {
    let named = config.services.iter().filter_map(|service| service.options.clients_from.as_deref());
    let named: BTreeSet<_> = named.filter_map(|folder| folder.canonicalize().ok()).collect();
    let is_named = |folder: &Path| folder.canonicalize().is_ok_and(|folder| named.contains(&folder));
    let keys = config.services.iter().filter_map(|service| service.options.key_path.as_deref()?.file_name());
    let keys: BTreeSet<_> = keys.map(OsString::from).collect();
    let mut implied = BTreeSet::new();
    let mut strays = BTreeMap::new();
    for ServiceConfig { key: frontend, options, .. } in &mut config.services {
        let is_unstated = options.publicity == Publicity::Unstated && options.clients_from.is_none();
        let Some(key) = options.key_path.as_deref().filter(|_| is_unstated).map(key_file_at) else {
            continue;
        };
        options.clients_from =
            own_clients(&key).filter(|folder| folder != folder_of(&key) || !is_named(folder));
        implied.extend(options.clients_from.as_ref().map(|_| frontend.address()));
        let folder = folder_of(&key);
        options.stray_client =
            strays.entry(folder.to_owned()).or_insert_with(|| stray_client(folder, &keys, &is_named)).clone();
    }
    Examined { config, implied }
}

const TORS_CLIENTS: &str = "authorized_clients";

/// A link to a key leads to its clients too.
fn own_clients(key: &Path) -> Option<PathBuf> {
    let near = clients_beside(key);
    if !key.is_symlink() || near.as_deref().is_some_and(has_client) {
        return near;
    }
    let far = key.canonicalize().ok().and_then(|key| clients_beside(&key));
    if far.as_deref().is_some_and(has_client) { far } else { near.or(far) }
}

fn has_client(folder: &Path) -> bool {
    entries(folder).any(|file| is_client_file(&file))
}

/// Where a Kubernetes Secret, a `HiddenServiceDir`, `init` or `delegate` has the clients of this key.
fn clients_beside(key: &Path) -> Option<PathBuf> {
    let folder = folder_of(key);
    if key.ends_with("privateKeyFile") || folder.join("..data").exists() {
        return Some(folder.to_owned());
    }
    if key.ends_with("hs_ed25519_secret_key") {
        return Some(folder.join(TORS_CLIENTS));
    }
    Some(key.with_extension("clients")).filter(|folder| folder.exists())
}

/// Fails unless every one can be read. The key may have been given another name.
pub(super) fn clients_of(key: &Path) -> Result<Vec<(OsString, ClientId)>, Failure> {
    let folder = own_clients(key).unwrap_or_else(|| folder_of(key).join(TORS_CLIENTS));
    if matches!(folder.try_exists(), Ok(false)) {
        return Ok(Vec::new());
    }
    let disk = &mut Disk::new(None);
    let files =
        disk.entries(&folder).map_err(|failure| failure.reading("folder of authorized clients", &folder))?;
    let read = |file: &PathBuf| {
        let client = read_client(disk, file).and_then(|client| client.map_err(Failure::broken));
        let client = client.map_err(|failure| failure.reading("client file", file))?;
        Ok((file.file_name().unwrap_or_default().to_owned(), client))
    };
    files.iter().filter(|file| is_client_file(file)).map(read).collect()
}

/// One in `folder`, or in a folder directly inside it, unless it may belong to a key there that is not among `keys`.
fn stray_client(
    folder: &Path,
    keys: &BTreeSet<OsString>,
    is_named: &impl Fn(&Path) -> bool,
) -> Option<Arc<Path>> {
    let is_key =
        |file: &PathBuf| file.extension().is_some_and(|ending| ending == "key" || ending == "delegation");
    if entries(folder).filter(is_key).any(|key| key.file_name().is_some_and(|name| !keys.contains(name))) {
        return None;
    }
    // `client-key` leaves both halves of a pair in the working folder, and that may be a pair for a backend.
    let is_half_of_pair = |file: &PathBuf| file.with_extension("auth_private").exists();
    let loose = entries(folder).filter(|file| is_client_file(file) && !is_half_of_pair(file));
    let inside = entries(folder).flat_map(|inner| entries(&inner)).filter(|file| is_client_file(file));
    loose.chain(inside).filter(|file| !is_named(folder_of(file))).min().map(Arc::from)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| !is_litter(&entry.file_name())).map(|entry| entry.path())
}
