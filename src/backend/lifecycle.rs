//! A backend from its start to its end.

use std::collections::BTreeSet;
use std::error::Error;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::companion::{Companion, JoinOptions};
use super::identity;
use super::kept_guards::{GuardStore, KeptGuards};
use super::port::{Forward, VirtualPort};
use super::targets::Targets;
use super::torrc::{ob_config, torrc};
use crate::control::{Supervisor, TorFolder};
use crate::crypto::{IdentityKey, OnionAddress};
use crate::save::{Existing, save};
use crate::signals::Signals;

const TORRC: &str = "torrc-backend";
const PAUSE_AFTER_A_FAILED_WRITE: Duration = Duration::from_secs(5);

pub struct Options {
    pub frontends: Vec<OnionAddress>,
    pub ports: Vec<VirtualPort>,
    /// It is both tor's DataDirectory and the HiddenServiceDir.
    pub tor_data: PathBuf,
    /// Lines for the end of the torrc.
    pub further_settings: String,
    pub join: Option<JoinOptions>,
    /// For a backend whose folder does not outlast it.
    pub guard_store: Option<GuardStore>,
    /// For `/healthz` and `/readyz`.
    pub listen: Option<SocketAddr>,
}

/// A backend that has its folder and its key.
pub struct Backend {
    pub address: OnionAddress,
    key: IdentityKey,
    options: Options,
    folder: TorFolder,
}

impl Backend {
    pub fn prepare(options: Options) -> Result<Self, Box<dyn Error>> {
        let mut numbers = BTreeSet::new();
        if let Some(port) = options.ports.iter().find(|port| !numbers.insert(port.number)) {
            return Err(format!("--port gives port {} twice; give each port one target", port.number).into());
        }
        let folder = TorFolder::claim(&options.tor_data)?;
        let key = identity::keep_or_make(folder.path(), &options.frontends)?;
        write(&folder.path().join("ob_config"), &ob_config(&options.frontends))?;
        Ok(Self { address: key.address(), key, options, folder })
    }

    /// Returns `Ok` when asked to stop.
    pub async fn run(self, mut signals: Signals) -> Result<(), Box<dyn Error>> {
        let Self { key, options, folder, .. } = self;
        let mut companion = Companion::new();
        if let Some(join) = options.join {
            companion.open_join_port(join, key, options.frontends).await?;
        } else {
            drop(key);
        }
        if let Some(listen) = options.listen {
            companion.open_probe_port(listen).await?;
        }
        let file =
            TorrcFile { service_dir: folder.path().to_owned(), further_settings: options.further_settings };
        let targets = Targets::follow(&options.ports);
        // A tor with no target would publish a descriptor, and be sent visitors.
        let start = async {
            let guards =
                KeptGuards::restore(options.guard_store, folder.path(), companion.borrower()).await?;
            let forwards = targets.other_than(&[]).await;
            file.write(&forwards)?;
            let tor = folder.start_tor(Some(&file.path())).await?;
            log_changes(&[], &forwards);
            Ok::<_, Box<dyn Error>>((tor, forwards, guards))
        };
        let (mut tor, forwards, mut guards) = tokio::select! {
            started = start => started?,
            () = asked_to_stop(&mut signals) => return Ok(()),
        };
        let forwards = watch::Sender::new(forwards);
        let leaving = companion.follow_tor(tor.access(), forwards.subscribe());
        let serve_and_leave = async {
            asked_to_stop(&mut signals).await;
            tokio::select! {
                () = companion.leave(leaving) => {}
                () = asked_to_stop(&mut signals) => info!("a second signal: stopping at once"),
            }
        };
        tokio::select! {
            never = keep_forwarding(&mut tor, &companion, &file, &targets, &forwards) => match never {},
            never = guards.follow() => match never {},
            () = serve_and_leave => {}
        }
        tor.stop().await;
        guards.finish().await;
        info!("stopped");
        Ok(())
    }
}

/// A reload keeps tor's introduction points and its open streams.
async fn keep_forwarding(
    tor: &mut Supervisor,
    companion: &Companion,
    file: &TorrcFile,
    targets: &Targets,
    current: &watch::Sender<Vec<Forward>>,
) -> std::convert::Infallible {
    loop {
        let in_force = current.borrow().clone();
        let rewrite = async {
            loop {
                let forwards = targets.other_than(&in_force).await;
                match file.write(&forwards) {
                    Ok(()) => return forwards,
                    Err(why) => warn!("a target has moved, and tor cannot be told: {why}"),
                }
                sleep(PAUSE_AFTER_A_FAILED_WRITE).await;
            }
        };
        let forwards = tokio::select! {
            forwards = rewrite => forwards,
            never = tor.run() => match never {},
            () = companion.tor_hangs() => {
                warn!("our tor has not answered for a minute; killing it");
                tor.kill();
                continue;
            }
        };
        tor.reload();
        log_changes(&in_force, &forwards);
        current.send_replace(forwards);
    }
}

fn log_changes(earlier: &[Forward], forwards: &[Forward]) {
    for Forward { virtual_port, destination } in forwards.iter().filter(|forward| !earlier.contains(forward))
    {
        info!("forwarding port {virtual_port} to {destination}");
    }
}

struct TorrcFile {
    service_dir: PathBuf,
    further_settings: String,
}

impl TorrcFile {
    fn path(&self) -> PathBuf {
        self.service_dir.join(TORRC)
    }

    fn write(&self, forwards: &[Forward]) -> Result<(), String> {
        write(&self.path(), &torrc(&self.service_dir, forwards, &self.further_settings))
    }
}

fn write(path: &Path, text: &str) -> Result<(), String> {
    save(path, text.as_bytes(), 0o600, Existing::Replace)
}

/// Safe to cancel.
async fn asked_to_stop(signals: &mut Signals) {
    loop {
        tokio::select! {
            () = signals.stop.recv() => return,
            _ = signals.hangup.recv() => info!("SIGHUP changes nothing; restart the backend to apply its --torrc"),
        }
    }
}
