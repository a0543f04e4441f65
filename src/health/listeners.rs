//! tor's SOCKS listeners, of which one is opened if there is none.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use tokio::net::{TcpStream, UnixStream};
use tracing::info;

use crate::balancer::Obstacle;
use crate::control::{Client, SessionError, Stream};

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
        match tor.open_socks_port().await {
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

async fn ask(tor: &Client) -> Result<String, Obstacle> {
    tor.info("net/listeners/socks").await.map_err(|_| Obstacle::TorSilent)?.ok_or(Obstacle::NoSocksListener)
}

/// The listeners in tor's list of quoted names that this process can use.
fn parse_listeners(listed: &str, remote_host: Option<IpAddr>) -> Vec<Listener> {
    let names = listed.split('"').skip(1).step_by(2);
    names.filter_map(|name| parse_listener(name, remote_host)).collect()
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
