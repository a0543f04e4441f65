//! The source behind `-c`: a config file, the keys that it names and its `instances-from` lists.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::watch::Watch;
use super::{Feed, Outlet, Update};
use crate::config::{ConfigError, Reading, Restrictions, WantedState};

/// Fails if the files are broken now. Later faults leave the last good settings in force.
pub fn start(config: &Path) -> Result<Feed, ConfigError> {
    let mut reading = Reading::default();
    let settings = load_strictly(config, &mut reading)?;
    let restrictions = Restrictions::of(&settings);
    let (feed, outlet) =
        Feed::new(Update { settings: Some(settings), problem: None, warnings: reading.warnings });
    tokio::spawn(follow(config.to_owned(), restrictions, Watch::new(reading.paths), outlet));
    Ok(feed)
}

/// For when there are no settings in force yet, so that refusing is the safest answer to a lockout.
pub fn load_strictly(config: &Path, reading: &mut Reading) -> Result<WantedState, ConfigError> {
    let settings = load(config, reading)?;
    reading.lockouts.pop().map_or(Ok(settings), |fault| Err(ConfigError(fault)))
}

pub fn load(config: &Path, reading: &mut Reading) -> Result<WantedState, ConfigError> {
    let mut settings = reading.config(config)?;
    for service in &mut settings.services {
        let service = std::sync::Arc::make_mut(service);
        let Some(list) = &service.instances_from else { continue };
        let mut seen: BTreeSet<_> = service.backends.iter().map(|backend| backend.address).collect();
        for backend in reading.backend_list(list, &service.key.address())? {
            match seen.insert(backend.address) {
                true => service.backends.push(backend),
                false => reading.warn(|| {
                    format!("{}: {} is listed twice and counts once", list.display(), backend.address)
                }),
            }
        }
    }
    settings.services.iter().for_each(|service| reading.warn_of_unchecked(service));
    Ok(settings)
}

async fn follow(config: PathBuf, mut in_force: Restrictions, mut watch: Watch, outlet: Outlet) {
    loop {
        tokio::select! {
            () = watch.changed() => {}
            () = outlet.asked_to_reread() => {}
        }
        let (config, last) = (config.clone(), in_force.clone());
        let Ok((update, next)) = tokio::task::spawn_blocking(move || reread(&config, &last)).await else {
            return;
        };
        watch = next;
        // A file that changed under the reading may have been caught half-way. The watch reports it again.
        if !watch.is_outdated() {
            in_force = update.settings.as_ref().map_or(in_force, Restrictions::of);
            outlet.send(update).await;
        }
    }
}

fn reread(config: &Path, in_force: &Restrictions) -> (Update, Watch) {
    let mut reading = Reading::default();
    let (settings, problem) = match load(config, &mut reading) {
        Ok(settings) => (Some(settings), None),
        Err(error) => (in_force.reread(&mut reading), Some(error.0)),
    };
    (Update { settings, problem, warnings: reading.take_warnings() }, Watch::new(reading.paths))
}
