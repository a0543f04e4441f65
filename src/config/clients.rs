//! The files of restricted discovery. No message quotes one, since it may hold a secret.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::{Reading, WantedService, WantedState, read_secret};
use crate::crypto::{ClientId, ClientKey};
use crate::descriptor::{Audience, DEFAULT_SIZE_LIMIT, most_clients};

/// The settings in force, kept only if they restrict a service. A fault in some other file must not keep a removed
/// client in.
#[derive(Clone, Default)]
pub struct Restrictions(Option<Arc<WantedState>>);

impl Restrictions {
    pub fn of(settings: &WantedState) -> Self {
        let any = settings.services.iter().any(|service| service.clients_from.is_some());
        Self(any.then(|| Arc::new(settings.clone())))
    }

    /// Those settings with their clients as they are now.
    pub fn reread(&self, reading: &mut Reading) -> Option<WantedState> {
        let mut settings = WantedState::clone(self.0.as_ref()?);
        settings.services.iter_mut().for_each(|service| reading.read_clients(Arc::make_mut(service)));
        Some(settings)
    }
}

impl Reading {
    /// Fails closed: whatever cannot be read lets nobody in. A bad folder does not fail the reading, which would
    /// keep the last good settings, and those may be public or name a client who has been removed.
    pub(super) fn read_clients(&mut self, service: &mut WantedService) {
        let Some(folder) = &service.clients_from else { return };
        let entries = self.entries(folder).unwrap_or_else(|why| {
            self.lockouts
                .push(format!("cannot read the folder of authorized clients {}: {why}", folder.display()));
            Vec::new()
        });
        let mut clients = BTreeSet::new();
        for path in entries {
            let shown = path.display();
            if path.extension().is_some_and(|ending| ending == "auth") {
                self.note(&path);
                let read = read_secret(&path)
                    .and_then(|bytes| ClientId::from_file_bytes(&bytes).map_err(|why| why.to_string()));
                match read {
                    Ok(client) => _ = clients.insert(client),
                    Err(why) => self.warn(|| format!("{shown} lets nobody in: {why}")),
                }
            } else if path
                .file_name()
                .is_some_and(|name| name.to_string_lossy().to_lowercase().contains(".auth"))
            {
                self.warn(|| format!("{shown} lets nobody in: only files whose names end in .auth count"));
            }
        }
        if clients.len() > most_clients() {
            self.lockouts.push(format!(
                "{} has {} clients, and at most {} fit in a descriptor of {DEFAULT_SIZE_LIMIT} bytes; remove some, \
                 or let several share a key",
                folder.display(),
                clients.len(),
                most_clients()
            ));
            clients.clear();
        }
        service.audience = Audience::Clients(clients.into_iter().collect());
    }

    /// The address in the file is not looked at, so that several backends may share one.
    pub(super) fn client_key(&mut self, path: &Path) -> Result<ClientKey, String> {
        self.note(path);
        let read = read_secret(path)
            .and_then(|bytes| ClientKey::from_file_bytes(&bytes).map_err(|why| why.to_string()));
        read.map_err(|why| format!("cannot use the client key {}: {why}", path.display()))
    }
}
