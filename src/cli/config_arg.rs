//! Which config file a command works on.

use std::path::{Path, PathBuf};

use clap::Args;

use super::variables::path_variable;

#[derive(Args)]
pub struct ConfigArg {
    /// The config file, in YAML or JSON
    #[arg(
        id = "config",
        short,
        long,
        value_name = "FILE",
        env = "ONIONBALANCE_CONFIG",
        default_value = "config.yaml"
    )]
    pub path: PathBuf,
}

impl ConfigArg {
    /// Where `--spawn-tor` keeps its files unless told otherwise. systemd sets the variable.
    pub fn tor_data(&self) -> PathBuf {
        let beside = || self.path.parent().unwrap_or(Path::new("")).to_owned();
        path_variable("STATE_DIRECTORY").unwrap_or_else(beside).join("tor-data")
    }
}
