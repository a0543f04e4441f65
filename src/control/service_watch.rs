//! Follows an onion service from its own tor's control port: its uploads, and its circuits.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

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
    /// A circuit is on its way to an introduction point.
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
    let read = async {
        loop {
            let Some(line) = reader.line().await? else { continue };
            let report = if line.code == EVENT { parse(line.text) } else { Some(ServiceReport::Answered) };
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
        ended = give_commands(output, to_close) => ended,
    }
}

async fn give_commands(
    mut output: impl AsyncWrite + Unpin,
    to_close: &mut mpsc::UnboundedReceiver<CircuitId>,
) -> io::Result<Infallible> {
    output.write_all(SUBSCRIPTION).await?;
    loop {
        match timeout(PING_INTERVAL, to_close.recv()).await {
            Ok(Some(CircuitId(id))) => output.write_all(format!("CLOSECIRCUIT {id}\r\n").as_bytes()).await?,
            Ok(None) => return Err(io::ErrorKind::BrokenPipe.into()),
            Err(_) => output.write_all(PING).await?,
        }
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
        ["CIRC" | "CIRC_MINOR", id, ..] => match field("HS_STATE")? {
            "HSSI_CONNECTING" => ServiceReport::IntroductionLaunched(circuit(id)?),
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
