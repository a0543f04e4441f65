//! Serves connections so that no peer can hold up another, or tie up more than a bounded amount of memory.
//!
//! At a limit, the oldest connection is closed. Making the newest wait would let a few stalled peers fail a
//! liveness probe.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::open_files::OpenFiles;

/// Several answers about 10,000 services.
const MAX_UNREAD_BYTES: usize = 128 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Accepts connections until it is dropped.
pub struct Server(JoinHandle<()>);

impl Server {
    /// `name` is for the log.
    pub(super) fn spawn<S, A, C>(
        name: &'static str,
        accept: impl Fn() -> A + Send + 'static,
        serve: impl Fn(S, Permit) -> C + Send + 'static,
    ) -> Self
    where
        S: Send,
        A: Future<Output = io::Result<S>> + Send,
        C: Future<Output = ()> + Send + 'static,
    {
        let limit = OpenFiles::current().for_each_server();
        let connections = Connections::shared(name, limit);
        // An evicted connection keeps its file descriptor until its task has run. One more is for its successor.
        let files = Arc::new(Semaphore::new(limit + 1));
        Self(tokio::spawn(async move {
            while let Ok(file) = files.clone().acquire_owned().await {
                let Ok(stream) = accept().await else {
                    // Out of file descriptors, most likely.
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let serving = serve(stream, Permit::take(connections.clone()));
                tokio::spawn(async move {
                    serving.await;
                    drop(file);
                });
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

/// One connection's share of a server's limits.
pub(super) struct Permit {
    connections: Arc<Mutex<Connections>>,
    number: u64,
    evicted: Arc<Notify>,
}

/// Why a connection was cut short.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum CutShort {
    #[error("too many connections are open, and this was the oldest")]
    Evicted,
    #[error("a request and its answer may take {TIME_LIMIT:?}")]
    TimedOut,
}

impl Permit {
    fn take(connections: Arc<Mutex<Connections>>) -> Self {
        let evicted = Arc::new(Notify::new());
        let number = lock(&connections).add(evicted.clone());
        Self { connections, number, evicted }
    }

    pub async fn run(&self, work: impl Future) -> Result<(), CutShort> {
        tokio::select! {
            done = timeout(TIME_LIMIT, work) => done.map(drop).map_err(|_| CutShort::TimedOut),
            () = self.evicted.notified() => Err(CutShort::Evicted),
        }
    }

    /// Counts an answer that stays in memory until the peer has read it.
    pub fn count_unread(&self, bytes: usize) {
        let mut connections = lock(&self.connections);
        if let Some(own) = connections.open.get_mut(&self.number) {
            own.unread_bytes = bytes;
        }
        while connections.unread_bytes() > MAX_UNREAD_BYTES {
            let mut others = connections.open.iter().filter(|(number, _)| **number != self.number);
            let Some((&oldest, _)) = others.find(|(_, other)| other.unread_bytes > 0) else { return };
            connections.evict(oldest);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        lock(&self.connections).open.remove(&self.number);
    }
}

struct Connections {
    server_name: &'static str,
    limit: usize,
    /// By their number of arrival.
    open: BTreeMap<u64, Connection>,
    arrivals: u64,
    last_warning: Option<Instant>,
}

struct Connection {
    unread_bytes: usize,
    evicted: Arc<Notify>,
}

impl Connections {
    fn shared(server_name: &'static str, limit: usize) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            server_name,
            limit,
            open: BTreeMap::new(),
            arrivals: 0,
            last_warning: None,
        }))
    }

    fn add(&mut self, evicted: Arc<Notify>) -> u64 {
        if self.open.len() == self.limit
            && let Some(&oldest) = self.open.keys().next()
        {
            self.evict(oldest);
        }
        self.arrivals += 1;
        self.open.insert(self.arrivals, Connection { unread_bytes: 0, evicted });
        self.arrivals
    }

    fn unread_bytes(&self) -> usize {
        self.open.values().map(|connection| connection.unread_bytes).sum()
    }

    fn evict(&mut self, number: u64) {
        let Some(connection) = self.open.remove(&number) else { return };
        connection.evicted.notify_one();
        if self.last_warning.is_none_or(|at| at.elapsed() > Duration::from_mins(10)) {
            self.last_warning = Some(Instant::now());
            warn!(
                "{} has over {} connections or {} MiB of unread answers, so the oldest are closed; look \
                 for a client that stalls",
                self.server_name,
                self.limit,
                MAX_UNREAD_BYTES >> 20
            );
        }
    }
}

fn lock(connections: &Mutex<Connections>) -> MutexGuard<'_, Connections> {
    connections.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn unread_answers_past_the_limit_close_the_oldest_connection_that_has_one() {
        let connections = Connections::shared("", 256);
        let [idle, first, second, third] = [(); 4].map(|()| Permit::take(connections.clone()));
        for permit in [&first, &second, &third] {
            permit.count_unread(MAX_UNREAD_BYTES / 2);
        }
        assert_eq!(first.run(std::future::pending::<()>()).await, Err(CutShort::Evicted));
        assert!(lock(&connections).open.keys().eq([&idle.number, &second.number, &third.number]));
        // An answer that is too large by itself is still given.
        second.count_unread(2 * MAX_UNREAD_BYTES);
        drop(idle);
        assert!(lock(&connections).open.keys().eq([&second.number]));
    }
}
