//! Connections through tor's SOCKS listener, which is opened if there is none.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_socks::tcp::Socks5Stream;
use tracing::{info, warn};

use crate::balancer::ProbeFailure;
use crate::control::{Client, Stream};
use crate::crypto::{ClientKey, OnionAddress};

pub(super) struct Socks {
    tor: Client,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    listeners: Vec<Listener>,
    last_warning: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
enum Listener {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Socks {
    pub fn new(tor: Client) -> Self {
        Self { tor, known: Mutex::default() }
    }

    pub async fn connect(
        &self,
        address: &OnionAddress,
        port: u16,
        key: Option<&ClientKey>,
        deadline: Instant,
    ) -> Result<Stream, ProbeFailure> {
        let Ok(Some(to_tor)) = timeout_at(deadline, self.reach_tor(address, key)).await else {
            return Err(ProbeFailure::NotMade);
        };
        // The name keeps probes off the circuits of tor's other users, and lets the next probe reuse this one's.
        let through = Socks5Stream::connect_with_password_and_socket(
            to_tor,
            (address.to_string(), port),
            "onionbraid",
            "health",
        );
        match timeout_at(deadline, through).await.map_err(|_| ProbeFailure::Timeout)? {
            Ok(stream) => Ok(stream.into_inner()),
            Err(tokio_socks::Error::ConnectionRefused) => Err(ProbeFailure::Refused),
            // Our tor has gone away.
            Err(tokio_socks::Error::Io(_)) => Err(ProbeFailure::NotMade),
            Err(_) => Err(ProbeFailure::Unreachable),
        }
    }

    /// Opens a connection to tor's SOCKS listener. A failure is logged, unless it is the same as the last.
    async fn reach_tor(&self, address: &OnionAddress, key: Option<&ClientKey>) -> Option<Stream> {
        let mut known = self.known.lock().await;
        match self.open_listener(&mut known.listeners, address, key).await {
            Ok(stream) => {
                known.last_warning = None;
                Some(stream)
            }
            Err(why) => {
                if known.last_warning.as_ref() != Some(&why) {
                    warn!("health checks through tor cannot be made, so no verdict changes: {why}");
                }
                known.last_warning = Some(why);
                None
            }
        }
    }

    async fn open_listener(
        &self,
        listeners: &mut Vec<Listener>,
        address: &OnionAddress,
        key: Option<&ClientKey>,
    ) -> Result<Stream, String> {
        // The key is given each time, since another controller's NEWNYM makes tor forget it.
        if let Some(key) = key {
            self.tor.add_client_key(address, key).await.map_err(|error| error.to_string())?;
        }
        if let Some(stream) = open_any(listeners).await {
            return Ok(stream);
        }
        // A reload closes a listener that was opened through the control port.
        *listeners = self.find_listeners().await?;
        let cure = "give tor a SocksPort that this process can reach";
        open_any(listeners).await.ok_or_else(|| format!("no connection to tor's SOCKS listener; {cure}"))
    }

    async fn find_listeners(&self) -> Result<Vec<Listener>, String> {
        let ask = || async {
            self.tor.info("net/listeners/socks").await.ok().flatten().ok_or("tor does not name its listeners")
        };
        let mut listed = ask().await?;
        if listed.is_empty() {
            if self.tor.remote_host.is_some() {
                return Err("tor is on another host and has no SocksPort; give it one".to_owned());
            }
            self.tor.open_socks_port().await.map_err(|error| error.to_string())?;
            listed = ask().await?;
            info!("tor had no SOCKS listener, so it has opened {listed} for health checks");
        }
        Ok(parse_listeners(&listed, self.tor.remote_host))
    }
}

async fn open_any(listeners: &[Listener]) -> Option<Stream> {
    for listener in listeners {
        let opened = match listener {
            Listener::Tcp(address) => {
                TcpStream::connect(address).await.map(|stream| Box::new(stream) as Stream)
            }
            Listener::Unix(path) => UnixStream::connect(path).await.map(|stream| Box::new(stream) as Stream),
        };
        if let Ok(stream) = opened {
            return Some(stream);
        }
    }
    None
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
