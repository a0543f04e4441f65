//! Keeps our copy of the directory in step with tor's, and tor awake.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::{debug, info, warn};

use super::client::{Client, Collector};
use super::command::{OK, SessionError, UNAVAILABLE, UNKNOWN};
use super::limit::Limit;
use super::microdescs::{self, BATCH, RelayIdentity};
use super::session::TorEvent;
use super::wire::DataLines;
use crate::balancer::Input;
use crate::crypto::{OnionAddress, RelayId};
use crate::directory::{ConsensusParser, Directory, NetworkKind};
use crate::time::{Backoff, Jitter, UnixTime};

/// Outlives connections, so that a new one asks only for what has changed.
pub struct Follower {
    directory: Directory,
    kind: NetworkKind,
    /// The directory has changed since the balancer last heard of it.
    has_changed: bool,
    /// The last message about a wait, so that it is logged only once.
    last_logged: String,
    asking: Asking,
}

/// How microdescriptors are asked for on this connection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Asking {
    ByRelay,
    AllAtOnce,
}

impl Follower {
    pub fn new(assumed: NetworkKind) -> Self {
        Self {
            directory: Directory::default(),
            kind: assumed,
            has_changed: true,
            last_logged: String::new(),
            asking: Asking::ByRelay,
        }
    }

    /// Its regular commands also notice a tor that has frozen. After a [`Limit`] it may be run again.
    pub async fn run(
        &mut self,
        client: &Client,
        tor_events: &mpsc::Sender<TorEvent>,
    ) -> Result<Infallible, SessionError> {
        client.subscribe().await?;
        self.learn_kind(client).await?;
        self.has_changed = true;
        self.asking = Asking::ByRelay;
        let mut is_bootstrapped = false;
        // Whether tor has announced a consensus since the last poll. A new connection may have missed that.
        let mut announced = true;
        let mut idle_polls = 0;
        loop {
            self.keep_awake(client).await?;
            self.load_consensus(client, announced).await?;
            let has_all_microdescs = self.load_microdescs(client).await?;
            is_bootstrapped = is_bootstrapped || self.is_bootstrapped(client).await?;
            if is_bootstrapped && self.directory.hsdirs().next().is_none() {
                self.explain_lack_of_hsdirs(client).await?;
            }
            idle_polls = if announced { 1 } else { idle_polls + 1 };
            if is_bootstrapped && self.has_changed {
                self.has_changed = false;
                self.send_view(tor_events).await;
            }
            // No event tells of microdescriptors, or of a consensus that tor loads from disk.
            let jitter = Jitter::draw(&mut rand::rng());
            let wait = if !is_bootstrapped {
                BOOTSTRAP_POLL.after(idle_polls, jitter)
            } else if has_all_microdescs {
                KEEPALIVE
            } else if self.asking == Asking::ByRelay {
                MICRODESC_POLL.after(idle_polls, jitter)
            } else {
                ALL_MICRODESCS_POLL.after(idle_polls, jitter)
            };
            announced = timeout(wait, client.consensus_arrived()).await.is_ok();
        }
    }

    async fn send_view(&mut self, tor_events: &mpsc::Sender<TorEvent>) {
        let Some(view) = self.directory.view(self.kind) else { return };
        debug!("consensus of {} UTC: {} HSDirs on the ring", view.valid_after, view.current_ring().len());
        _ = tor_events.send(TorEvent::Input(Input::Network(view))).await;
    }

    async fn learn_kind(&mut self, client: &Client) -> Result<(), SessionError> {
        match client.value("GETCONF TestingTorNetwork").await?.as_deref() {
            Some("1") => self.kind = NetworkKind::Testing,
            Some(_) if self.kind == NetworkKind::Testing => {
                warn!(
                    "tor does not have TestingTorNetwork set, so periods follow the consensus as on the public network"
                );
                self.kind = NetworkKind::Public;
            }
            _ => {}
        }
        Ok(())
    }

    /// tor has two ways of going dormant, and each has its own cure.
    async fn keep_awake(&self, client: &Client) -> Result<(), SessionError> {
        // After a day without users it stops altogether. Fetches and uploads do not count as use.
        client.value("SIGNAL ACTIVE").await?;
        // After an hour without requests it stops fetching microdescriptors. Any fetch ends that.
        if client.info("dormant").await?.as_deref() == Some("1")
            && let Some(hsdir) = self.directory.hsdirs().next()
        {
            client.fetch(OnionAddress::throwaway(&mut rand::rng()), hsdir.id);
        }
        Ok(())
    }

    async fn load_consensus(&mut self, client: &Client, announced: bool) -> Result<(), SessionError> {
        let in_use =
            client.info("consensus/valid-after").await?.and_then(|time| UnixTime::parse(time.as_bytes()));
        let held = self.directory.valid_after();
        let is_unchanged = match in_use {
            Some(in_use) => held == Some(in_use),
            None => held.is_some() && !announced,
        };
        if is_unchanged {
            return Ok(());
        }
        let command = "GETINFO dir/status-vote/current/consensus-microdesc";
        let reply = client.request(command, ConsensusParser::default()).await?;
        match reply.code {
            OK => {}
            UNAVAILABLE => return Ok(()),
            UNKNOWN => return Err(Limit::TooOld(command).into()),
            code => return Err(Limit::refuses(command, code).into()),
        }
        match reply.collected.finish() {
            Ok(consensus) => {
                self.has_changed |= Some(consensus.valid_after) != held;
                self.directory.set_consensus(consensus);
            }
            Err(error) => self.warn_once(format!("skipped the consensus that tor gave: {error}")),
        }
        Ok(())
    }

    /// Returns whether none is missing now.
    async fn load_microdescs(&mut self, client: &Client) -> Result<bool, SessionError> {
        let missing = self.directory.missing();
        self.ask_for_microdescs(client, &missing).await?;
        let still_missing = if missing.is_empty() { 0 } else { self.directory.missing().len() };
        self.has_changed |= still_missing < missing.len();
        Ok(still_missing == 0)
    }

    async fn ask_for_microdescs(&mut self, client: &Client, relays: &[RelayId]) -> Result<(), SessionError> {
        for batch in relays.chunks(BATCH) {
            if self.asking == Asking::ByRelay
                && let Some(found) = microdescs::of_relays(client, batch).await?
            {
                for RelayIdentity { relay, identity } in found {
                    self.directory.learn_of_relay(relay, identity);
                }
                continue;
            }
            self.asking = Asking::AllAtOnce;
            self.directory.learn_by_digest(microdescs::all(client).await?);
            break;
        }
        Ok(())
    }

    async fn is_bootstrapped(&mut self, client: &Client) -> Result<bool, SessionError> {
        let enough = client.info("status/enough-dir-info").await?;
        let has_consensus = self.directory.valid_after().is_some();
        if has_consensus && enough.as_deref() != Some("0") {
            self.last_logged.clear();
            return Ok(true);
        }
        if enough.as_deref() == Some("1") {
            self.explain_lack_of_hsdirs(client).await?;
            return Ok(false);
        }
        let phase = client.info("status/bootstrap-phase").await?.unwrap_or_default();
        let field =
            |name, end| phase.split_once(name).and_then(|(_, rest)| rest.split(end).next()).unwrap_or("?");
        let progress = format!(
            "waiting for tor to bootstrap: {}%, {}",
            field("PROGRESS=", ' '),
            field("SUMMARY=\"", '"')
        );
        if progress != self.last_logged {
            info!("{progress}");
            self.last_logged = progress;
        }
        Ok(false)
    }

    /// For a tor that has bootstrapped. It fails unless they may yet come.
    async fn explain_lack_of_hsdirs(&mut self, client: &Client) -> Result<(), SessionError> {
        let guess = match client.value("GETCONF UseMicrodescriptors").await?.as_deref() {
            Some("0") => return Err(Limit::NoMicrodescriptors.into()),
            Some(_) => "",
            None => ", and if they do not come, remove `UseMicrodescriptors 0` from its torrc",
        };
        self.warn_once(format!("tor knows no HSDirs yet; waiting for them{guess}"));
        Ok(())
    }

    fn warn_once(&mut self, text: String) {
        if text != self.last_logged {
            warn!("{text}");
            self.last_logged = text;
        }
    }
}

impl Collector for ConsensusParser {
    fn data(&mut self, lines: DataLines<'_>) {
        self.feed(lines.each());
    }
}

const BOOTSTRAP_POLL: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(1) };
const MICRODESC_POLL: Backoff =
    Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };
const ALL_MICRODESCS_POLL: Backoff = Backoff { first: Duration::from_secs(5), longest: KEEPALIVE };
const KEEPALIVE: Duration = Duration::from_secs(60);
