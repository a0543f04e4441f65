//! Keeps our copy of the directory in step with tor's, and tor awake.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt::Write;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::{debug, info, warn};

use super::client::{Collector, OK, UNKNOWN};
use super::{Client, SessionError, TorEvent};
use crate::balancer::Input;
use crate::crypto::{OnionAddress, RelayId};
use crate::directory::{ConsensusParser, Directory, Microdesc, MicrodescParser, NetworkKind};
use crate::time::{Backoff, Jitter, UnixTime};

/// Outlives connections, so that a new one asks only for what has changed.
pub struct Follower {
    directory: Directory,
    kind: NetworkKind,
    /// The directory has changed since the balancer last heard of it.
    untold: bool,
    /// What was last said about a wait, so that it is said once.
    last_remark: String,
}

impl Follower {
    pub fn new(assumed: NetworkKind) -> Self {
        Self { directory: Directory::default(), kind: assumed, untold: true, last_remark: String::new() }
    }

    /// Its regular commands also notice a tor that has frozen.
    pub async fn run(
        &mut self,
        client: &Client,
        tor_events: &mpsc::Sender<TorEvent>,
    ) -> Result<Infallible, SessionError> {
        client.subscribe().await?;
        self.learn_kind(client).await?;
        self.untold = true;
        let (mut started, mut announced, mut idle_polls) = (false, true, 0);
        loop {
            self.keep_awake(client).await?;
            self.load_consensus(client, announced).await?;
            let complete = self.load_microdescs(client).await?;
            started = started || self.is_bootstrapped(client).await?;
            idle_polls = if announced { 1 } else { idle_polls + 1 };
            if started
                && std::mem::take(&mut self.untold)
                && let Some(view) = self.directory.view(self.kind)
            {
                debug!(
                    "consensus of {} UTC: {} HSDirs on the ring",
                    view.valid_after,
                    view.current_ring().len()
                );
                if view.current_ring().is_empty() {
                    self.remark("tor knows no HSDirs yet; waiting for them".to_owned());
                }
                _ = tor_events.send(TorEvent::Input(Input::Network(view))).await;
            }
            // No event tells of microdescriptors, or of a consensus that tor loads from disk.
            let jitter = Jitter::draw(&mut rand::rng());
            let wait = match (started, complete) {
                (false, _) => BOOTSTRAP_POLL.after(idle_polls, jitter),
                (true, false) => GAP_POLL.after(idle_polls, jitter),
                (true, true) => KEEPALIVE,
            };
            announced = timeout(wait, client.consensus_arrived()).await.is_ok();
        }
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

    /// tor has two ways of dozing off, and each has its own cure.
    async fn keep_awake(&self, client: &Client) -> Result<(), SessionError> {
        // After a day without users it stops altogether. Fetches and uploads do not count as use.
        client.value("SIGNAL ACTIVE").await?;
        // After an hour without requests it stops fetching microdescriptors. Any fetch ends that.
        if client.info("dormant").await?.as_deref() == Some("1")
            && let Some((hsdir, _)) = self.directory.members().next()
        {
            client.fetch(OnionAddress::throwaway(&mut rand::rng()), hsdir);
        }
        Ok(())
    }

    async fn load_consensus(&mut self, client: &Client, announced: bool) -> Result<(), SessionError> {
        let in_use =
            client.info("consensus/valid-after").await?.and_then(|time| UnixTime::parse(time.as_bytes()));
        let held = self.directory.valid_after();
        if held.is_some() && in_use.map_or(!announced, |in_use| Some(in_use) == held) {
            return Ok(());
        }
        let command = "GETINFO dir/status-vote/current/consensus-microdesc";
        let (OK, parser) = client.request(command, ConsensusParser::default()).await? else { return Ok(()) };
        match parser.finish() {
            Ok(consensus) => {
                self.untold |= Some(consensus.valid_after) != held;
                self.directory.set_consensus(consensus);
            }
            Err(error) => self.remark(format!("skipped the consensus that tor gave: {error}")),
        }
        Ok(())
    }

    /// Returns whether none is missing now.
    async fn load_microdescs(&mut self, client: &Client) -> Result<bool, SessionError> {
        let missing = self.directory.missing();
        for batch in missing.chunks(BATCH) {
            let (code, mut reply) = client.request(&microdesc_command(batch), Microdescs::default()).await?;
            // If it lacks any, tor names those and withholds all the others.
            let others: Vec<_> = batch.iter().copied().filter(|id| !reply.unknown.contains(id)).collect();
            if code == UNKNOWN && !others.is_empty() {
                (_, reply) = client.request(&microdesc_command(&others), Microdescs::default()).await?;
            }
            reply.found.into_iter().for_each(|microdesc| self.directory.learn(microdesc));
        }
        let still_missing = if missing.is_empty() { 0 } else { self.directory.missing().len() };
        self.untold |= still_missing < missing.len();
        Ok(still_missing == 0)
    }

    async fn is_bootstrapped(&mut self, client: &Client) -> Result<bool, SessionError> {
        let enough = client.info("status/enough-dir-info").await?;
        let has_consensus = self.directory.valid_after().is_some();
        if has_consensus && enough.as_deref() != Some("0") {
            self.last_remark.clear();
            return Ok(true);
        }
        if enough.as_deref() == Some("1") {
            self.remark(
                "tor gives no microdescriptor consensus; remove `UseMicrodescriptors 0` from its torrc"
                    .to_owned(),
            );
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
        if progress != self.last_remark {
            info!("{progress}");
            self.last_remark = progress;
        }
        Ok(false)
    }

    fn remark(&mut self, text: String) {
        if text != self.last_remark {
            warn!("{text}");
            self.last_remark = text;
        }
    }
}

fn microdesc_command(relays: &[RelayId]) -> String {
    let mut command = "GETINFO".to_owned();
    relays.iter().for_each(|id| _ = write!(command, " md/id/{id}"));
    command
}

impl Collector for ConsensusParser {
    fn data(&mut self, lines: &[u8]) {
        self.feed(lines);
    }
}

#[derive(Default)]
struct Microdescs {
    current: Option<MicrodescParser>,
    found: Vec<Microdesc>,
    unknown: BTreeSet<RelayId>,
}

impl Collector for Microdescs {
    fn line(&mut self, text: &str) {
        self.found.extend(self.current.take().map(MicrodescParser::finish));
        if self.found.len().max(self.unknown.len()) >= BATCH {
            return;
        }
        if text.starts_with("md/id/") {
            self.current = Some(MicrodescParser::default());
        } else if let Some((_, rest)) = text.split_once("md/id/") {
            self.unknown.extend(rest.as_bytes().get(..40).and_then(RelayId::from_hex));
        }
    }

    fn data(&mut self, lines: &[u8]) {
        self.current.iter_mut().for_each(|parser| parser.feed(lines));
    }
}

/// Keeps each reply well under a megabyte of tor's memory.
const BATCH: usize = 512;
const BOOTSTRAP_POLL: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(1) };
const GAP_POLL: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };
const KEEPALIVE: Duration = Duration::from_secs(60);
