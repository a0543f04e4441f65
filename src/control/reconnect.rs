//! Logs in to tor, and again whenever the connection is lost.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::client::Client;
use super::command::SessionError;
use super::follow::Follower;
use super::login::{Access, LoginError};
use super::session::{Session, TorEvent};
use crate::balancer::Input;
use crate::directory::NetworkKind;
use crate::time::{Backoff, Jitter};

/// Keeps a connection to tor up for ever.
///
/// It gives up only if credentials fail before they have ever worked: that is a mistake in the set-up, while a
/// later failure may pass with tor's restart. `assumed` counts only if tor will not say what network it is on.
pub async fn maintain(
    access: Access,
    assumed: NetworkKind,
    tor_events: mpsc::Sender<TorEvent>,
) -> LoginError {
    let mut follower = Follower::new(assumed);
    let mut has_worked = false;
    let mut failures = 0;
    let mut last_warning = String::new();
    let began = Instant::now();
    loop {
        match access.log_in().await {
            Ok(login) => {
                info!("connected to tor {} at {}", login.version, login.endpoint);
                let started = Instant::now();
                let (session, client) = Session::new(login, tor_events.clone());
                _ = tor_events.send(TorEvent::Connected(client.clone())).await;
                let Err(error) = tokio::select! {
                    ended = session.run() => ended,
                    ended = follow_past_limits(&mut follower, &client, &tor_events) => ended,
                };
                _ = tor_events.send(TorEvent::Input(Input::Disconnected)).await;
                warn!(
                    "lost the connection to tor ({error}); published descriptors stay valid meanwhile, reconnecting"
                );
                has_worked = true;
                last_warning.clear();
                if started.elapsed() > RECONNECT.longest {
                    failures = 0;
                }
            }
            Err(error) if error.is_about_credentials() && !has_worked => return error,
            Err(error @ LoginError::Unreachable(_)) if !has_worked && began.elapsed() < TIME_TO_START => {
                if failures == 0 {
                    info!("waiting for tor: {error}");
                }
            }
            Err(error) if error.to_string() == last_warning => debug!("still waiting for tor"),
            Err(error) => {
                last_warning = error.to_string();
                warn!("waiting for tor: {error}");
            }
        }
        failures += 1;
        let wait = RECONNECT.after(failures, Jitter::draw(&mut rand::rng()));
        sleep(wait).await;
    }
}

/// Tells of each limit once, and tries until the operator has lifted it.
async fn follow_past_limits(
    follower: &mut Follower,
    client: &Client,
    tor_events: &mpsc::Sender<TorEvent>,
) -> Result<Infallible, SessionError> {
    let mut last_limit = None;
    let mut failures = 0_u32;
    loop {
        let Err(error) = follower.run(client, tor_events).await;
        let SessionError::Limited(limit) = error else { return Err(error) };
        if last_limit.as_ref() != Some(&limit) {
            warn!("waiting for tor: {limit}");
        }
        last_limit = Some(limit);
        failures = failures.saturating_add(1);
        let wait = RECONNECT.after(failures, Jitter::draw(&mut rand::rng()));
        sleep(wait).await;
    }
}

/// A tor that is started along with us, as in a pod, may open its control port this much later.
const TIME_TO_START: Duration = Duration::from_secs(30);
const RECONNECT: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
