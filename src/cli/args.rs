//! The flags that the daemon and several subcommands have in common.

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use clap::Args;
use zeroize::Zeroizing;

use super::config_arg::ConfigArg;
use crate::config::read_secret;
use crate::control::{Access, OwnTor};
use crate::directory::NetworkKind;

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

/// The key file that `--key` stands for, which may name the file itself or its HiddenServiceDir.
pub fn identity_key_path(path: &Path) -> PathBuf {
    if path.is_dir() { path.join("hs_ed25519_secret_key") } else { path.to_owned() }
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
        if access.socket.is_none() && access.tcp.is_none() {
            return Err(
                "an empty --socket and --port 0 leave no way to reach tor; give one of them".to_owned()
            );
        }
        Ok(access)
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
