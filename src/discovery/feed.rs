//! The channel from discovery to the daemon.

use std::sync::Arc;

use tokio::sync::{Notify, mpsc};

use crate::config::WantedState;

/// All that is known now, not a difference.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    /// `None` until there has been a good config.
    pub settings: Option<WantedState>,
    /// Why some or all of what the operator wrote is not in force.
    pub problem: Option<String>,
    pub warnings: Vec<String>,
}

/// The daemon's end.
pub struct Feed {
    pub first: Update,
    pub updates: mpsc::Receiver<Update>,
    /// Asks for every file to be read again, and for an update whether or not anything has changed.
    pub reread: Arc<Notify>,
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
        (Self { first, updates, reread: reread.clone() }, Outlet { updates: sender, reread })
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
