//! The writing half of a connection, which holds back a command that names a relay outside tor's consensus.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::{mpsc, oneshot};
use tracing::debug;

use super::command::{Command, OK, Recipient, UNKNOWN};
use super::login::Stream;
use super::wire::DataLines;
use crate::balancer::Input;
use crate::crypto::RelayId;

pub(super) struct Outbound<'a> {
    pub output: WriteHalf<Stream>,
    /// To the reading half, in the order of their commands.
    pub recipients: mpsc::UnboundedSender<Box<dyn Recipient>>,
    /// Counted by the reading half.
    pub consensuses_announced: &'a AtomicU64,
}

impl Outbound<'_> {
    /// If the command is held back, returns what the balancer should hear of that.
    pub async fn send(&mut self, command: Command) -> io::Result<Option<Input>> {
        if let Some(relay) = command.needs_relay
            && self.is_outside_consensus(relay).await?
        {
            debug!("sent no request to relay {relay}, which has left tor's consensus");
            return Ok(command.recipient.end(UNKNOWN));
        }
        self.write(&command.bytes, command.recipient).await?;
        Ok(None)
    }

    /// Asks tor, whose consensus may be newer than any that we have heard of. The protocol cannot join the question
    /// to the command that depends on it, so the answer is kept as fresh as can be: nothing is written in between,
    /// and a consensus that has been announced since the question makes it void.
    async fn is_outside_consensus(&mut self, relay: RelayId) -> io::Result<bool> {
        let question = format!("GETINFO ns/id/{relay}\r\n");
        loop {
            let announced_before = self.consensuses_announced.load(Ordering::Relaxed);
            let (is_missing, answer) = oneshot::channel();
            self.write(question.as_bytes(), Box::new(RouterStatus { has_entry: false, is_missing })).await?;
            let is_missing = answer.await.map_err(io::Error::other)?;
            if self.consensuses_announced.load(Ordering::Relaxed) == announced_before {
                return Ok(is_missing);
            }
        }
    }

    async fn write(&mut self, bytes: &[u8], recipient: Box<dyn Recipient>) -> io::Result<()> {
        _ = self.recipients.send(recipient);
        self.output.write_all(bytes).await
    }
}

/// Takes the reply to `GETINFO ns/id/`.
struct RouterStatus {
    has_entry: bool,
    is_missing: oneshot::Sender<bool>,
}

impl Recipient for RouterStatus {
    fn data(&mut self, _lines: DataLines<'_>) {
        self.has_entry = true;
    }

    fn end(self: Box<Self>, code: u16) -> Option<Input> {
        let is_missing = match code {
            UNKNOWN => true,
            // A tor with no consensus gives an empty value.
            OK => !self.has_entry,
            // A filter in front of the control port has refused the question. That must not stop every fetch.
            _ => false,
        };
        _ = self.is_missing.send(is_missing);
        None
    }
}
