//! The balancers as a store of guards, for a pod that has no volume and no token.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::balancers::Balancers;
use super::facts::Facts;
use crate::guards::{Guards, PATIENCE, Store};

const TIME_TO_CONFIRM: Duration = Duration::from_mins(1);

pub(super) struct Borrower {
    pub facts: watch::Sender<Facts>,
    pub balancers: watch::Sender<Balancers>,
}

impl Borrower {
    /// It waits for a first balancer without limit, since no visitor would be sent to this backend anyway.
    pub async fn take(&self) -> Result<Guards, String> {
        _ = self.balancers.subscribe().wait_for(Balancers::is_any_connected).await;
        self.ask(&Guards::default(), PATIENCE).await
    }

    /// Any one balancer's answer will do, since they share the store. A question without an answer stays open.
    async fn ask(&self, own: &Guards, patience: Duration) -> Result<Guards, String> {
        self.balancers.send_modify(|balancers| balancers.kept_guards = None);
        self.facts.send_modify(|facts| facts.guards_to_keep = Some(own.clone()));
        let is_answer = |kept: &Guards| own.is_empty() || kept == own;
        let mut balancers = self.balancers.subscribe();
        let answered = balancers.wait_for(|balancers| balancers.kept_guards.as_ref().is_some_and(is_answer));
        let answer = timeout(patience, answered).await.ok().and_then(|found| found.ok()?.kept_guards.clone());
        let guards =
            answer.ok_or("no balancer has answered; see its log, and check that it runs in Kubernetes")?;
        self.facts.send_modify(|facts| facts.guards_to_keep = None);
        Ok(guards)
    }
}

impl Store for Borrower {
    async fn put(&mut self, guards: &Guards) -> Result<(), String> {
        self.ask(guards, TIME_TO_CONFIRM).await.map(drop)
    }
}
