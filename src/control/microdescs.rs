//! Asks tor for microdescriptors: by relay, or all at once where a filter allows nothing else.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::client::{Client, Collector};
use super::command::{OK, SessionError};
use super::limit::Limit;
use crate::crypto::RelayId;
use crate::directory::{Microdesc, MicrodescParser};

/// Keeps each reply well under a megabyte of tor's memory.
pub(super) const BATCH: usize = 512;
/// Several times the relays of the public network.
const MAX_RELAYS: usize = 50_000;

/// Those that tor has of a [`BATCH`] of relays at most. `None` if it refuses the question.
pub(super) async fn of_relays(
    client: &Client,
    relays: &[RelayId],
) -> Result<Option<Vec<Microdesc>>, SessionError> {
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
    fn data(&mut self, lines: &[u8]) {
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            if line.starts_with(b"onion-key") {
                self.end_current();
            }
            self.current.get_or_insert_default().feed(line);
        }
    }
}

#[derive(Default)]
struct ByRelay {
    current: Option<MicrodescParser>,
    found: Vec<Microdesc>,
    unknown: BTreeSet<RelayId>,
}

impl Collector for ByRelay {
    fn line(&mut self, text: &str) {
        if let Some(parser) = self.current.take() {
            self.found.push(parser.finish());
        }
        if self.found.len().max(self.unknown.len()) >= BATCH {
            return;
        }
        if text.starts_with("md/id/") {
            self.current = Some(MicrodescParser::default());
        } else if let Some((_, rest)) = text.split_once("md/id/")
            && let Some(id) = rest.as_bytes().get(..40).and_then(RelayId::from_hex)
        {
            self.unknown.insert(id);
        }
    }

    fn data(&mut self, lines: &[u8]) {
        if let Some(parser) = &mut self.current {
            parser.feed(lines);
        }
    }
}
