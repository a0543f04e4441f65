//! The flags that the daemon and several subcommands have in common.

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use clap::Args;
use zeroize::Zeroizing;

use super::config_arg::ConfigArg;
use super::output::complain;
use super::tor_address::{self, Address, parse_ip, parse_port};
use super::variables::CONTROL_SOCKET;
use crate::config::read_secret;
use crate::control::{Access, OwnTor};
use crate::directory::NetworkKind;
use crate::discovery::IdentityFile;

#[derive(Args)]
#[command(next_help_heading = "Reaching tor")]
pub struct TorArgs {
    /// tor's control socket, or the file of its ControlPortWriteToFile; it is tried first
    #[arg(
        short,
        long,
        value_name = "PATH",
        env = CONTROL_SOCKET,
        default_value = "/var/run/tor/control"
    )]
    // Not a `PathBuf`, which would refuse the empty value that turns the socket off.
    socket: std::ffi::OsString,

    /// The HOST or HOST:PORT of tor's control port, which is tried next [default: 127.0.0.1]
    #[arg(short, long, value_parser = parse_ip)]
    ip: Option<Address>,

    /// tor's control port, as torrc spells it; 0 to use only the socket [default: 9051]
    #[arg(short, long, value_parser = parse_port)]
    port: Option<Address>,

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

/// The key that `--key` names.
pub fn read_identity_key(path: &Path) -> Result<IdentityFile, String> {
    let file = IdentityFile::read(path)?;
    if let Some(warning) = &file.warning {
        complain("warning", warning);
    }
    Ok(file)
}

impl TorArgs {
    pub fn own_tor(&self, config: &ConfigArg) -> Option<OwnTor> {
        let folder = self.tor_data.clone().unwrap_or_else(|| config.tor_data());
        self.spawn_tor.then(|| OwnTor { folder, torrc: self.torrc.clone() })
    }

    pub fn access(&self) -> Result<Access, String> {
        Ok(Access {
            endpoints: tor_address::endpoints(&self.socket, self.ip.as_ref(), self.port.as_ref())?,
            password: self.password()?,
            cookie_file: self.tor_cookie_file.clone(),
        })
    }

    pub fn assumed_network(&self) -> NetworkKind {
        if self.is_testnet { NetworkKind::Testing } else { NetworkKind::Public }
    }

    /// The control password. It is never taken as an argument, which every user of the machine could see.
    fn password(&self) -> Result<Option<Zeroizing<Vec<u8>>>, String> {
        let Some(path) = &self.tor_password_file else {
            let variable = env::var_os("ONIONBRAID_TOR_PASSWORD").filter(|password| !password.is_empty());
            return Ok(variable.map(|password| Zeroizing::new(password.into_vec())));
        };
        let unusable = |why| format!("cannot use the password file {}: {why}", path.display());
        let mut password = read_secret(path).map_err(unusable)?;
        while password.pop_if(|byte| matches!(byte, b'\n' | b'\r')).is_some() {}
        if password.is_empty() {
            return Err(unusable("it is empty; write the password in it".to_owned()));
        }
        Ok(Some(password))
    }
}
