//! Follows the addresses of a name, through the system's resolver.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use dns_lookup::{AddrInfoHints, LookupError, LookupErrorKind, SockType, getaddrinfo};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::provider::Addresses;

const LOOKUP_INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn follow(name: String, port: u16, addresses: watch::Sender<Addresses>) {
    loop {
        let asked = name.clone();
        let Ok(answer) = spawn_blocking(move || look_up(&asked, port)).await else { return };
        let earlier = addresses.borrow().known.clone();
        addresses.send_replace(match answer {
            Ok(found) => Addresses { known: Some(found), trouble: None },
            // It is what Compose and Kubernetes say while no backend runs, and also what a broken resolver may say.
            Err(error) if matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData) => {
                Addresses {
                    known: Some(earlier.unwrap_or_default()),
                    trouble: Some(format!("{name} has no address; start a backend, or check the name")),
                }
            }
            Err(error) => Addresses {
                known: earlier,
                trouble: Some(format!("cannot resolve {name} ({})", io::Error::from(error))),
            },
        });
        sleep(LOOKUP_INTERVAL).await;
    }
}

fn look_up(name: &str, port: u16) -> Result<BTreeSet<SocketAddr>, LookupError> {
    let hints = AddrInfoHints { socktype: SockType::Stream.into(), ..AddrInfoHints::default() };
    let found = getaddrinfo(Some(name), Some(&port.to_string()), Some(hints))?;
    Ok(found.flatten().map(|info| info.sockaddr).collect())
}
