//! The one loop that feeds the balancer events and performs its actions.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tracing::info;

use crate::balancer::{Action, Balancer};
use crate::clock::Clock;
use crate::config::Settings;
use crate::control::{self, Access, LoginError, News};
use crate::directory::NetworkKind;
use crate::report::log;

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
}

/// Returns `Ok` when asked to stop.
pub async fn run(settings: Settings, access: Access, assumed: NetworkKind) -> Result<(), DaemonError> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let clock = Clock::start();
    let mut balancer = Balancer::new(&settings, clock.now(), rand::make_rng());
    let (sender, mut news) = mpsc::channel(64);
    let mut link = std::pin::pin!(control::maintain(access, assumed, sender));
    let mut tor: Option<control::Client> = None;
    loop {
        while let Some(action) = balancer.poll(clock.now()) {
            match (action, &tor) {
                (Action::Report(notice), _) => log::notice(&notice),
                (Action::Fetch { address, hsdir }, Some(tor)) => tor.fetch(address, hsdir),
                (Action::Upload(upload), Some(tor)) => tor.upload(&upload),
                (_, None) => {}
            }
        }
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            error = &mut link => return Err(error.into()),
            Some(news) = news.recv() => match news {
                News::Connected(client) => tor = Some(client),
                News::Input(input) => balancer.handle(input, clock.now()),
            },
            () = clock.sleep_until(balancer.deadline()) => {}
        }
    }
    info!("stopping; published descriptors stay valid for up to three hours");
    Ok(())
}
