//! From the command line to the daemon.

mod args;

use std::error::Error;
use std::process::ExitCode;

use clap::Parser;
use tracing::{error, warn};

use self::args::{Cli, DaemonArgs};
use crate::config::Reading;
use crate::daemon;
use crate::report::log;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    log::init(cli.daemon.verbosity, cli.daemon.log_format);
    match run_daemon(&cli.daemon) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!(target: log::FATAL, "{error}");
            ExitCode::FAILURE
        }
    }
}

fn run_daemon(args: &DaemonArgs) -> Result<(), Box<dyn Error>> {
    let mut reading = Reading::default();
    let settings = reading.config(&args.config.path)?;
    reading.warnings.iter().for_each(|warning| warn!("{warning}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(daemon::run(settings, args.tor.access()?, args.tor.assumed_network()));
    runtime.shutdown_background();
    Ok(result?)
}
