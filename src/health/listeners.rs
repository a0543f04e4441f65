//! tor's listeners: which lead to it, which others can use, and the SOCKS listener that is opened if there is none.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tokio::net::{TcpStream, UnixStream};
use tracing::info;

use crate::balancer::Obstacle;
use crate::control::{Client, SessionError, Stream, quoted_path};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Listener {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Listener {
    pub async fn connect(&self) -> io::Result<Stream> {
        Ok(match self {
            Self::Tcp(address) => Box::new(TcpStream::connect(address).await?),
            Self::Unix(path) => Box::new(UnixStream::connect(path).await?),
        })
    }
}

pub(super) async fn find(tor: &Client) -> Result<Vec<Listener>, Obstacle> {
    let mut listed = ask(tor).await?;
    // The listener would be on the loopback of tor's host.
    if listed.is_empty() && tor.remote_host.is_none() {
        match open(tor).await {
            Ok(()) => {
                listed = ask(tor).await?;
                info!("tor had no SOCKS listener, so it has opened {listed} for health checks");
            }
            Err(SessionError::NetworkDisabled) => return Err(Obstacle::TorOffline),
            Err(SessionError::Refused(..)) => {}
            Err(_) => return Err(Obstacle::TorSilent),
        }
    }
    if listed.is_empty() {
        let mode = tor.option("HiddenServiceSingleHopMode").await.map_err(|_| Obstacle::TorSilent)?;
        if mode == ["1"] {
            return Err(Obstacle::SingleOnionMode);
        }
    }
    Ok(parse_listeners(&listed, tor.remote_host))
}

/// A Unix socket is for those only who can reach tor's own files. It needs a place that both tor and we can use.
async fn open(tor: &Client) -> Result<(), SessionError> {
    let controls = tor.info("net/listeners/control").await?.unwrap_or_default();
    let beside_controls = names(&controls).filter_map(|name| name.strip_prefix("unix:")).map(PathBuf::from);
    let in_data =
        tor.option("DataDirectory").await?.into_iter().map(|folder| Path::new(&folder).join("onionbraid"));
    for model in beside_controls.chain(in_data) {
        let path = model.with_added_extension("socks");
        let is_for_group = model.metadata().is_ok_and(|model| model.mode() & 0o020 != 0);
        let group = if is_for_group { " GroupWritable" } else { "" };
        match tor.open_socks_port(&format!("unix:{} RelaxDirModeCheck{group}", quoted_path(&path))).await {
            Ok(()) if UnixStream::connect(&path).await.is_ok() => return Ok(()),
            Ok(()) | Err(SessionError::Refused(..)) => {}
            Err(error) => return Err(error),
        }
    }
    tor.open_socks_port("auto").await
}

/// Who else can connect to this machine's loopback addresses.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Loopback {
    #[default]
    Shared,
    /// Only the containers of our own pod.
    OfPod,
}

/// Whether anybody but the operator could visit through tor, or read its client keys.
pub(super) async fn can_others_use(tor: &Client, loopback: Loopback) -> Result<bool, SessionError> {
    for (kind, options) in LISTENERS {
        let listed = tor.info(&format!("net/listeners/{kind}")).await?.unwrap_or_default();
        if listed.is_empty() {
            continue;
        }
        let is_ours = |address: SocketAddr| loopback == Loopback::OfPod && address.ip().is_loopback();
        let mut is_open =
            names(&listed).any(|name| !name.starts_with("unix:") && !name.parse().is_ok_and(is_ours));
        is_open = is_open
            || tor.option(options).await?.iter().any(|line| line.to_lowercase().contains("worldwritable"));
        if is_open && (kind != "control" || !asks_for_login(tor).await?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Each kind that carries streams or commands, with the options that open it.
const LISTENERS: [(&str, &str); 5] = [
    ("socks", "SocksPort __SocksPort"),
    ("httptunnel", "HTTPTunnelPort __HTTPTunnelPort"),
    ("trans", "TransPort __TransPort"),
    ("natd", "NATDPort __NATDPort"),
    ("control", "ControlPort __ControlPort ControlSocket"),
];

async fn asks_for_login(tor: &Client) -> Result<bool, SessionError> {
    let values =
        tor.option("CookieAuthentication HashedControlPassword __HashedControlSessionPassword").await?;
    Ok(values.iter().any(|value| value != "0"))
}

async fn ask(tor: &Client) -> Result<String, Obstacle> {
    tor.info("net/listeners/socks").await.map_err(|_| Obstacle::TorSilent)?.ok_or(Obstacle::NoSocksListener)
}

/// The listeners in tor's list of quoted names that this process can use.
fn parse_listeners(listed: &str, remote_host: Option<IpAddr>) -> Vec<Listener> {
    names(listed).filter_map(|name| parse_listener(name, remote_host)).collect()
}

fn names(listed: &str) -> impl Iterator<Item = &str> {
    listed.split('"').skip(1).step_by(2)
}

fn parse_listener(name: &str, remote_host: Option<IpAddr>) -> Option<Listener> {
    if let Some(path) = name.strip_prefix("unix:") {
        return remote_host.is_none().then(|| Listener::Unix(path.into()));
    }
    let address: SocketAddr = name.parse().ok()?;
    match remote_host {
        Some(host) if address.ip().is_unspecified() => Some(Listener::Tcp((host, address.port()).into())),
        // A remote tor's loopback is not ours, and whatever listens on ours must not be told the backends' addresses.
        Some(_) if address.ip().is_loopback() => None,
        _ => Some(Listener::Tcp(address)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listeners_that_lead_to_that_tor_are_used() {
        let listed = r#""127.0.0.1:9050" "unix:/run/my tor/socks" "0.0.0.0:9150" "junk""#;
        let tcp = |text: &str| Listener::Tcp(text.parse().unwrap());
        let local = [tcp("127.0.0.1:9050"), Listener::Unix("/run/my tor/socks".into()), tcp("0.0.0.0:9150")];
        assert_eq!(parse_listeners(listed, None), local);
        assert_eq!(parse_listeners(listed, Some([192, 0, 2, 1].into())), [tcp("192.0.2.1:9150")]);
    }
}
