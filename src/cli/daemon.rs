//! `onionbraid` with no subcommand, which runs the daemon.

use std::net::SocketAddr;
use std::process::ExitCode;

use clap::Args;
use tracing::{error, info};

use super::args::TorArgs;
use super::config_arg::{ConfigArg, IN_WORKING_FOLDER};
use super::logging::LogArgs;
use super::pod::PodArgs;
use super::variables::path_variable;
use super::{Outcome, block_on, status_socket};
use crate::config::{ConfigError, parse_listen};
use crate::daemon::{self, Layered, Options, Places, Tor};
use crate::discovery;
use crate::health::Loopback;
use crate::report::log;
use crate::signals::Signals;

// Given the package's config, a daemon that is started by mistake would compete with the package's.
#[derive(Args)]
#[command(mut_arg("config", |config| {
    config.default_value(IN_WORKING_FOLDER).hide_default_value(false).help("The config file, in YAML or JSON")
}))]
pub struct DaemonArgs {
    #[command(flatten)]
    pub config: ConfigArg,

    #[command(flatten)]
    pub log: LogArgs,

    /// Serve /metrics, /healthz and /readyz here, as in 127.0.0.1:9036; overrides `listen` in the config
    #[arg(long, value_name = "ADDR", env = "ONIONBRAID_LISTEN", value_parser = parse_listen)]
    pub listen: Option<SocketAddr>,

    /// The onion service version; there is only one
    #[arg(long, value_name = "VERSION", value_parser = ["v3"])]
    pub hs_version: Option<String>,

    /// Read the config and keys as a start would, and then exit
    #[arg(long, conflicts_with = "name")]
    pub dry_run: bool,

    /// The exit code if the config or a key is unusable, so that a supervisor knows not to try again
    #[arg(long, value_name = "CODE", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    pub bad_config_exit: u8,

    #[command(flatten)]
    pub tor: TorArgs,

    #[command(flatten)]
    pub pod: PodArgs,
}

pub fn run(args: &DaemonArgs) -> Outcome {
    args.log.start()?;
    let outcome = block_on(async {
        let signals = Signals::take()?;
        let mut options = options(args)?;
        if args.dry_run {
            discovery::files::load(&args.config.path)?;
            info!("the config and keys are valid");
            return Ok(ExitCode::SUCCESS);
        }
        let feed = match args.pod.start(&mut options).await? {
            Some(feed) => feed,
            None => discovery::files::start(&args.config.path)?,
        };
        daemon::run(options, feed, signals).await.map(|()| ExitCode::SUCCESS)
    });
    outcome.or_else(|error| {
        error!(target: log::FATAL, "{error}");
        Ok(if error.is::<ConfigError>() { args.bad_config_exit.into() } else { ExitCode::FAILURE })
    })
}

fn options(args: &DaemonArgs) -> Result<Options, String> {
    let own_tor = args.tor.own_tor(&args.config);
    // Where `onionbraid status` looks if the config names no socket.
    let under_systemd = path_variable("RUNTIME_DIRECTORY").map(|folder| folder.join("control"));
    let fallback = under_systemd.or(own_tor.as_ref().map(|tor| tor.folder.join(status_socket::BESIDE_TOR)));
    let tor = match own_tor {
        Some(tor) => Tor::Own(tor),
        None => Tor::Running(args.tor.access()?),
    };
    Ok(Options {
        places: Places {
            status_socket: Layered { forced: path_variable(status_socket::SOCKET_VARIABLE), fallback },
            listen: Layered { forced: args.listen, fallback: None },
        },
        tor,
        assumed_network: args.tor.assumed_network(),
        loopback: Loopback::Shared,
        observer: None,
        controller: None,
    })
}
