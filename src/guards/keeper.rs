//! Copies guards from a store before tor starts, and to the store from then on.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::sample::Guards;
use super::state_file;

/// How long a start waits for its place. That outlasts a backend that leaves, and a restart of the API server.
pub const PATIENCE: Duration = Duration::from_mins(3);
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// So a store that was emptied is filled again by the tors that run.
const PUT_EVERY: Duration = Duration::from_mins(5);
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(3);

/// One tor's place in a store.
pub trait Store {
    fn put(&mut self, guards: &Guards) -> impl Future<Output = Result<(), String>>;
}

pub struct Keeper {
    tor_data: PathBuf,
    /// What the store was last given, and when.
    stored: Option<(Guards, Instant)>,
}

impl Keeper {
    pub fn new(tor_data: &Path) -> Self {
        Self { tor_data: tor_data.to_owned(), stored: None }
    }

    /// Gives a pod's tor the guards of its place, which `take` returns unless it is worth waiting for one. A pod
    /// holds its place across restarts of its containers, so a tor that has guards needs no store to start.
    pub async fn restore(
        &self,
        mut take: impl AsyncFnMut() -> Result<Option<Guards>, String>,
    ) -> Result<(), String> {
        if !state_file::read(&self.tor_data).is_empty() {
            return Ok(());
        }
        info!("asking for the guards that an earlier pod has left, before tor starts");
        let began = Instant::now();
        let mut last_reason = String::new();
        loop {
            let reason = match take().await {
                Ok(Some(guards)) if guards.is_empty() => {
                    info!("no earlier pod has left any, so tor draws guards that later pods will keep");
                    return Ok(());
                }
                Ok(Some(guards)) => {
                    info!("tor starts with the guards of an earlier pod");
                    return state_file::write(&self.tor_data, &guards);
                }
                Ok(None) => "a pod that is leaving still uses them".to_owned(),
                Err(why) => why,
            };
            if began.elapsed() >= PATIENCE {
                warn!("tor draws new guards, since the kept ones could not be had in {PATIENCE:?}: {reason}");
                return Ok(());
            }
            if reason != last_reason {
                info!("waiting for guards: {reason}");
                last_reason = reason;
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Safe to cancel.
    pub async fn follow(&mut self, store: &mut impl Store) -> Infallible {
        let mut last_fault = None;
        loop {
            let fault = self.put(store, PUT_EVERY).await.err();
            if let Some(why) = fault.as_ref().filter(|_| fault != last_fault) {
                warn!("tor's guards cannot be kept for its successor: {why}");
            }
            last_fault = fault;
            sleep(LOOK_EVERY).await;
        }
    }

    /// For when tor has ended, since it saves its state then.
    pub async fn finish(&mut self, store: &mut impl Store) {
        let outcome = timeout(PATIENCE_AT_EXIT, self.put(store, Duration::MAX)).await;
        if let Err(why) = outcome.unwrap_or_else(|_| Err("the store has not answered in time".to_owned())) {
            warn!("the latest change of tor's guards is not kept: {why}");
        }
    }

    async fn put(&mut self, store: &mut impl Store, repeat_after: Duration) -> Result<(), String> {
        let guards = state_file::read(&self.tor_data);
        let is_stored =
            self.stored.as_ref().is_some_and(|(stored, at)| *stored == guards && at.elapsed() < repeat_after);
        if !guards.is_empty() && !is_stored {
            store.put(&guards).await?;
            if self.stored.replace((guards, Instant::now())).is_none() {
                info!("tor's guards are kept for its successor");
            }
        }
        Ok(())
    }
}
