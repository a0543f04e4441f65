//! `onionbraid backend`.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use tracing::{error, info};

use super::config_arg::tor_data_or_in;
use super::logging::LogArgs;
use super::output::print;
use super::{Outcome, block_on};
use crate::backend::{
    Backend, GuardStore, JoinOptions, LeaveTimes, Options, TIME_TO_FINISH, VirtualPort, read_further_settings,
};
use crate::config::{JOIN_PORT, parse_address_from, parse_interval, parse_listen};
use crate::crypto::OnionAddress;
use crate::report::log;
use crate::signals::Signals;

#[derive(Args)]
pub struct BackendArgs {
    /// The public onion address that this backend serves; repeat it to serve several
    #[arg(long, value_name = "ADDRESS", required = true, value_parser = parse_frontend)]
    frontend: Vec<OnionAddress>,

    /// A port that visitors use and where it leads, as in 80=web:8080, 80=127.0.0.1:8080 or
    /// 80=unix:/run/site.sock; repeat it for more ports
    #[arg(long, value_name = "PORT=TARGET", required = true)]
    port: Vec<VirtualPort>,

    /// Where the backend's key and tor's data are kept [default: $STATE_DIRECTORY/tor-data, or ./tor-data]
    #[arg(long, value_name = "FOLDER", env = "ONIONBRAID_TOR_DATA")]
    tor_data: Option<PathBuf>,

    /// Keep tor's guards for the backend that replaces this one, in a folder that the site's backends share
    #[arg(long, value_name = "FOLDER")]
    keep_guards: Option<PathBuf>,

    /// In a pod, have the balancer keep tor's guards for the pod that replaces this one
    #[arg(long, requires = "join_listen", conflicts_with = "keep_guards")]
    borrow_guards: bool,

    /// Further settings for tor and for the onion service
    #[arg(long, value_name = "FILE")]
    torrc: Option<PathBuf>,

    /// Let balancers that have `discover` join this backend here, as in 10.0.0.7:9037, or :9037 for every interface
    #[arg(long, value_name = "IP:PORT", requires = "join_secret_file", value_parser = parse_join_listen)]
    join_listen: Option<SocketAddr>,

    /// The secret that this backend shares with its balancers; changes to the file are followed
    #[arg(long, value_name = "FILE", requires = "join_listen")]
    join_secret_file: Option<PathBuf>,

    /// The longest that leaving takes, from SIGTERM until tor is stopped
    #[arg(long, value_name = "TIME", default_value = "110s", requires = "join_listen", value_parser = parse_interval)]
    leave_timeout: Duration,

    /// How long a leaving backend takes new visitors after the HSDirs have stopped listing it
    #[arg(long, value_name = "TIME", default_value = "15s", requires = "join_listen", value_parser = parse_interval)]
    leave_grace: Duration,

    /// Serve /healthz and /readyz here, as in 127.0.0.1:9038
    #[arg(long, value_name = "ADDR", value_parser = parse_listen)]
    listen: Option<SocketAddr>,

    #[command(flatten)]
    log: LogArgs,
}

pub fn run(args: BackendArgs) -> Outcome {
    args.log.start()?;
    let outcome = block_on(async {
        let signals = Signals::take()?;
        let join = args.join_options()?;
        let advice = if join.is_some() { "" } else { "; add that address to the balancer's instances" };
        let backend = Backend::prepare(Options {
            frontends: args.frontend,
            ports: args.port,
            tor_data: args.tor_data.unwrap_or_else(|| tor_data_or_in(Path::new(""))),
            further_settings: args
                .torrc
                .as_deref()
                .map(read_further_settings)
                .transpose()?
                .unwrap_or_default(),
            join,
            guard_store: args
                .keep_guards
                .map(GuardStore::Folder)
                .or(args.borrow_guards.then_some(GuardStore::Balancers)),
            listen: args.listen,
        })?;
        print(format_args!("{}\n", backend.address));
        info!("this backend is {}{advice}", backend.address);
        backend.run(signals).await.map(|()| ExitCode::SUCCESS)
    });
    outcome.or_else(|error| {
        error!(target: log::FATAL, "{error}");
        Ok(ExitCode::FAILURE)
    })
}

impl BackendArgs {
    fn join_options(&self) -> Result<Option<JoinOptions>, String> {
        let Some((listen, secret_file)) = self.join_listen.zip(self.join_secret_file.clone()) else {
            return Ok(None);
        };
        let shortest = self.leave_grace + TIME_TO_FINISH;
        if self.leave_timeout < shortest {
            return Err(format!(
                "--leave-timeout has no room for --leave-grace and for requests to end; give it {shortest:?} or more, \
                 or shorten the grace"
            ));
        }
        let leave_times = LeaveTimes { limit: self.leave_timeout, grace: self.leave_grace };
        Ok(Some(JoinOptions { listen, secret_file, leave_times }))
    }
}

fn parse_frontend(text: &str) -> Result<OnionAddress, String> {
    parse_address_from(text, "give the public address, which `onionbraid check` prints on the balancer")
}

/// An IP address alone gets the usual port. A port alone would mean loopback, where no other machine can join.
fn parse_join_listen(text: &str) -> Result<SocketAddr, String> {
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, JOIN_PORT));
    }
    let address = parse_listen(text).ok().filter(|_| text.contains(':'));
    address.ok_or_else(|| format!("write it like 10.0.0.7:{JOIN_PORT}, or :{JOIN_PORT} for every interface"))
}
