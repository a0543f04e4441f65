//! Asks tor for microdescriptors: by relay, or all at once where a filter allows nothing else.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::client::{Client, Collector};
use super::command::{OK, SessionError};
use super::limit::Limit;
use super::wire::DataLines;
use crate::crypto::RelayId;
use crate::directory::{Microdesc, MicrodescParser, identity_in};

/// Keeps each reply well under a megabyte of tor's memory.
pub(super) const BATCH: usize = 512;
/// Several times the relays of the public network.
const MAX_RELAYS: usize = 50_000;

/// What the ring needs of a microdescriptor that tor has given for a relay.
pub(super) struct RelayIdentity {
    pub relay: RelayId,
    pub identity: Option<[u8; 32]>,
}

/// Those that tor has of a [`BATCH`] of relays at most. `None` if it refuses the question.
pub(super) async fn of_relays(
    client: &Client,
    relays: &[RelayId],
) -> Result<Option<Vec<RelayIdentity>>, SessionError> {
    let mut reply = client.request(&command_for(relays), ByRelay::default()).await?;
    if reply.code != OK && reply.collected.unknown.is_empty() {
        return Ok(None);
    }
    // If it lacks any, tor names those and withholds all the others.
    let others: Vec<_> = relays.iter().copied().filter(|id| !reply.collected.unknown.contains(id)).collect();
    if reply.code != OK && !others.is_empty() {
        reply = client.request(&command_for(&others), ByRelay::default()).await?;
    }
    Ok(Some(reply.collected.found))
}

/// Every one that tor has, which on the public network is tens of megabytes. onionbalance asks in this way.
pub(super) async fn all(client: &Client) -> Result<Vec<Microdesc>, SessionError> {
    const COMMAND: &str = "GETINFO md/all";
    let mut reply = client.request(COMMAND, BackToBack::default()).await?;
    if reply.code != OK {
        return Err(Limit::refuses(COMMAND, reply.code).into());
    }
    reply.collected.end_current();
    Ok(reply.collected.found)
}

fn command_for(relays: &[RelayId]) -> String {
    let mut command = "GETINFO".to_owned();
    for id in relays {
        _ = write!(command, " md/id/{id}");
    }
    command
}

#[derive(Default)]
struct BackToBack {
    current: Option<MicrodescParser>,
    found: Vec<Microdesc>,
}

impl BackToBack {
    fn end_current(&mut self) {
        if let Some(parser) = self.current.take().filter(|_| self.found.len() < MAX_RELAYS) {
            self.found.push(parser.finish());
        }
    }
}

impl Collector for BackToBack {
    fn data(&mut self, lines: DataLines<'_>) {
        for line in lines.each() {
            if line.starts_with(b"onion-key") {
                self.end_current();
            }
            self.current.get_or_insert_default().line(line);
        }
    }
}

#[derive(Default)]
struct ByRelay {
    current: Option<RelayIdentity>,
    found: Vec<RelayIdentity>,
    unknown: BTreeSet<RelayId>,
}

impl Collector for ByRelay {
    fn line(&mut self, text: &str) {
        self.found.extend(self.current.take());
        if self.found.len().max(self.unknown.len()) >= BATCH {
            return;
        }
        let relay_at_start = |text: &str| text.as_bytes().get(..40).and_then(RelayId::from_hex);
        if let Some(key) = text.strip_prefix("md/id/") {
            self.current = relay_at_start(key).map(|relay| RelayIdentity { relay, identity: None });
        } else if let Some((_complaint, key)) = text.split_once("md/id/") {
            self.unknown.extend(relay_at_start(key));
        }
    }

    fn data(&mut self, lines: DataLines<'_>) {
        if let Some(current) = &mut self.current {
            current.identity = current.identity.or_else(|| identity_in(lines.as_sent));
        }
    }
}
