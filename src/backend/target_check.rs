//! Sees whether each target takes a connection.

use std::time::Duration;

use tokio::net::{TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::facts::Facts;
use super::port::{Destination, Forward};

const INTERVAL: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(2);
/// In a row. An application that restarts may refuse one.
const FAILURES_TO_COUNT: u32 = 2;

pub(super) async fn follow(mut forwards: watch::Receiver<Vec<Forward>>, facts: watch::Sender<Facts>) {
    // A target that has never answered gets no benefit of the doubt.
    let mut failures = FAILURES_TO_COUNT;
    loop {
        let in_force = forwards.borrow_and_update().clone();
        let silent_port = first_silent_port(&in_force).await;
        failures = if silent_port.is_some() { failures.saturating_add(1) } else { 0 };
        facts.send_modify(|facts| facts.silent_port = silent_port.filter(|_| failures >= FAILURES_TO_COUNT));
        tokio::select! {
            () = sleep(INTERVAL) => {}
            Ok(()) = forwards.changed() => {}
        }
    }
}

async fn first_silent_port(forwards: &[Forward]) -> Option<u16> {
    for Forward { virtual_port, destination } in forwards {
        let connect = async {
            match destination {
                Destination::Tcp(address) => TcpStream::connect(address).await.is_ok(),
                Destination::Unix(path) => UnixStream::connect(path).await.is_ok(),
            }
        };
        if timeout(TIMEOUT, connect).await != Ok(true) {
            return Some(*virtual_port);
        }
    }
    None
}
