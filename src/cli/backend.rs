//! `onionbraid backend`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use tracing::{error, info};

use super::config_arg::tor_data_or_in;
use super::logging::LogArgs;
use super::outcome::Outcome;
use super::output::print;
use super::runtime::block_on;
use crate::backend::{Backend, Options, VirtualPort};
use crate::config::{decode_text, parse_address, read_file};
use crate::crypto::OnionAddress;
use crate::report::log;
use crate::signals::Signals;

const LARGEST_TORRC: u64 = 1 << 20;

#[derive(Args)]
pub struct BackendArgs {
    /// The public onion address that this backend serves; repeat it to serve several
    #[arg(long, value_name = "ADDRESS", required = true, value_parser = parse_address)]
    frontend: Vec<OnionAddress>,

    /// A port that visitors use and where it leads, as in 80=web:8080, 80=127.0.0.1:8080 or
    /// 80=unix:/run/site.sock; repeat it for more ports
    #[arg(long, value_name = "PORT=TARGET", required = true)]
    port: Vec<VirtualPort>,

    /// Where the backend's key and tor's data are kept [default: $STATE_DIRECTORY/tor-data, or ./tor-data]
    #[arg(long, value_name = "FOLDER", env = "ONIONBRAID_TOR_DATA")]
    tor_data: Option<PathBuf>,

    /// Further settings for tor and for the onion service
    #[arg(long, value_name = "FILE")]
    torrc: Option<PathBuf>,

    #[command(flatten)]
    log: LogArgs,
}

pub fn run(args: BackendArgs) -> Outcome {
    args.log.start()?;
    let outcome = block_on(async {
        let signals = Signals::take()?;
        let backend = Backend::prepare(Options {
            frontends: args.frontend,
            ports: args.port,
            tor_data: args.tor_data.unwrap_or_else(|| tor_data_or_in(Path::new(""))),
            further_settings: args.torrc.as_deref().map(read_torrc).transpose()?.unwrap_or_default(),
        })?;
        print(format_args!("{}\n", backend.address));
        info!("this backend is {}; add that address to the balancer's instances", backend.address);
        backend.run(signals).await.map(|()| ExitCode::SUCCESS)
    });
    outcome.or_else(|error| {
        error!(target: log::FATAL, "{error}");
        Ok(ExitCode::FAILURE)
    })
}

/// It is read once. tor exits if it reloads a torrc with a mistake, and we reload tor whenever a target moves.
fn read_torrc(path: &Path) -> Result<String, String> {
    match read_file(path, LARGEST_TORRC) {
        Ok(bytes) => Ok(decode_text(&bytes)),
        Err(why) => Err(format!("cannot read the torrc {}: {why}", path.display())),
    }
}
