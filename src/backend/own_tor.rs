//! Keeps the facts about the backend's tor up to date, across that tor's restarts.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio::time::sleep;

use super::facts::{Facts, TorFacts};
use crate::clock::Clock;
use crate::control::{Access, CircuitId, watch_service};

/// It must be short, since tor tells only of what happens after the login.
const RECONNECT: Duration = Duration::from_millis(50);
const TICK: Duration = Duration::from_secs(1);
/// Ticks, unlike a clock, stand still while the whole machine or container is paused.
const SILENT_TICKS_OF_A_HUNG_TOR: u32 = 60;

/// Notifies `hung` if tor has stopped answering for good.
pub(super) async fn follow(
    access: Access,
    facts: watch::Sender<Facts>,
    mut to_close: mpsc::UnboundedReceiver<CircuitId>,
    hung: Arc<Notify>,
    clock: Clock,
) {
    loop {
        if let Ok(login) = access.log_in().await {
            let note = |report| facts.send_modify(|facts| facts.tor.note(report, clock.now().moment));
            tokio::select! {
                _ = watch_service(login.stream, &mut to_close, note) => {}
                never = pass_time(&facts, &hung, clock) => match never {},
            }
            facts.send_modify(|facts| facts.tor = TorFacts::default());
        }
        sleep(RECONNECT).await;
    }
}

async fn pass_time(facts: &watch::Sender<Facts>, hung: &Notify, clock: Clock) -> Infallible {
    let mut silent_ticks = 0;
    loop {
        sleep(TICK).await;
        facts.send_modify(|facts| facts.tor.pass_time(clock.now().moment));
        silent_ticks = if facts.borrow().tor.is_silent() { silent_ticks + 1 } else { 0 };
        if silent_ticks == SILENT_TICKS_OF_A_HUNG_TOR {
            hung.notify_one();
        }
    }
}
