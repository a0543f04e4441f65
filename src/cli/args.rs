//! The command line.

use std::env;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};
use zeroize::Zeroizing;

use super::check::CheckArgs;
use super::client_key::ClientKeyArgs;
use super::delegate::DelegateArgs;
use super::init::InitArgs;
use super::pod::PodArgs;
use super::status::StatusArgs;
use crate::config::{parse_listen, read_secret};
use crate::control::{Access, OwnTor};
use crate::directory::NetworkKind;
use crate::report::log::{Format, Level};

/// Spreads one Tor onion address over many servers.
///
/// With no command it runs the daemon, with onionbalance's flags, variables and config file. SIGHUP, or any
/// change to its files, applies the new settings without a restart.
// Like Python's argparse, take abbreviated flags and let the last of a repeated flag win.
#[derive(Parser)]
#[command(name = "onionbraid", version, propagate_version = true, max_term_width = 110)]
#[command(infer_long_args = true, args_override_self = true, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub daemon: DaemonArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a key, a config and the settings for each backend
    Init(InitArgs),
    /// Validate the config and keys, and with --live ask the Tor network too
    Check(CheckArgs),
    /// Show what the running daemon sees; exits 0 if healthy, 1 if not, 3 if it cannot be reached
    Status(StatusArgs),
    /// Make a key pair for a visitor of a restricted frontend, or for reading a restricted backend
    ClientKey(ClientKeyArgs),
    /// Write a file that signs for a limited time, so that the identity key can stay offline
    Delegate(DelegateArgs),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    Man { folder: PathBuf },
}

#[derive(Args)]
pub struct DaemonArgs {
    #[command(flatten)]
    pub config: ConfigArg,

    /// The least that is logged, in any letter case [env: ONIONBALANCE_LOG_LEVEL] [default: info]
    #[arg(short, long, value_name = "LEVEL", ignore_case = true)]
    pub verbosity: Option<Level>,

    /// Serve /metrics, /healthz and /readyz here, as in 127.0.0.1:9036; overrides `listen` in the config
    #[arg(long, value_name = "ADDR", env = "ONIONBRAID_LISTEN", value_parser = parse_listen)]
    pub listen: Option<SocketAddr>,

    /// Log lines for people or for machines
    #[arg(
        long,
        value_name = "FORMAT",
        env = "ONIONBRAID_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: Format,

    /// The onion service version; there is only one
    #[arg(long, value_name = "VERSION", value_parser = ["v3"])]
    pub hs_version: Option<String>,

    #[command(flatten)]
    pub tor: TorArgs,

    #[command(flatten)]
    pub pod: PodArgs,
}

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

#[derive(Args)]
#[command(next_help_heading = "Reaching tor")]
pub struct TorArgs {
    /// tor's control socket, which is tried first
    #[arg(
        short,
        long,
        value_name = "PATH",
        env = "ONIONBALANCE_TOR_CONTROL_SOCKET",
        default_value = "/var/run/tor/control"
    )]
    // Not a `PathBuf`, which would refuse the empty value that turns the socket off.
    socket: std::ffi::OsString,

    /// The address or host name of tor's control port, which is tried next
    #[arg(short, long, default_value = "127.0.0.1")]
    ip: String,

    /// tor's control port; 0 to use only the socket
    #[arg(short, long, default_value_t = 9051)]
    port: u16,

    /// A file that holds the control password; or put the password in ONIONBRAID_TOR_PASSWORD
    #[arg(long, value_name = "FILE", env = "ONIONBRAID_TOR_PASSWORD_FILE")]
    tor_password_file: Option<PathBuf>,

    /// tor's cookie file, if it is not where tor says, as in another container
    #[arg(long, value_name = "FILE", env = "ONIONBRAID_TOR_COOKIE_FILE")]
    tor_cookie_file: Option<PathBuf>,

    /// Assume a test network if tor will not say; otherwise not needed
    #[arg(long)]
    is_testnet: bool,

    /// Run a tor of our own, in place of connecting to one
    #[arg(long)]
    spawn_tor: bool,

    /// Further settings for that tor
    #[arg(long, value_name = "FILE", requires = "spawn_tor")]
    torrc: Option<PathBuf>,

    /// Where that tor keeps its data [default: $STATE_DIRECTORY/tor-data, or tor-data beside the config]
    #[arg(long, value_name = "FOLDER", env = "ONIONBRAID_TOR_DATA")]
    tor_data: Option<PathBuf>,
}

impl ConfigArg {
    /// Where `--spawn-tor` keeps its files unless told otherwise. systemd sets the variable.
    pub fn tor_data(&self) -> PathBuf {
        let beside = || self.path.parent().unwrap_or(Path::new("")).to_owned();
        variable("STATE_DIRECTORY").unwrap_or_else(beside).join("tor-data")
    }
}

/// A path from the environment. An empty value counts as none.
pub fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl TorArgs {
    pub fn own_tor(&self, config: &ConfigArg) -> Option<OwnTor> {
        let folder = self.tor_data.clone().unwrap_or_else(|| config.tor_data());
        self.spawn_tor.then(|| OwnTor { folder, torrc: self.torrc.clone() })
    }

    pub fn access(&self) -> Result<Access, String> {
        let access = Access {
            socket: (!self.socket.is_empty()).then(|| self.socket.clone().into()),
            tcp: (self.port != 0).then(|| (self.ip.trim_matches(['[', ']']).to_owned(), self.port)),
            password: self.password()?,
            cookie_file: self.tor_cookie_file.clone(),
        };
        match (&access.socket, &access.tcp) {
            (None, None) => {
                Err("an empty --socket and --port 0 leave no way to reach tor; give one of them".to_owned())
            }
            _ => Ok(access),
        }
    }

    pub fn assumed_network(&self) -> NetworkKind {
        if self.is_testnet { NetworkKind::Testing } else { NetworkKind::Public }
    }

    /// Never an argument, which every user of the machine could see.
    fn password(&self) -> Result<Option<Zeroizing<Vec<u8>>>, String> {
        let Some(path) = &self.tor_password_file else {
            let variable = env::var_os("ONIONBRAID_TOR_PASSWORD").filter(|password| !password.is_empty());
            return Ok(variable.map(|password| Zeroizing::new(password.into_vec())));
        };
        let unusable = |why| format!("cannot use the password file {}: {why}", path.display());
        let mut password = read_secret(path).map_err(unusable)?;
        while password.pop_if(|byte| matches!(byte, b'\n' | b'\r')).is_some() {}
        match password.is_empty() {
            true => Err(unusable("it is empty; write the password in it".to_owned())),
            false => Ok(Some(password)),
        }
    }
}
