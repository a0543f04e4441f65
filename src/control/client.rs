//! The commands that we give tor.

use std::fmt::Write;
use std::net::IpAddr;
use std::sync::{Arc, Once};

use tokio::sync::{Notify, mpsc, oneshot};
use tracing::{debug, warn};
use zeroize::Zeroizing;

use super::command::{Command, NO_SUCH_COMMAND, OK, Recipient, SessionError, UNKNOWN};
use super::events;
use super::limit::Limit;
use super::silence::LastHeard;
use super::wire::{self, DataLines};
use crate::balancer::{FetchFailure, Input, Upload, UploadFailure};
use crate::crypto::{ClientKey, OnionAddress, RelayId};

/// A handle on a [`Session`](super::Session). Once that has ended, commands go nowhere.
#[derive(Clone)]
pub struct Client {
    commands: mpsc::UnboundedSender<Command>,
    consensus_arrived: Arc<Notify>,
    last_heard: LastHeard,
    fetching: Arc<Verb>,
    uploading: Arc<Verb>,
    /// Where tor is, unless it is on this machine.
    pub remote_host: Option<IpAddr>,
}

/// Gathers what it needs from a reply, as it streams in.
pub(super) trait Collector: Send + 'static {
    fn line(&mut self, _text: &str) {}
    fn data(&mut self, _lines: DataLines<'_>) {}
}

/// A whole reply: its status code, and the collector that has seen its lines.
pub(super) struct Reply<C> {
    pub code: u16,
    pub collected: C,
}

impl Client {
    pub(super) fn new(
        commands: mpsc::UnboundedSender<Command>,
        consensus_arrived: Arc<Notify>,
        last_heard: LastHeard,
        remote_host: Option<IpAddr>,
    ) -> Self {
        let verb = |name| Arc::new(Verb { name, warning: Once::new() });
        Self {
            commands,
            consensus_arrived,
            last_heard,
            fetching: verb("HSFETCH"),
            uploading: verb("HSPOST"),
            remote_host,
        }
    }

    /// The session ends when tor closes the connection, and also when tor stays silent.
    pub fn is_connected(&self) -> bool {
        !self.commands.is_closed()
    }

    pub async fn subscribe(&self) -> Result<(), SessionError> {
        let command = format!("SETEVENTS {}", events::SUBSCRIPTION);
        match self.request(&command, FirstLine(None)).await?.code {
            OK => Ok(()),
            code => Err(Limit::refuses(&command, code).into()),
        }
    }

    /// Call this only if tor has no SOCKS listener but ours, since `line` replaces every `SocksPort`.
    pub async fn open_socks_port(&self, line: &str) -> Result<(), SessionError> {
        // That option closes listeners that are configured all the same.
        if self.value("GETCONF DisableNetwork").await?.as_deref() == Some("1") {
            return Err(SessionError::NetworkDisabled);
        }
        self.expect_ok("SETCONF", &format!("SocksPort=\"{}\"", line.as_bytes().escape_ascii())).await
    }

    /// Undoes [`Self::open_socks_port`]. Connections that are open stay so.
    pub async fn close_socks_port(&self) -> Result<(), SessionError> {
        self.expect_ok("SETCONF", "SocksPort=0").await
    }

    /// Lets tor connect to a restricted service. tor keeps the key in memory only.
    pub async fn add_client_key(&self, address: &OnionAddress, key: &ClientKey) -> Result<(), SessionError> {
        let arguments = Zeroizing::new([&address.bare(), " x25519:", &key.base64()].concat());
        self.expect_ok("ONION_CLIENT_AUTH_ADD", &arguments).await
    }

    /// Sends a command whose reply says only whether it worked.
    async fn expect_ok(&self, verb: &'static str, arguments: &str) -> Result<(), SessionError> {
        let command = Zeroizing::new([verb, " ", arguments].concat());
        match self.request(&command, FirstLine(None)).await?.code {
            OK..260 => Ok(()),
            code => Err(SessionError::Refused(verb, code)),
        }
    }

    /// Naming the HSDir bypasses tor's cache, and its rule against asking one twice in 15 minutes.
    ///
    /// A tor that has a relay's full descriptor, as a directory cache does, dies on an assertion if `HSFETCH` names
    /// that relay once it has left the consensus. Such a fetch is never sent, and fails as refused.
    pub fn fetch(&self, address: OnionAddress, hsdir: RelayId) {
        let result = Err(FetchFailure::Refused);
        let refused = move |_| Input::Fetched { address: *address.as_bytes(), hsdir, blinded: None, result };
        _ = self.commands.send(Command {
            bytes: format!("HSFETCH {} SERVER={hsdir}\r\n", address.bare()).into(),
            recipient: Box::new(OnRefusal { verb: self.fetching.clone(), refused }),
            needs_relay: Some(hsdir),
        });
    }

    pub fn upload(&self, Upload { tag, hsdirs, text }: &Upload) {
        let mut line = "+HSPOST".to_owned();
        for hsdir in hsdirs {
            _ = write!(line, " SERVER={hsdir}");
        }
        // Without HSADDRESS tor sends no reply at all.
        let mut bytes = format!("{line} HSADDRESS={}\r\n", tag.bare()).into_bytes();
        wire::append_block(&mut bytes, text);
        let tag = *tag.as_bytes();
        let refused = move |code| {
            let failure = if code == UNKNOWN { UploadFailure::UnknownRelay } else { UploadFailure::Failed };
            Input::UploadRefused { tag, failure }
        };
        self.send(bytes, OnRefusal { verb: self.uploading.clone(), refused });
    }

    /// A one-line `GETINFO` value; `None` if tor has none.
    pub async fn info(&self, key: &str) -> Result<Option<String>, SessionError> {
        self.value(&format!("GETINFO {key}")).await
    }

    /// Every value of an option; none if tor refuses the command.
    pub async fn option(&self, name: &str) -> Result<Vec<String>, SessionError> {
        let reply = self.request(&format!("GETCONF {name}"), Values(Vec::new())).await?;
        Ok(if reply.code == OK { reply.collected.0 } else { Vec::new() })
    }

    /// The value in a reply of the form `key=value`; `None` if tor refuses the command.
    pub(super) async fn value(&self, command: &str) -> Result<Option<String>, SessionError> {
        let Reply { code: OK, collected: FirstLine(Some(line)) } =
            self.request(command, FirstLine(None)).await?
        else {
            return Ok(None);
        };
        Ok(line.split_once('=').map(|(_key, value)| value.to_owned()))
    }

    pub(super) async fn request<C: Collector>(
        &self,
        command: &str,
        collector: C,
    ) -> Result<Reply<C>, SessionError> {
        let (done, reply) = oneshot::channel();
        self.send(format!("{command}\r\n").into(), Awaited { collector, done });
        tokio::select! {
            biased;
            reply = reply => reply.map_err(|_| SessionError::Silent),
            () = self.last_heard.until_silent() => Err(SessionError::Silent),
        }
    }

    pub(super) async fn consensus_arrived(&self) {
        self.consensus_arrived.notified().await;
    }

    fn send(&self, bytes: Vec<u8>, recipient: impl Recipient + 'static) {
        _ = self.commands.send(Command { bytes, recipient: Box::new(recipient), needs_relay: None });
    }
}

struct FirstLine(Option<String>);

impl Collector for FirstLine {
    fn line(&mut self, text: &str) {
        self.0.get_or_insert_with(|| text.to_owned());
    }
}

/// What follows the `=` in each line.
struct Values(Vec<String>);

impl Collector for Values {
    fn line(&mut self, text: &str) {
        if let Some((_name, value)) = text.split_once('=')
            && self.0.len() < MAX_VALUES
        {
            self.0.push(value.to_owned());
        }
    }
}

struct Awaited<C> {
    collector: C,
    done: oneshot::Sender<Reply<C>>,
}

impl<C: Collector> Recipient for Awaited<C> {
    fn line(&mut self, text: &str) {
        self.collector.line(text);
    }

    fn data(&mut self, lines: DataLines<'_>) {
        self.collector.data(lines);
    }

    fn end(self: Box<Self>, code: u16) -> Option<Input> {
        _ = self.done.send(Reply { code, collected: self.collector });
        None
    }
}

/// For a command whose `250 OK` means only "started": its outcome comes later, as an event.
struct OnRefusal<F> {
    verb: Arc<Verb>,
    refused: F,
}

/// A command that is given many times. If a filter refuses it, that is logged once for each connection.
struct Verb {
    name: &'static str,
    warning: Once,
}

impl<F: FnOnce(u16) -> Input + Send> Recipient for OnRefusal<F> {
    fn line(&mut self, text: &str) {
        if text != "OK" {
            debug!("tor turned down a request: {text}");
        }
    }

    fn end(self: Box<Self>, code: u16) -> Option<Input> {
        if code == NO_SUCH_COMMAND {
            self.verb.warning.call_once(|| warn!("{}", Limit::refuses(self.verb.name, code)));
        }
        (code != OK).then(|| (self.refused)(code))
    }
}

const MAX_VALUES: usize = 256;
