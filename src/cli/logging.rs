//! The log of the commands that keep running.

use clap::{Args, ValueEnum};
use tracing::warn;

use super::variables::variable;
use crate::report::log::{self, Format, Level};

#[derive(Args)]
pub struct LogArgs {
    /// The least that is logged, in any letter case [env: ONIONBALANCE_LOG_LEVEL] [default: info]
    #[arg(short, long, value_name = "LEVEL", ignore_case = true)]
    verbosity: Option<Level>,

    /// Log lines for people or for machines
    #[arg(
        long,
        value_name = "FORMAT",
        env = "ONIONBRAID_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: Format,
}

impl LogArgs {
    pub fn start(&self) -> Result<(), String> {
        let name = variable("ONIONBALANCE_LOG_LEVEL").unwrap_or_default();
        let name = name.to_string_lossy();
        let from_variable = Level::from_str(&name, true).ok();
        log::init(self.verbosity.or(from_variable).unwrap_or(Level::Info), self.log_format)?;
        // onionbalance runs whatever this variable holds, so a bad value must not stop us.
        if from_variable.is_none() && !name.is_empty() {
            warn!(
                "ONIONBALANCE_LOG_LEVEL={name} is ignored; the levels are debug, info, warning, error and critical"
            );
        }
        Ok(())
    }
}
