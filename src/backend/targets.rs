//! Follows the targets that have a host name. tor would resolve each only when it reads its torrc.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::port::{Destination, Forward, Target, VirtualPort};

const LOOKUP_INTERVAL: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const MOST_ADDRESSES_TRIED: usize = 8;
/// An application that takes no connection for so long is taken to have given up its address.
const PATIENCE: Duration = Duration::from_secs(2);
/// tor needs a target for each port, and nothing can listen on this one.
const NOWHERE: &str = "/dev/null";

pub(super) struct Targets {
    /// One for each virtual port, and `None` until its name has resolved.
    forwards: watch::Sender<Vec<Option<Forward>>>,
    _lookups: JoinSet<()>,
}

impl Targets {
    pub fn follow(ports: &[VirtualPort]) -> Self {
        let forwards = watch::Sender::new(vec![None; ports.len()]);
        let mut lookups = JoinSet::new();
        for (index, port) in ports.iter().enumerate() {
            let virtual_port = port.number;
            let forwards = forwards.clone();
            let found = move |destination| {
                forwards.send_modify(|all| all[index] = Some(Forward { virtual_port, destination }));
            };
            match port.target.clone() {
                Target::Fixed(destination) => found(destination),
                Target::Named { host, port } => _ = lookups.spawn(follow_name(host, port, found)),
            }
        }
        Self { forwards, _lookups: lookups }
    }

    /// Waits until every port has a destination, and they are not those of `known`. Safe to cancel.
    pub async fn other_than(&self, known: &[Forward]) -> Vec<Forward> {
        let mut changes = self.forwards.subscribe();
        loop {
            let complete: Option<Vec<_>> = changes.borrow_and_update().iter().cloned().collect();
            if let Some(forwards) = complete.filter(|forwards| forwards != known) {
                return forwards;
            }
            _ = changes.changed().await;
        }
    }
}

#[derive(Clone, Copy)]
struct Choice {
    address: SocketAddr,
    has_accepted: bool,
}

/// While lookups fail, the application may well be where it was. Once it has gone from there, another container may
/// be given that address, and must not be put on Tor in its place.
async fn follow_name(host: String, port: u16, found: impl Fn(Destination)) {
    let mut chosen: Option<Choice> = None;
    let mut is_failing = false;
    loop {
        let earlier = chosen.map(|choice| choice.address);
        let outcome = look_up(&host, port, chosen).await;
        match &outcome {
            &Ok(choice) => {
                if std::mem::take(&mut is_failing) {
                    info!("{host} resolves now");
                }
                if earlier != Some(choice.address) {
                    found(Destination::Tcp(choice.address));
                }
                chosen = Some(choice);
            }
            Err(_) if is_failing => {}
            Err(why) => {
                is_failing = true;
                match earlier {
                    Some(address) => warn!("cannot resolve {host} ({why}); still forwarding to {address}"),
                    None => warn!("cannot resolve {host} ({why}); tor starts once it resolves"),
                }
            }
        }
        if let (Err(_), Some(address)) = (outcome, earlier)
            && !accepts(address, PATIENCE).await
        {
            warn!("{host} has gone from {address}; visitors are refused until the name resolves again");
            chosen = None;
            found(Destination::Unix(NOWHERE.into()));
        }
        sleep(LOOKUP_INTERVAL).await;
    }
}

/// Of several addresses, as `localhost` has, the application may listen on only one. An address that has accepted a
/// connection stays for as long as the name has it, so a name server that rotates its answers changes nothing.
async fn look_up(host: &str, port: u16, chosen: Option<Choice>) -> io::Result<Choice> {
    let mut addresses = Vec::from_iter(lookup_host((host, port)).await?);
    if let Some(choice) = chosen.filter(|choice| choice.has_accepted && addresses.contains(&choice.address)) {
        return Ok(choice);
    }
    // tor prefers IPv4 too.
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let current = chosen.and_then(|choice| addresses.iter().position(|address| *address == choice.address));
    if let Some(position) = current {
        addresses[..=position].rotate_right(1);
    }
    let preferred = *addresses.first().ok_or_else(|| io::Error::other("it has no address"))?;
    if addresses.len() > 1 {
        for &address in addresses.iter().take(MOST_ADDRESSES_TRIED) {
            if accepts(address, CONNECT_TIMEOUT).await {
                return Ok(Choice { address, has_accepted: true });
            }
        }
    }
    Ok(Choice { address: preferred, has_accepted: false })
}

async fn accepts(address: SocketAddr, within: Duration) -> bool {
    matches!(timeout(within, TcpStream::connect(address)).await, Ok(Ok(_)))
}
