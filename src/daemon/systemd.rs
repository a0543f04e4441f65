//! What a `Type=notify` unit wants to hear. Outside systemd none of it does anything.

use sd_notify::NotifyState;
use tokio::time::{Interval, MissedTickBehavior, interval};

pub(super) struct Systemd {
    watchdog: Option<Interval>,
}

impl Systemd {
    pub fn new() -> Self {
        let mut watchdog = sd_notify::watchdog_enabled()
            .map(|limit| limit / 3)
            .filter(|every| !every.is_zero())
            .map(interval);
        watchdog.iter_mut().for_each(|ticks| ticks.set_missed_tick_behavior(MissedTickBehavior::Delay));
        Self { watchdog }
    }

    /// The settings are in force. It does not wait for tor, which may come up much later.
    pub fn ready(&self, status: &str) {
        _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(status)]);
    }

    pub fn reloading(&self) {
        let states: Vec<_> =
            [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect();
        _ = sd_notify::notify(&states);
    }

    pub fn stopping(&self) {
        _ = sd_notify::notify(&[NotifyState::Stopping]);
    }

    /// Await this in the main loop itself, so that a stuck loop gets the process restarted.
    pub async fn feed_watchdog(&mut self) {
        match &mut self.watchdog {
            Some(ticks) => _ = ticks.tick().await,
            None => std::future::pending().await,
        }
        _ = sd_notify::notify(&[NotifyState::Watchdog]);
    }
}
