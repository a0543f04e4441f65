//! The part of `check --live` that visits each backend under the frontend's address.

use tokio::sync::mpsc;

use crate::balancer::{Action, ObConfigSurvey};
use crate::clock::Clock;
use crate::control::{Client, TorEvent};
use crate::health::{Loopback, Prober};

/// Drives the survey to its end, and leaves tor as it was.
pub(super) async fn carry_out(
    survey: &mut ObConfigSurvey,
    clock: Clock,
    tor: &Client,
    tor_events: &mut mpsc::Receiver<TorEvent>,
) {
    let had_socks_port = has_socks_port(tor).await;
    let (sender, mut results) = mpsc::channel(64);
    let mut prober = Prober::new(sender, Loopback::Shared);
    prober.use_tor(tor.clone());
    loop {
        while let Some(action) = survey.poll(clock.now()) {
            match action {
                Action::Upload(upload) => tor.upload(&upload.sign()),
                Action::Fetch { address, hsdir } => tor.fetch(address, hsdir),
                Action::AddClientKey { address, key, site } => prober.add_client_key(address, key, site),
                Action::Visit(visit) => prober.visit(visit),
                Action::RemoveClientKey { address, key } => tor.remove_throwaway_key(&address, &key).await,
                Action::Probe(_) | Action::Report(_) => {}
            }
        }
        let Some(deadline) = survey.deadline() else { break };
        tokio::select! {
            // A fetch that spoils a visit must be heard of before the visit's result.
            biased;
            Some(event) = tor_events.recv() => {
                if let TorEvent::Input(input) = event {
                    survey.handle(input, clock.now());
                }
            }
            Some(result) = results.recv() => survey.handle(result, clock.now()),
            () = clock.sleep_until(Some(deadline)) => {}
        }
    }
    if had_socks_port == Some(false) && has_socks_port(tor).await == Some(true) {
        _ = tor.close_socks_port().await;
    }
}

/// `None` if tor does not say.
async fn has_socks_port(tor: &Client) -> Option<bool> {
    let listeners = tor.info("net/listeners/socks").await.ok()??;
    Some(!listeners.is_empty())
}
