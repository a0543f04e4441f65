//! tor's control port: logging in, following the directory, fetching and uploading, and doing it all again
//! after a lost connection. Also a tor of our own, as a child process.

mod child;
mod client;
mod events;
mod follow;
mod login;
mod session;
mod wire;

use std::time::Duration;

pub use child::{ChildError, OwnTor, Supervisor};
pub use client::Client;
pub use follow::Follower;
pub use login::{Access, Login, LoginError, Stream};
pub use session::{Session, SessionError};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use crate::balancer::Input;
use crate::directory::NetworkKind;
use crate::time::{Backoff, Jitter};

pub enum TorEvent {
    /// A new connection, which takes the place of any earlier one.
    Connected(Client),
    Input(Input),
}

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
    let (mut has_worked, mut failures, mut last_complaint) = (false, 0, String::new());
    loop {
        match access.log_in().await {
            Ok(login) => {
                info!("connected to tor {} at {}", login.version, login.endpoint);
                let (started, (session, client)) = (Instant::now(), Session::new(login, tor_events.clone()));
                _ = tor_events.send(TorEvent::Connected(client.clone())).await;
                let Err(error) = tokio::select! {
                    ended = session.run() => ended,
                    ended = follower.run(&client, &tor_events) => ended,
                };
                _ = tor_events.send(TorEvent::Input(Input::Disconnected)).await;
                warn!(
                    "lost the connection to tor ({error}); published descriptors stay valid meanwhile, reconnecting"
                );
                has_worked = true;
                last_complaint.clear();
                if started.elapsed() > RECONNECT.longest {
                    failures = 0;
                }
            }
            Err(error) if error.is_about_credentials() && !has_worked => return error,
            Err(error) if error.to_string() == last_complaint => debug!("still waiting for tor"),
            Err(error) => {
                last_complaint = error.to_string();
                warn!("waiting for tor: {error}");
            }
        }
        failures += 1;
        let wait = RECONNECT.after(failures, Jitter::draw(&mut rand::rng()));
        sleep(wait).await;
    }
}

const RECONNECT: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
