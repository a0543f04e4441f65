//! The channel from discovery to the daemon.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc, watch};

use crate::config::{Standing, WantedState};
use crate::crypto::OnionAddress;

/// All that is known now, not a difference.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    /// `None` until there has been a good config.
    pub settings: Option<WantedState>,
    /// Why some or all of what the operator wrote is not in force.
    pub problem: Option<String>,
    /// Why some backends cannot be joined.
    pub join_problem: Option<String>,
    pub warnings: Vec<String>,
}

/// The daemon's end.
pub struct Feed {
    pub first: Update,
    pub updates: mpsc::Receiver<Update>,
    /// Asks for every file to be read again, and for an update whether or not anything has changed.
    pub reread: Arc<Notify>,
    pub standings: watch::Sender<Standings>,
}

/// What the backends that have joined are to be told.
#[derive(Default)]
pub struct Standings {
    /// By frontend and backend. A pending one has no entry.
    pub of_backends: BTreeMap<(OnionAddress, OnionAddress), Standing>,
    /// Whether each frontend is private, once that is known.
    pub privacy: BTreeMap<OnionAddress, bool>,
}

impl Standings {
    pub fn get(&self, frontend_and_backend: &(OnionAddress, OnionAddress)) -> Option<&Standing> {
        self.of_backends.get(frontend_and_backend)
    }
}

/// What a provider with connections of its own needs of the daemon.
#[derive(Clone)]
pub struct Links {
    /// Notified when the provider has news.
    pub wake: Arc<Notify>,
    pub standings: watch::Receiver<Standings>,
}

/// Discovery's end.
pub struct Outlet {
    updates: mpsc::Sender<Update>,
    reread: Arc<Notify>,
}

impl Feed {
    pub fn new(first: Update) -> (Self, Outlet) {
        let (sender, updates) = mpsc::channel(1);
        let reread = Arc::new(Notify::new());
        let feed = Self { first, updates, reread: reread.clone(), standings: watch::Sender::default() };
        (feed, Outlet { updates: sender, reread })
    }

    /// `wake` is the one that `follow` is given.
    pub fn links(&self, wake: Arc<Notify>) -> Links {
        Links { wake, standings: self.standings.subscribe() }
    }
}

impl Outlet {
    pub async fn send(&self, update: Update) {
        _ = self.updates.send(update).await;
    }

    pub async fn asked_to_reread(&self) {
        self.reread.notified().await;
    }
}
