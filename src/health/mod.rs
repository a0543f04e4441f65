//! Makes the probes that the balancer asks for. Each is bounded in time and in bytes read.

mod direct;
mod http;
mod socks;

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};

use self::socks::Socks;
use crate::balancer::{Input, Probe, ProbeFailure, Target};
use crate::control::Client;

pub struct Prober {
    results: mpsc::Sender<Input>,
    socks: Option<Arc<Socks>>,
    lookups: Arc<Semaphore>,
}

impl Prober {
    pub fn new(results: mpsc::Sender<Input>) -> Self {
        Self { results, socks: None, lookups: Arc::new(Semaphore::new(direct::MAX_LOOKUPS)) }
    }

    /// What was learned of an earlier tor is forgotten, since this may be a new process.
    pub fn use_tor(&mut self, tor: Client) {
        self.socks = Some(Arc::new(Socks::new(tor)));
    }

    pub fn start(&self, probe: Probe) {
        let results = self.results.clone();
        let socks = self.socks.clone();
        let lookups = self.lookups.clone();
        tokio::spawn(async move {
            let result = run_probe(&probe, socks.as_deref(), lookups).await;
            _ = results.send(Input::Probed { id: probe.id, result }).await;
        });
    }
}

async fn run_probe(
    Probe { id, target, rule }: &Probe,
    socks: Option<&Socks>,
    lookups: Arc<Semaphore>,
) -> Result<(), ProbeFailure> {
    let deadline = Instant::now() + rule.timeout;
    let stream = match target {
        Target::Direct(address) => direct::connect(address, rule.port, lookups, deadline).await?,
        Target::Onion(address, key) => {
            socks.ok_or(ProbeFailure::NotMade)?.connect(address, rule.port, key.as_deref(), deadline).await?
        }
    };
    let Some(path) = &rule.path else { return Ok(()) };
    // The application is asked for what visitors ask for.
    timeout_at(deadline, http::expect_success(stream, &id.service, path))
        .await
        .unwrap_or(Err(ProbeFailure::Timeout))
}
