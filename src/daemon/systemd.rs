//! What a `Type=notify` unit wants to hear. Outside systemd none of it does anything.
//!
//! Sending blocks while systemd's socket is full, so it is done on another thread.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};

/// More than this are dropped.
const MAX_WAITING_MESSAGES: usize = 1024;
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Systemd {
    is_listening: bool,
    messages: mpsc::Sender<Message>,
    sending: JoinHandle<()>,
}

enum Message {
    Ready,
    Status(String),
    Reloading,
    Alive,
    Stopping,
}

impl Systemd {
    pub fn start() -> Self {
        let is_listening = std::env::var_os("NOTIFY_SOCKET").is_some();
        let (messages, mut receiver) = mpsc::channel(MAX_WAITING_MESSAGES);
        let sending = tokio::spawn(async move {
            if !is_listening {
                return;
            }
            while let Some(message) = receiver.recv().await {
                _ = spawn_blocking(move || send(&message)).await;
            }
        });
        Self { is_listening, messages, sending }
    }

    pub fn is_listening(&self) -> bool {
        self.is_listening
    }

    /// The settings are in force. It does not wait for tor, which may come up much later.
    pub fn ready(&self) {
        _ = self.messages.try_send(Message::Ready);
    }

    /// The line that `systemctl status` shows.
    pub fn status(&self, line: String) {
        _ = self.messages.try_send(Message::Status(line));
    }

    pub fn reloading(&self) {
        _ = self.messages.try_send(Message::Reloading);
    }

    pub fn alive(&self) {
        _ = self.messages.try_send(Message::Alive);
    }

    /// Says that the daemon is stopping, and waits a little for that to go out.
    pub async fn stop(self) {
        _ = self.messages.try_send(Message::Stopping);
        drop(self.messages);
        _ = timeout(STOP_TIMEOUT, self.sending).await;
    }
}

fn send(message: &Message) -> std::io::Result<()> {
    match message {
        Message::Ready => sd_notify::notify(&[NotifyState::Ready]),
        Message::Status(line) => sd_notify::notify(&[NotifyState::Status(line)]),
        Message::Reloading => {
            sd_notify::notify(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?])
        }
        Message::Alive => sd_notify::notify(&[NotifyState::Watchdog]),
        // systemd goes on showing the last status of a unit that has stopped.
        Message::Stopping => sd_notify::notify(&[NotifyState::Stopping, NotifyState::Status("")]),
    }
}

/// The times at which systemd wants a sign of life, if the unit has `WatchdogSec`.
pub(super) struct Watchdog(Option<Interval>);

impl Watchdog {
    pub fn new() -> Self {
        let every = sd_notify::watchdog_enabled().map(|limit| limit / 3).filter(|every| !every.is_zero());
        Self(every.map(|every| {
            let mut ticks = interval(every);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        }))
    }

    pub async fn is_due(&mut self) {
        match &mut self.0 {
            Some(ticks) => _ = ticks.tick().await,
            None => std::future::pending().await,
        }
    }
}
