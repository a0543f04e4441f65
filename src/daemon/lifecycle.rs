//! The daemon's start and end: its tor, its control connection and the signals that stop it.

use std::error::Error;

use tokio::sync::{mpsc, watch};
use tracing::info;

use super::endpoints::Places;
use super::main_loop::{self, Sources};
use super::systemd::Systemd;
use crate::control::{self, Access, OwnTor};
use crate::directory::NetworkKind;
use crate::discovery::Feed;
use crate::health::Loopback;
use crate::report::{ControllerState, Observer};
use crate::signals::Signals;

pub struct Options {
    pub tor: Tor,
    pub assumed_network: NetworkKind,
    pub places: Places,
    pub loopback: Loopback,
    pub observer: Option<Observer>,
    pub controller: Option<watch::Receiver<ControllerState>>,
}

pub enum Tor {
    Running(Access),
    Own(OwnTor),
}

/// Returns `Ok` when asked to stop.
pub async fn run(options: Options, feed: Feed, mut signals: Signals) -> Result<(), Box<dyn Error>> {
    let systemd = Systemd::start();
    let mut own_tor = None;
    let access = match options.tor {
        Tor::Running(access) => access,
        Tor::Own(tor) => {
            own_tor = Some(tor.start().await?);
            tor.access()
        }
    };
    let supervise_own_tor = async {
        match &mut own_tor {
            Some(supervisor) => supervisor.run().await,
            None => std::future::pending().await,
        }
    };
    let (tor_event_sender, tor_events) = mpsc::channel(64);
    let mut connection = tokio::spawn(control::maintain(access, options.assumed_network, tor_event_sender));
    let sources = Sources { feed, tor_events, hangup: signals.hangup, controller: options.controller };
    let result = tokio::select! {
        () = signals.stop.recv() => Ok(()),
        gave_up = &mut connection => Err(gave_up?.into()),
        never = supervise_own_tor => match never {},
        Err(error) = main_loop::run(options.places, options.observer, options.loopback, &systemd, sources) => Err(error.into()),
    };
    connection.abort();
    systemd.stop().await;
    if let Some(supervisor) = own_tor {
        supervisor.stop().await;
    }
    result.inspect(|()| info!("stopped; HSDirs keep the published descriptors for up to three hours"))
}
