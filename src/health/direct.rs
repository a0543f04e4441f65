//! Connections that do not go through tor.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use dns_lookup::{AddrInfoHints, LookupErrorKind, SockType};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use super::own_faults::{failure_to_connect, is_out_of_resources};
use super::timer::Timer;
use crate::balancer::{Obstacle, ProbeFailure};
use crate::config::CheckAddress;
use crate::control::Stream;

/// A lookup cannot be cancelled, so a silent resolver would otherwise tie up thread after thread.
pub(super) const MAX_LOOKUPS: usize = 16;

pub(super) async fn connect(
    address: &CheckAddress,
    usual_port: u16,
    lookups: Arc<Semaphore>,
    timer: &Timer,
) -> Result<Stream, ProbeFailure> {
    let found = timer.run_ours(resolve(address.host.clone(), lookups), Obstacle::ResolverDown).await??;
    let port = address.port.unwrap_or(usual_port);
    let mut most_telling = None;
    for ip in found {
        let failure = match timer.run(TcpStream::connect(SocketAddr::new(ip, port))).await? {
            Ok(stream) => return Ok(Box::new(stream)),
            Err(error) => failure_to_connect(&error),
        };
        // A name may have an address of a family that this machine lacks.
        if matches!(most_telling, None | Some(ProbeFailure::NotMade(_))) {
            most_telling = Some(failure);
        }
    }
    Err(most_telling.unwrap_or(ProbeFailure::Unresolved))
}

async fn resolve(host: String, lookups: Arc<Semaphore>) -> Result<Vec<IpAddr>, ProbeFailure> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![ip]);
    }
    let permit = lookups.acquire_owned().await;
    let lookup = tokio::task::spawn_blocking(move || {
        // The thread holds the permit, since it may outlast the probe.
        let _permit = permit;
        let hints = AddrInfoHints { socktype: SockType::Stream.into(), ..AddrInfoHints::default() };
        match dns_lookup::getaddrinfo(Some(&host), None, Some(hints)) {
            Ok(found) => Ok(found.flatten().map(|entry| entry.sockaddr.ip()).collect()),
            // A resolver that can open neither its files nor a socket may say that the name is unknown.
            Err(_) if TcpSocket::new_v4().is_err_and(|error| is_out_of_resources(&error)) => {
                Err(ProbeFailure::NotMade(Obstacle::OutOfResources))
            }
            Err(error) => Err(failure_to_resolve(&error.kind())),
        }
    });
    lookup.await.map_err(|_| ProbeFailure::NotMade(Obstacle::OutOfResources))?
}

/// A name that is gone counts against the backend, since that is how a stopped container looks.
fn failure_to_resolve(kind: &LookupErrorKind) -> ProbeFailure {
    match kind {
        LookupErrorKind::NoName | LookupErrorKind::NoData => ProbeFailure::Unresolved,
        LookupErrorKind::Memory => ProbeFailure::NotMade(Obstacle::OutOfResources),
        _ => ProbeFailure::NotMade(Obstacle::ResolverDown),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_resolver_that_denies_the_name_counts_against_the_backend() {
        assert_eq!(failure_to_resolve(&LookupErrorKind::NoName), ProbeFailure::Unresolved);
        for kind in [LookupErrorKind::Again, LookupErrorKind::Fail, LookupErrorKind::System] {
            assert_eq!(failure_to_resolve(&kind), ProbeFailure::NotMade(Obstacle::ResolverDown));
        }
    }
}
