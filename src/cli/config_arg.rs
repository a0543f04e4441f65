//! Which config file a command works on.

use std::path::{Path, PathBuf};

use clap::Args;

use super::package;
use super::variables::path_variable;

/// onionbalance's default, and the only one that the daemon has.
pub const IN_WORKING_FOLDER: &str = "config.yaml";

#[derive(Args)]
pub struct ConfigArg {
    /// The config file, in YAML or JSON [default: config.yaml], or the Debian package's if that is not there
    #[arg(
        id = "config",
        short,
        long,
        value_name = "FILE",
        env = "ONIONBALANCE_CONFIG",
        default_value_os_t = default_path(),
        hide_default_value = true
    )]
    pub path: PathBuf,
}

impl ConfigArg {
    /// Where `--spawn-tor` keeps its files unless told otherwise.
    pub fn tor_data(&self) -> PathBuf {
        tor_data_or_in(self.path.parent().unwrap_or(Path::new("")))
    }
}

/// The folder for a tor's data: in the state folder that systemd names, or else in `folder`.
pub fn tor_data_or_in(folder: &Path) -> PathBuf {
    path_variable("STATE_DIRECTORY").as_deref().unwrap_or(folder).join("tor-data")
}

fn default_path() -> PathBuf {
    if Path::new(IN_WORKING_FOLDER).symlink_metadata().is_ok() {
        return IN_WORKING_FOLDER.into();
    }
    // If this user may not look, the error should say so.
    Some(package::config())
        .filter(|path| path.try_exists().unwrap_or(true))
        .unwrap_or(IN_WORKING_FOLDER.into())
}
