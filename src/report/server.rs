//! Serves connections so that no peer can hold up another, or tie up more than a bounded amount of memory.
//!
//! When there is no room, the oldest connection goes. Making the newest wait would let a few stalled peers fail a
//! liveness probe.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

/// Accepts connections until it is dropped.
pub struct Server(JoinHandle<()>);

impl Server {
    /// `name` is for the log.
    pub(super) fn spawn<S, A, C>(
        name: &'static str,
        accept: impl Fn() -> A + Send + 'static,
        serve: impl Fn(S, Seat) -> C + Send + 'static,
    ) -> Self
    where
        S: Send,
        A: Future<Output = io::Result<S>> + Send,
        C: Future<Output = ()> + Send + 'static,
    {
        let room = Arc::new(Mutex::new(Room { name, guests: BTreeMap::new(), arrivals: 0, warned: None }));
        Self(tokio::spawn(async move {
            loop {
                match accept().await {
                    Ok(stream) => _ = tokio::spawn(serve(stream, Seat::take(room.clone()))),
                    // Out of file descriptors, most likely.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        }))
    }

    /// Returns once the listener is closed.
    pub async fn stop(mut self) {
        self.0.abort();
        _ = (&mut self.0).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// One connection's share of a server.
pub(super) struct Seat {
    room: Arc<Mutex<Room>>,
    number: u64,
    dismissed: Arc<Notify>,
}

/// Why a connection was cut short.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Dismissal {
    #[error("too many connections are open, and this was the oldest")]
    Crowded,
    #[error("a request and its answer may take {TIME_LIMIT:?}")]
    Slow,
}

impl Seat {
    fn take(room: Arc<Mutex<Room>>) -> Self {
        let dismissed = Arc::new(Notify::new());
        let number = lock(&room).admit(dismissed.clone());
        Self { room, number, dismissed }
    }

    pub async fn run(&self, work: impl Future) -> Result<(), Dismissal> {
        tokio::select! {
            done = timeout(TIME_LIMIT, work) => done.map(drop).map_err(|_| Dismissal::Slow),
            () = self.dismissed.notified() => Err(Dismissal::Crowded),
        }
    }

    /// Counts an answer that stays in memory until the peer has read it.
    pub fn hold(&self, bytes: usize) {
        let mut room = lock(&self.room);
        room.guests.entry(self.number).and_modify(|guest| guest.bytes = bytes);
        while room.guests.values().map(|guest| guest.bytes).sum::<usize>() > MAX_BYTES
            && room.dismiss_oldest(|number, guest| number != self.number && guest.bytes > 0)
        {}
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.room).guests.remove(&self.number);
    }
}

struct Room {
    name: &'static str,
    /// By their number of arrival.
    guests: BTreeMap<u64, Guest>,
    arrivals: u64,
    warned: Option<Instant>,
}

struct Guest {
    bytes: usize,
    dismissed: Arc<Notify>,
}

impl Room {
    fn admit(&mut self, dismissed: Arc<Notify>) -> u64 {
        if self.guests.len() == MAX_CONNECTIONS {
            self.dismiss_oldest(|_, _| true);
        }
        self.arrivals += 1;
        self.guests.insert(self.arrivals, Guest { bytes: 0, dismissed });
        self.arrivals
    }

    /// Returns false if there is none that is `eligible`.
    fn dismiss_oldest(&mut self, eligible: impl Fn(u64, &Guest) -> bool) -> bool {
        let oldest = self.guests.extract_if(.., |number, guest| eligible(*number, guest)).next();
        let Some((_, guest)) = oldest else { return false };
        guest.dismissed.notify_one();
        if self.warned.is_none_or(|at| at.elapsed() > Duration::from_mins(10)) {
            self.warned = Some(Instant::now());
            warn!(
                "{} has over {MAX_CONNECTIONS} connections or {} MiB of unread answers, so the oldest are closed; look \
                 for a client that stalls",
                self.name,
                MAX_BYTES >> 20
            );
        }
        true
    }
}

fn lock(room: &Mutex<Room>) -> MutexGuard<'_, Room> {
    room.lock().unwrap_or_else(PoisonError::into_inner)
}

const MAX_CONNECTIONS: usize = 256;
/// Several answers about 10,000 services.
const MAX_BYTES: usize = 128 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn unread_answers_past_the_limit_cost_their_oldest_holder_its_seat() {
        let room =
            Arc::new(Mutex::new(Room { name: "", guests: BTreeMap::new(), arrivals: 0, warned: None }));
        let [idle, first, second, third] = [(); 4].map(|()| Seat::take(room.clone()));
        [&first, &second, &third].iter().for_each(|seat| seat.hold(MAX_BYTES / 2));
        assert_eq!(first.run(std::future::pending::<()>()).await, Err(Dismissal::Crowded));
        assert!(lock(&room).guests.keys().eq([&idle.number, &second.number, &third.number]));
        // An answer that is too large by itself is still given.
        second.hold(2 * MAX_BYTES);
        drop(idle);
        assert!(lock(&room).guests.keys().eq([&second.number]));
    }
}
