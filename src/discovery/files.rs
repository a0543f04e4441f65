//! The config behind `-c`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Notify;

use super::beside_key::examine;
use super::disk::{Cause, Disk, Failure};
use super::feed::{Feed, Links, Update};
use super::follow::{ConfigSource, follow};
use super::input::Inputs;
use super::keys::Keys;
use super::resolver::Resolver;
use super::watch::Watch;
use crate::config::{Config, ConfigError, WantedState, Warnings, parse_config};

/// Fails if any file is broken now, except one in a folder of lists. One that breaks later leaves its last good
/// contents in force.
pub fn start(path: &Path) -> Result<Feed, ConfigError> {
    let mut disk = Disk::new(Some(Watch::new()));
    let (mut feed, outlet) = Feed::new(Update::default());
    let wake = Arc::new(Notify::new());
    let mut file = ConfigFile::open(path, &mut disk, Some(feed.links(wake.clone())))?;
    feed.first = file.update(&mut disk);
    disk.end_pass();
    tokio::spawn(follow(file, disk, wake, outlet));
    Ok(feed)
}

pub struct Loaded {
    pub wanted: WantedState,
    /// What is wrong with a file that the daemon would start without. It is among the warnings too.
    pub problem: Option<String>,
    pub warnings: Vec<String>,
}

/// Reads every file once, and refuses what a start would refuse. It joins no backend.
pub fn load(path: &Path) -> Result<Loaded, ConfigError> {
    let mut disk = Disk::new(None);
    let update = ConfigFile::open(path, &mut disk, None)?.update(&mut disk);
    Ok(Loaded {
        wanted: update.settings.unwrap_or_else(|| WantedState::new(Vec::new())),
        problem: update.problem.clone(),
        warnings: update.problem.into_iter().chain(update.warnings).collect(),
    })
}

/// Reads the config file and its keys, but neither lists nor clients.
pub fn load_config(path: &Path) -> Result<Config, ConfigError> {
    read(path, &mut Disk::new(None), &mut Keys::default(), &mut Warnings::default())
        .map_err(|failure| ConfigError(failure.message))
}

fn read(path: &Path, disk: &mut Disk, keys: &mut Keys, warnings: &mut Warnings) -> Result<Config, Failure> {
    let text = disk.text(path).map_err(|failure| failure.reading("config file", path))?;
    let config = keys.lend(disk, |keys| parse_config(path, &text, keys, warnings))?;
    keys.drop_unused();
    Ok(config)
}

#[derive(Default)]
struct ConfigFile {
    path: PathBuf,
    keys: Keys,
    /// Those of the latest attempt: the file and its keys.
    inputs: Inputs,
    /// Those of the config in force.
    warnings: Warnings,
    trouble: Option<String>,
    resolver: Resolver,
}

impl ConfigFile {
    fn open(path: &Path, disk: &mut Disk, links: Option<Links>) -> Result<Self, ConfigError> {
        let mut file = Self { path: path.to_owned(), ..Self::default() };
        file.resolver.providers.links = links;
        file.reread(disk).map_err(|failure| ConfigError(failure.message))?;
        file.resolver.check(disk)?;
        Ok(file)
    }

    fn reread(&mut self, disk: &mut Disk) -> Result<(), Failure> {
        let mut warnings = Warnings::default();
        let (outcome, inputs) = disk.track(|disk| read(&self.path, disk, &mut self.keys, &mut warnings));
        self.inputs = inputs;
        let examined = examine(outcome?);
        if let Some(backend) = examined.shared_backend() {
            return Err(Failure::broken(format!(
                "{}: {}",
                self.path.display(),
                ConfigError::serves_both(backend)
            )));
        }
        self.resolver.configure(examined);
        self.warnings = warnings;
        Ok(())
    }
}

impl ConfigSource for ConfigFile {
    fn update(&mut self, disk: &mut Disk) -> Update {
        if !self.inputs.are_current() {
            match self.reread(disk) {
                Ok(()) => self.trouble = None,
                Err(failure) if failure.cause == Cause::BeingWritten => {}
                Err(failure) => self.trouble = Some(failure.message),
            }
        }
        self.resolver.resolve(disk, &self.warnings).into_update(self.trouble.as_slice())
    }
}
