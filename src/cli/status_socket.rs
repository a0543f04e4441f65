//! How a command finds the running daemon, and asks it for its status.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use rustix::net::sockopt::socket_peercred;

use super::config_arg::ConfigArg;
use super::variables::path_variable;
use crate::config::status_socket_in;
use crate::report::status::Status;

pub const SOCKET_VARIABLE: &str = "ONIONBALANCE_STATUS_SOCKET_LOCATION";
/// The socket's name in the folder of `--spawn-tor`.
pub const BESIDE_TOR: &str = "status";
/// onionbalance's usual place, which is also the one writable folder of tor-controller's pod.
pub const IN_POD: &str = "/run/onionbalance/control";
/// What init scripts return for "not running".
pub const EXIT_UNREACHABLE: u8 = 3;
const MAX_STATUS: u64 = 256 << 20;

#[derive(Args)]
pub struct RunningDaemon {
    #[command(flatten)]
    pub config: ConfigArg,

    /// The daemon's status socket [env: ONIONBALANCE_STATUS_SOCKET_LOCATION] [default: the config's]
    #[arg(long, value_name = "PATH")]
    status_socket: Option<PathBuf>,
}

/// The daemon's answer, as it sent it and as we read it.
pub struct Answer {
    pub json: String,
    pub status: Status,
    /// Whom the daemon runs as.
    pub user: Owner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl RunningDaemon {
    pub fn ask(&self) -> Result<Answer, String> {
        ask(&self.find_socket()?)
    }

    fn find_socket(&self) -> Result<PathBuf, String> {
        let tor_data = path_variable("ONIONBRAID_TOR_DATA").unwrap_or_else(|| self.config.tor_data());
        let usual = [tor_data.join(BESIDE_TOR), "/run/onionbraid/control".into(), IN_POD.into()];
        let named = self
            .status_socket
            .clone()
            .or_else(|| path_variable(SOCKET_VARIABLE))
            .or_else(|| status_socket_in(&self.config.path));
        named.or_else(|| usual.into_iter().find(|path| path.try_exists().unwrap_or(true))).ok_or_else(|| {
            format!(
                "found no status socket; check that the daemon is running, set `status-socket-location` in {}, or \
                 name another config with -c",
                self.config.path.display()
            )
        })
    }
}

fn ask(socket: &Path) -> Result<Answer, String> {
    let read = || {
        let stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        let peer = socket_peercred(&stream)?;
        let user = Owner { uid: peer.uid.as_raw(), gid: peer.gid.as_raw() };
        Ok((io::read_to_string(stream.take(MAX_STATUS))?, user))
    };
    let shown = socket.display();
    let (json, user) = read().map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::PermissionDenied => format!("may not open {shown}; run this as the daemon's user"),
        io::ErrorKind::WouldBlock => {
            format!("no answer on {shown}; the daemon is stuck, or that is not its socket")
        }
        _ => format!("cannot reach the daemon at {shown}: {error}; check that it is running"),
    })?;
    let status =
        serde_json::from_str(&json).map_err(|_| format!("what answers on {shown} is not onionbraid"))?;
    Ok(Answer { json, status, user })
}
