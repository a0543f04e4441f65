//! How other tasks get a report from the daemon's loop, and hear of changes.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use super::conditions::Report;
use crate::balancer::Event;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks the daemon's loop. Each method gives `None` if the loop does not answer.
#[derive(Clone)]
pub struct Reporter {
    questions: mpsc::Sender<Question>,
    /// Bounds the threads and the memory that a flood of requests can take.
    renderers: Arc<Semaphore>,
}

pub enum Question {
    Report(oneshot::Sender<Report>),
    Alive(oneshot::Sender<()>),
    TorAnswers(oneshot::Sender<bool>),
}

impl Reporter {
    pub fn new() -> (Self, mpsc::Receiver<Question>) {
        let (sender, questions) = mpsc::channel(16);
        (Self { questions: sender, renderers: Arc::new(Semaphore::new(2)) }, questions)
    }

    pub async fn alive(&self) -> Option<()> {
        self.ask(Question::Alive).await
    }

    /// A tor that has yet to bootstrap answers too.
    pub async fn tor_answers(&self) -> Option<bool> {
        self.ask(Question::TorAnswers).await
    }

    pub async fn report(&self) -> Option<Report> {
        self.ask(Question::Report).await
    }

    /// Runs `show` on another thread, since with thousands of services it would hold up the loop.
    pub async fn render<T: Send + 'static>(
        &self,
        show: impl FnOnce(&Report) -> T + Send + 'static,
    ) -> Option<T> {
        let permit = self.renderers.clone().acquire_owned().await;
        let report = self.report().await?;
        let render = move || {
            let shown = show(&report);
            drop(report);
            drop(permit);
            shown
        };
        tokio::task::spawn_blocking(render).await.ok()
    }

    async fn ask<T>(&self, question: fn(oneshot::Sender<T>) -> Question) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let ask = async {
            self.questions.send(question(reply)).await.ok()?;
            answer.await.ok()
        };
        timeout(ANSWER_TIMEOUT, ask).await.ok()?
    }
}

/// Starts a task that follows the daemon as it runs. Changes that it is too slow for are dropped, so it never holds
/// up the loop.
pub type Observer = Box<dyn FnOnce(Reporter, mpsc::Receiver<Change>)>;

/// A reason for an observer to ask for a new report.
#[derive(Debug)]
pub enum Change {
    /// Any event but a routine one.
    Event(Event),
    NewWantedState,
}
