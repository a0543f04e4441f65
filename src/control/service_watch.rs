//! Follows an onion service from its own tor's control port: its uploads, and its circuits.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::events::relay;
use super::login::Stream;
use super::wire::{Next, Reader};
use crate::crypto::{BlindedId, RelayId};
use crate::encoding;

const SUBSCRIPTION: &[u8] = b"SETEVENTS HS_DESC CIRC CIRC_MINOR CIRC_BW\r\n";
/// Any command would do. Its answer shows that tor is at work.
const PING: &[u8] = b"GETINFO version\r\n";
const PING_INTERVAL: Duration = Duration::from_secs(1);
const EVENT: u16 = 650;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CircuitId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceReport {
    /// tor has answered a command.
    Answered,
    UploadBegan {
        hsdir: RelayId,
        blinded: BlindedId,
    },
    /// tor does not say of which descriptor.
    UploadConfirmed {
        hsdir: RelayId,
    },
    UploadFailed {
        hsdir: RelayId,
        blinded: BlindedId,
    },
    /// A circuit is on its way to an introduction point, and its guard has answered. Until then tor would count its
    /// closing as that guard's failure, and go on to another guard.
    IntroductionLaunched(CircuitId),
    IntroductionEstablished(CircuitId),
    /// A circuit is on its way to a visitor's rendezvous point.
    RendezvousLaunched(CircuitId),
    RendezvousJoined(CircuitId),
    /// A circuit of any kind has carried data in the last second.
    Traffic(CircuitId),
    Closed(CircuitId),
}

/// Tells of all that happens, and closes each circuit that `to_close` gives, until the connection ends.
pub async fn watch_service(
    stream: Stream,
    to_close: &mut mpsc::UnboundedReceiver<CircuitId>,
    mut tell: impl FnMut(ServiceReport),
) -> io::Result<Infallible> {
    let (input, output) = tokio::io::split(stream);
    let mut reader = Reader::new(input);
    let (tell_closed, closed) = mpsc::unbounded_channel();
    let read = async {
        loop {
            let Some(line) = reader.line().await? else { continue };
            let report = if line.code == EVENT { parse(line.text) } else { Some(ServiceReport::Answered) };
            if let Some(circuit) = ClosedCircuit::parse(line.text) {
                _ = tell_closed.send(circuit);
            }
            if line.next == Next::Block {
                reader.block(|_| {}).await?;
            }
            if let Some(report) = report {
                tell(report);
            }
        }
    };
    tokio::select! {
        ended = read => ended,
        ended = give_commands(output, to_close, closed) => ended,
    }
}

async fn give_commands(
    mut output: impl AsyncWrite + Unpin,
    to_close: &mut mpsc::UnboundedReceiver<CircuitId>,
    mut closed: mpsc::UnboundedReceiver<ClosedCircuit>,
) -> io::Result<Infallible> {
    output.write_all(SUBSCRIPTION).await?;
    let mut closed_by_us = BTreeSet::new();
    loop {
        tokio::select! {
            Some(id) = to_close.recv() => {
                closed_by_us.insert(id);
                output.write_all(format!("CLOSECIRCUIT {}\r\n", id.0).as_bytes()).await?;
            }
            Some(circuit) = closed.recv() => if closed_by_us.remove(&circuit.id) {
                output.write_all(circuit.command_to_retrace().as_bytes()).await?;
            },
            () = sleep(PING_INTERVAL) => output.write_all(PING).await?,
        }
    }
}

/// A circuit that had been built, and has ended.
struct ClosedCircuit {
    id: CircuitId,
    path: Vec<RelayId>,
}

impl ClosedCircuit {
    fn parse(event: &str) -> Option<Self> {
        let mut words = event.strip_prefix("CIRC ")?.split(' ');
        let id = CircuitId(words.next()?.parse().ok()?);
        words.next().filter(|status| *status == "CLOSED")?;
        let path: Option<_> = words.next()?.split(',').map(relay).collect();
        Some(Self { id, path: path? })
    }

    /// tor sends a DESTROY cell at once only if it has nothing else to write to that relay. Otherwise the cell waits
    /// for further traffic, which on a quiet link can take many seconds. Meanwhile an introduction point goes on
    /// acknowledging visitors, who then wait in vain. A new circuit along the same path is that traffic.
    fn command_to_retrace(&self) -> String {
        let path = Vec::from_iter(self.path.iter().map(|relay| format!("${relay}"))).join(",");
        format!("EXTENDCIRCUIT 0 {path} purpose=controller\r\n")
    }
}

fn parse(event: &str) -> Option<ServiceReport> {
    let words = Vec::from_iter(event.split(' '));
    let field = |name: &str| words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let blinded = |id: &str| encoding::decode_array(id.as_bytes()).map(BlindedId);
    let circuit = |id: &str| id.parse().ok().map(CircuitId);
    Some(match words[..] {
        ["HS_DESC", "UPLOAD", _, _, dir, id, ..] => {
            ServiceReport::UploadBegan { hsdir: relay(dir)?, blinded: blinded(id)? }
        }
        ["HS_DESC", "UPLOADED", _, _, dir, ..] => ServiceReport::UploadConfirmed { hsdir: relay(dir)? },
        ["HS_DESC", "FAILED", _, _, dir, id, ..] => {
            ServiceReport::UploadFailed { hsdir: relay(dir)?, blinded: blinded(id)? }
        }
        ["CIRC", id, "CLOSED" | "FAILED", ..] => ServiceReport::Closed(circuit(id)?),
        ["CIRC" | "CIRC_MINOR", id, _, path, ..] => match field("HS_STATE")? {
            "HSSI_CONNECTING" if path.starts_with('$') => ServiceReport::IntroductionLaunched(circuit(id)?),
            "HSSI_ESTABLISHED" => ServiceReport::IntroductionEstablished(circuit(id)?),
            "HSSR_CONNECTING" => ServiceReport::RendezvousLaunched(circuit(id)?),
            "HSSR_JOINED" => ServiceReport::RendezvousJoined(circuit(id)?),
            _ => return None,
        },
        ["CIRC_BW", ..] => {
            // Padding and acknowledgements count as bytes, but deliver none.
            let has_delivered = |name| field(name).is_some_and(|bytes| bytes != "0");
            let has_data = has_delivered("DELIVERED_READ") || has_delivered("DELIVERED_WRITTEN");
            has_data.then_some(ServiceReport::Traffic(circuit(field("ID")?)?))?
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, BufReader};

    use super::*;

    #[test]
    fn an_introduction_circuit_is_told_of_only_once_it_has_a_first_hop() {
        let fields = "BUILD_FLAGS=IS_INTERNAL PURPOSE=HS_SERVICE_INTRO HS_STATE=HSSI_CONNECTING";
        assert_eq!(parse(&format!("CIRC 7 LAUNCHED {fields}")), None);
        let extended = format!("CIRC 7 EXTENDED ${}~a {fields}", RelayId([1; 20]));
        assert_eq!(parse(&extended), Some(ServiceReport::IntroductionLaunched(CircuitId(7))));
    }

    #[tokio::test]
    async fn only_a_built_circuit_that_we_have_closed_is_retraced() {
        let (ours, theirs) = tokio::io::duplex(4096);
        let (close, mut to_close) = mpsc::unbounded_channel();
        let [guard, point] = [1, 2].map(|byte| RelayId([byte; 20]));
        let tor = async {
            let mut tor = BufReader::new(theirs).lines();
            close.send(CircuitId(7)).unwrap();
            close.send(CircuitId(8)).unwrap();
            while tor.next_line().await.unwrap().unwrap() != "CLOSECIRCUIT 8" {}
            let events = format!(
                "650 CIRC 6 CLOSED ${point}~b\r\n650 CIRC 7 FAILED ${guard}~a\r\n\
                 650 CIRC 8 CLOSED ${guard}~a,${point}~b PURPOSE=HS_SERVICE_INTRO\r\n"
            );
            tor.get_mut().write_all(events.as_bytes()).await.unwrap();
            tor.next_line().await.unwrap().unwrap()
        };
        tokio::select! {
            ended = watch_service(Box::new(ours), &mut to_close, |_| {}) => panic!("{ended:?}"),
            command = tor => assert_eq!(command, format!("EXTENDCIRCUIT 0 ${guard},${point} purpose=controller")),
        }
    }
}
