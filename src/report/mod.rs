//! What the operator sees. Status, metrics and readiness are all drawn from one [`Report`], so they agree.

pub mod http;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
pub mod log;
pub mod metrics;
mod server;
pub mod socket;
pub mod status;
pub mod table;
pub mod words;

use std::sync::Arc;
use std::time::Duration;

pub use server::Server;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;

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
pub struct Reporter {
    questions: mpsc::Sender<Question>,
    /// Bounds the threads and the memory that a flood of requests can take.
    renderers: Arc<Semaphore>,
}

pub enum Question {
    Report(oneshot::Sender<Report>),
    Alive(oneshot::Sender<()>),
}

/// Each method gives `None` if the loop does not answer.
impl Reporter {
    pub fn new() -> (Self, mpsc::Receiver<Question>) {
        let (sender, questions) = mpsc::channel(16);
        (Self { questions: sender, renderers: Arc::new(Semaphore::new(2)) }, questions)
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
        let turn = self.renderers.clone().acquire_owned().await;
        let report = self.report().await?;
        tokio::task::spawn_blocking(move || (show(&report), drop(report), drop(turn)).0).await.ok()
    }

    async fn ask<T>(&self, question: fn(oneshot::Sender<T>) -> Question) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let ask = async { self.questions.send(question(reply)).await.ok().and(answer.await.ok()) };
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
