//! One logged-in connection: commands out, replies to whoever waits for them, events to the daemon.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::ReadHalf;
use tokio::sync::{Notify, mpsc};
use tracing::warn;

use super::client::Client;
use super::command::{Command, Recipient, SessionError};
use super::events;
use super::login::{Login, Stream};
use super::outbound::Outbound;
use super::silence::LastHeard;
use super::wire::{DataLines, Line, Next, Reader};
use crate::balancer::Input;

pub struct Session {
    stream: Stream,
    commands: mpsc::UnboundedReceiver<Command>,
    consensus_arrived: Arc<Notify>,
    last_heard: LastHeard,
    tor_events: mpsc::Sender<TorEvent>,
}

/// What the control connection tells the daemon.
pub enum TorEvent {
    /// A new connection, which takes the place of any earlier one.
    Connected(Client),
    Input(Input),
}

impl Session {
    pub fn new(
        Login { stream, remote_host, .. }: Login,
        tor_events: mpsc::Sender<TorEvent>,
    ) -> (Self, Client) {
        let (sender, commands) = mpsc::unbounded_channel();
        let consensus_arrived = Arc::new(Notify::new());
        let last_heard = LastHeard::new();
        let client = Client::new(sender, consensus_arrived.clone(), last_heard.clone(), remote_host);
        (Self { stream, commands, consensus_arrived, last_heard, tor_events }, client)
    }

    /// Writes and reads side by side, so that a large upload cannot block tor's answers or the reverse.
    pub async fn run(mut self) -> Result<Infallible, SessionError> {
        let (input, output) = tokio::io::split(self.stream);
        let (waiting, recipients) = mpsc::unbounded_channel();
        let consensuses_announced = &AtomicU64::new(0);
        let mut outbound = Outbound { output, recipients: waiting, consensuses_announced };
        let write = async {
            while let Some(command) = self.commands.recv().await {
                if let Some(refusal) = outbound.send(command).await? {
                    _ = self.tor_events.send(TorEvent::Input(refusal)).await;
                }
            }
            std::future::pending().await
        };
        let inbound = Inbound {
            reader: Reader::new(input),
            recipients,
            consensus_arrived: self.consensus_arrived,
            last_heard: self.last_heard,
            consensuses_announced,
            tor_events: self.tor_events.clone(),
        };
        tokio::select! {
            ended = write => ended,
            ended = inbound.run() => ended,
        }
    }
}

struct Inbound<'a> {
    reader: Reader<ReadHalf<Stream>>,
    /// In the order of their commands, which is that of the replies.
    recipients: mpsc::UnboundedReceiver<Box<dyn Recipient>>,
    consensus_arrived: Arc<Notify>,
    last_heard: LastHeard,
    consensuses_announced: &'a AtomicU64,
    tor_events: mpsc::Sender<TorEvent>,
}

impl Inbound<'_> {
    async fn run(mut self) -> Result<Infallible, SessionError> {
        // The recipient of a reply whose last line has not come yet.
        let mut current = None;
        loop {
            let Some(line) = self.reader.line().await? else {
                warn!("skipped a line from tor that is not in the control protocol's form");
                continue;
            };
            let Line { code, next, text } = line;
            if code == EVENT {
                let text = text.to_owned();
                self.event(&text, next).await?;
                continue;
            }
            let mut recipient =
                current.take().or_else(|| self.recipients.try_recv().ok()).unwrap_or_else(|| {
                    warn!("skipped a reply from tor that answers no command");
                    Box::new(Nobody)
                });
            self.last_heard.note_reply();
            recipient.line(text);
            if next == Next::Block {
                let pass_on = |lines: DataLines<'_>| {
                    self.last_heard.note_reply();
                    recipient.data(lines);
                };
                self.reader.block(pass_on).await?;
            }
            if next != Next::Nothing {
                current = Some(recipient);
            } else if let Some(input) = recipient.end(code) {
                _ = self.tor_events.send(TorEvent::Input(input)).await;
            }
        }
    }

    async fn event(&mut self, line: &str, next: Next) -> io::Result<()> {
        self.last_heard.note_event();
        let mut block = Vec::new();
        if next == Next::Block {
            // What is cut short fails verification, and is reported there.
            let keep = |lines: DataLines<'_>| {
                self.last_heard.note_event();
                lines.append_to(&mut block);
                block.truncate(MAX_EVENT);
            };
            self.reader.block(keep).await?;
        }
        if events::announces_consensus(line) {
            self.consensuses_announced.fetch_add(1, Ordering::Relaxed);
            self.consensus_arrived.notify_one();
        }
        for input in events::inputs(line, block) {
            _ = self.tor_events.send(TorEvent::Input(input)).await;
        }
        Ok(())
    }
}

struct Nobody;

impl Recipient for Nobody {
    fn end(self: Box<Self>, _code: u16) -> Option<Input> {
        None
    }
}

const EVENT: u16 = 650;
/// Five times the size of the largest descriptor.
const MAX_EVENT: usize = 256 << 10;
