//! Connections that do not go through tor.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::balancer::ProbeFailure;
use crate::config::CheckAddress;
use crate::control::Stream;

/// A lookup cannot be cancelled, so a silent resolver would otherwise tie up thread after thread.
pub(super) const MAX_LOOKUPS: usize = 16;

pub(super) async fn connect(
    address: &CheckAddress,
    usual_port: u16,
    lookups: Arc<Semaphore>,
    deadline: Instant,
) -> Result<Stream, ProbeFailure> {
    let resolving = resolve(address.host.clone(), address.port.unwrap_or(usual_port), lookups);
    // A silent resolver is our trouble, not the backend's.
    let found = timeout_at(deadline, resolving).await.unwrap_or(Err(ProbeFailure::NotMade))?;
    match timeout_at(deadline, TcpStream::connect(&found[..])).await.map_err(|_| ProbeFailure::Timeout)? {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Err(ProbeFailure::Refused),
        Err(_) => Err(ProbeFailure::Unreachable),
    }
}

async fn resolve(host: String, port: u16, lookups: Arc<Semaphore>) -> Result<Vec<SocketAddr>, ProbeFailure> {
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    let permit = lookups.acquire_owned().await;
    let lookup = tokio::task::spawn_blocking(move || {
        // The thread holds the permit, since it may outlast the probe.
        let _permit = permit;
        (host, port).to_socket_addrs()
    });
    let found = lookup.await.map_err(|_| ProbeFailure::NotMade)?;
    found.map(Vec::from_iter).map_err(|_| ProbeFailure::Unresolved)
}
