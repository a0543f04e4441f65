//! The signals that the commands which keep running act on.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Take these before any slow work, since until then each of the signals kills the process.
pub struct Signals {
    pub stop: StopSignals,
    pub hangup: Signal,
}

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn take() -> io::Result<Self> {
        let stop = StopSignals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        };
        Ok(Self { stop, hangup: signal(SignalKind::hangup())? })
    }
}

impl StopSignals {
    /// Safe to cancel.
    pub async fn recv(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
