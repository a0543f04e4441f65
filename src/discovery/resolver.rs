//! Keeps the last good config with the providers and the folders of clients that it names, and resolves them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::beside_key::Examined;
use super::clients::{ClientFolder, Reason};
use super::disk::Disk;
use super::feed::Update;
use super::overrides::OverridesFile;
use super::providers::Providers;
use crate::config::{Config, ConfigError, Discovered, Source, WantedState, Warnings, resolve};

#[derive(Default)]
pub(super) struct Resolver {
    pub providers: Providers,
    config: Option<Config>,
    client_folders: BTreeMap<PathBuf, ClientFolder>,
    overrides_file: OverridesFile,
    wanted: Option<WantedState>,
}

#[derive(Default)]
pub(super) struct Resolved {
    /// `None` until there is a config.
    pub wanted: Option<WantedState>,
    /// Those of the overrides file, of folders of clients and of providers.
    pub troubles: Vec<String>,
    pub join_troubles: Vec<String>,
    pub warnings: Warnings,
}

impl Resolver {
    pub fn configure(&mut self, Examined { config, implied }: Examined) {
        self.providers.configure(&config);
        let mut reasons = BTreeMap::new();
        for service in &config.services {
            let Some(folder) = &service.options.clients_from else { continue };
            // If one service names the folder, it lets in nobody while it is empty.
            let reason = reasons.entry(folder.clone()).or_insert(Reason::BesideKey);
            if !implied.contains(&service.key.address()) {
                *reason = Reason::Named;
            }
        }
        self.client_folders.retain(|path, folder| reasons.get(path) == Some(&folder.reason));
        for (path, reason) in reasons {
            self.client_folders.entry(path).or_insert_with(|| ClientFolder::new(reason));
        }
        self.config = Some(config);
    }

    /// Fails at the first fault that leaves a source with no answer, or that is in a folder of clients. This is for
    /// when nothing is in force yet, so that refusing is the safest answer.
    pub fn check(&mut self, disk: &mut Disk) -> Result<(), ConfigError> {
        let services = self.config.iter().flat_map(|config| &config.services);
        for source in services.flat_map(|service| &service.sources) {
            let unanswered = self.providers.refresh_one(source, disk).filter(|state| state.answer.is_none());
            if let Some(trouble) = unanswered.and_then(|state| state.trouble.clone()) {
                return Err(ConfigError(trouble));
            }
        }
        for (path, folder) in &mut self.client_folders {
            folder.refresh(path, disk);
            if let Some(fault) = folder.lockout.as_ref().or(folder.trouble.as_ref()) {
                return Err(ConfigError(fault.clone()));
            }
        }
        self.refresh_overrides(disk);
        self.overrides_file.trouble.clone().map_or(Ok(()), |trouble| Err(ConfigError(trouble)))
    }

    fn refresh_overrides(&mut self, disk: &mut Disk) {
        if let Some(location) = self.config.as_ref().and_then(|config| config.overrides.as_ref()) {
            self.overrides_file.refresh(location, disk);
        }
    }

    /// Reads what has gone stale, and nothing else.
    pub fn resolve(&mut self, disk: &mut Disk, config_warnings: &Warnings) -> Resolved {
        self.providers.refresh(disk);
        self.refresh_overrides(disk);
        for (path, folder) in &mut self.client_folders {
            folder.refresh(path, disk);
        }

        // Lockouts come first, so that they are never the warnings that are left out.
        let mut warnings = Warnings::default();
        for lockout in self.client_folders.values().filter_map(|folder| folder.lockout.clone()) {
            warnings.push(lockout);
        }
        warnings.extend(config_warnings);
        if let Some(warning) = &self.overrides_file.warning {
            warnings.push(warning.clone());
        }

        let mut discovered = Discovered::default();
        let mut troubles = Vec::from_iter(self.overrides_file.trouble.clone());
        for (path, folder) in &self.client_folders {
            troubles.extend(folder.trouble.clone());
            warnings.extend(&folder.warnings);
            if let Some(audience) = &folder.audience {
                discovered.audiences.insert(path, audience);
            }
        }
        let mut join_troubles = Vec::new();
        for (source, state) in self.providers.states() {
            join_troubles.extend_from_slice(&state.join_troubles);
            troubles.extend(state.trouble.clone());
            if let Some(answer) = &state.answer {
                warnings.extend(&answer.warnings);
                discovered.backends.insert(source, &answer.backends);
            } else if let Source::Join { .. } = source
                && (state.trouble.is_some() || !state.join_troubles.is_empty())
            {
                discovered.overdue.insert(source);
            }
        }
        if let Some(config) = &self.config {
            let overrides = &self.overrides_file.overrides;
            self.wanted = Some(resolve(config, &discovered, overrides, self.wanted.as_ref(), &mut warnings));
        }
        Resolved { wanted: self.wanted.clone(), troubles, join_troubles, warnings }
    }
}

impl Resolved {
    /// `config_troubles` tell why the config is not the newest.
    pub fn into_update(self, config_troubles: &[String]) -> Update {
        Update {
            settings: self.wanted,
            problem: in_one_line(config_troubles.iter().cloned().chain(self.troubles).collect()),
            join_problem: in_one_line(self.join_troubles),
            warnings: self.warnings.into_lines(),
        }
    }
}

fn in_one_line(mut troubles: Vec<String>) -> Option<String> {
    // Several services may share a list.
    troubles.dedup();
    if troubles.len() > MAX_TROUBLES {
        let more = troubles.split_off(MAX_TROUBLES).len();
        troubles.push(format!("{more} more"));
    }
    (!troubles.is_empty()).then(|| troubles.join("; and "))
}

const MAX_TROUBLES: usize = 5;
