//! What the operator sees. Status, metrics and readiness are all drawn from one [`Report`], so they agree.

pub mod http;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
pub mod log;
pub mod metrics;
pub mod socket;
pub mod status;
pub mod table;
pub mod words;

use std::future::Future;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::balancer::{Notice, Snapshot};

#[derive(Clone, Debug)]
pub struct Report {
    pub balancer: Snapshot,
    /// Why some of what the operator wrote is not in force.
    pub config_problem: Option<String>,
}

impl Report {
    /// Clients can find a current descriptor of every service that has backends, and there is such a service.
    pub fn is_ready(&self) -> bool {
        let mut expected =
            self.balancer.services.iter().filter(|service| !service.backends.is_empty()).peekable();
        expected.peek().is_some() && expected.all(|service| service.ready)
    }
}

/// Asks the daemon's loop for a report.
#[derive(Clone)]
pub struct Reporter(mpsc::Sender<Question>);

pub enum Question {
    Report(oneshot::Sender<Report>),
    Alive(oneshot::Sender<()>),
}

/// Each method gives `None` if the loop does not answer.
impl Reporter {
    pub fn new() -> (Self, mpsc::Receiver<Question>) {
        let (sender, questions) = mpsc::channel(16);
        (Self(sender), questions)
    }

    pub async fn alive(&self) -> Option<()> {
        self.ask(Question::Alive).await
    }

    pub async fn report(&self) -> Option<Report> {
        self.ask(Question::Report).await
    }

    /// Runs `show` on another thread, since with thousands of services it would hold up the loop.
    pub async fn render<T: Send + 'static>(
        &self,
        show: impl FnOnce(&Report) -> T + Send + 'static,
    ) -> Option<T> {
        let report = self.report().await?;
        tokio::task::spawn_blocking(move || show(&report)).await.ok()
    }

    async fn ask<T>(&self, question: fn(oneshot::Sender<T>) -> Question) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let ask = async { self.0.send(question(reply)).await.ok().and(answer.await.ok()) };
        timeout(Duration::from_secs(5), ask).await.ok()?
    }
}

/// Starts something that follows the daemon as it runs. What it is too slow for is dropped, so it never holds
/// up the loop.
pub type Observer = Box<dyn FnOnce(Reporter, mpsc::Receiver<Happening>)>;

#[derive(Debug)]
pub enum Happening {
    /// Any but the routine ones.
    Notice(Notice),
    Reconfigured,
}

/// Accepts connections until it is dropped.
pub struct Server(JoinHandle<()>);

impl Server {
    /// `accept` gives the future that serves the next connection. Each runs apart and under a deadline, so
    /// that a stalled peer holds up nothing.
    fn spawn<A, C>(mut accept: impl FnMut() -> A + Send + 'static) -> Self
    where
        A: Future<Output = io::Result<C>> + Send,
        C: Future<Output = ()> + Send + 'static,
    {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Self(tokio::spawn(async move {
            while let Ok(place) = places.clone().acquire_owned().await {
                match accept().await {
                    Ok(connection) => {
                        _ = tokio::spawn(async move {
                            (timeout(CONNECTION_TIMEOUT, connection).await, drop(place))
                        })
                    }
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

const MAX_CONNECTIONS: usize = 256;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
