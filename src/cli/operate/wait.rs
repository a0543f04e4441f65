//! `onionbraid wait`.

use std::path::Path;
use std::time::Instant;

use super::args::WaitArgs;
use super::naming::find_service;
use super::outstanding::{AwaitedBackends, Progress};
use super::waiting::{UPTAKE, await_network};
use crate::cli::Outcome;
use crate::config::{ConfigError, Digest};
use crate::discovery;

pub fn wait(args: &WaitArgs) -> Outcome {
    let config = &args.daemon.config.path;
    let mut of_files = digest_of_files(config)?;
    let mut of_daemon = None;
    let mut first_answer = None;
    await_network(&args.daemon, args.timeout, |status| {
        let daemon = &status.onionbraid;
        let digest = &daemon.settings_digest;
        // The files may have changed again.
        let has_moved_on = of_daemon.replace(digest.clone()).is_some_and(|earlier| earlier != *digest);
        if has_moved_on && *digest != of_files {
            of_files = digest_of_files(config)?;
        }
        let has_had_time = first_answer.get_or_insert_with(Instant::now).elapsed() > UPTAKE;

        let mut progress = Progress::default();
        if *digest != of_files {
            if has_had_time && let Some(why) = &daemon.config_error {
                return Err(format!("the daemon cannot use the files: {why}").into());
            }
            progress.awaited.push(daemon.config_error.clone().unwrap_or_else(|| {
                format!(
                    "the daemon has other settings than {}; check that it runs with this config, and is the same \
                     build as this command",
                    config.display()
                )
            }));
            return Ok(progress);
        }
        let services = match &args.service {
            Some(typed) => std::slice::from_ref(find_service(status, typed)?),
            None => &status.services,
        };
        for service in services {
            progress.add_service(status, service, AwaitedBackends::All);
        }
        Ok(progress)
    })
}

fn digest_of_files(config: &Path) -> Result<String, ConfigError> {
    let loaded = discovery::files::load(config)?;
    match loaded.problem {
        Some(problem) => Err(ConfigError(problem)),
        None => Ok(Digest::of(&loaded.wanted).to_string()),
    }
}
