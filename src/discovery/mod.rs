//! Where settings and backend lists come from. Each source delivers the same kind of [`Update`], through a
//! [`Feed`], and the daemon knows nothing more of it.

pub mod files;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
mod watch;

use std::sync::Arc;

use tokio::sync::{Notify, mpsc};

use crate::config::WantedState;

/// All that a source knows now, not a difference.
#[derive(Debug, Default)]
pub struct Update {
    /// With every backend filled in. `None` keeps the settings in force.
    pub settings: Option<WantedState>,
    /// Why some or all of what the operator wrote is not in force.
    pub problem: Option<String>,
    pub warnings: Vec<String>,
}

/// The daemon's end of a source.
pub struct Feed {
    pub first: Update,
    pub updates: mpsc::Receiver<Update>,
    /// Asks for an update now, whether or not anything has changed.
    pub reread: Arc<Notify>,
}

/// A source's end of its feed.
pub struct Outlet {
    updates: mpsc::Sender<Update>,
    reread: Arc<Notify>,
}

impl Feed {
    pub fn new(first: Update) -> (Self, Outlet) {
        let ((sender, updates), reread) = (mpsc::channel(1), Arc::new(Notify::new()));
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
