//! Makes the probes that the balancer asks for. Each is bounded in time and in bytes read.

mod application;
mod direct;
mod http;
mod listeners;
mod own_faults;
mod socks;
mod timer;
mod tls;
mod write_first;

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};

pub use self::listeners::Loopback;
use self::socks::{Destination, Socks};
use self::timer::Timer;
use crate::balancer::{ClientKeyFailure, Input, Obstacle, Probe, ProbeFailure, Target, Visit};
use crate::control::Client;
use crate::crypto::{ClientKey, OnionAddress};
use crate::descriptor::Audience;

pub struct Prober {
    results: mpsc::Sender<Input>,
    socks: Option<Arc<Socks>>,
    lookups: Arc<Semaphore>,
    loopback: Loopback,
}

impl Prober {
    pub fn new(results: mpsc::Sender<Input>, loopback: Loopback) -> Self {
        Self { results, loopback, socks: None, lookups: Arc::new(Semaphore::new(direct::MAX_LOOKUPS)) }
    }

    /// What was learned of an earlier tor is forgotten, since this may be a new process.
    pub fn use_tor(&mut self, tor: Client) {
        self.socks = Some(Arc::new(Socks::new(tor, self.loopback)));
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

    pub fn visit(&self, Visit { id, address, client_key, port, timeout }: Visit) {
        let Some(socks) = self.socks.clone() else { return };
        let results = self.results.clone();
        tokio::spawn(async move {
            let destination =
                Destination { address: &address, port, client_key: client_key.as_deref(), login: id.login };
            let connected = socks.connect(&destination, &Timer::start(timeout)).await;
            let result = blame_fairly(&socks, connected.map(drop)).await;
            _ = results.send(Input::Visited { id, result }).await;
        });
    }

    pub fn add_client_key(&self, address: OnionAddress, key: Arc<ClientKey>, site: Audience) {
        let Some(socks) = self.socks.clone() else { return };
        let results = self.results.clone();
        tokio::spawn(async move {
            let is_exposed = match site {
                Audience::Everyone => Ok(false),
                Audience::Clients(_) => listeners::can_others_use(&socks.tor, socks.loopback).await,
            };
            let result = match is_exposed {
                Ok(false) => socks.tor.add_throwaway_key(&address, &key).await,
                Ok(true) => Err(ClientKeyFailure::SharedTor),
                Err(_) => Err(ClientKeyFailure::Refused),
            };
            _ = results.send(Input::ClientKeyAdded { address, client: key.id(), result }).await;
        });
    }

    pub fn remove_client_key(&self, address: OnionAddress, key: Arc<ClientKey>) {
        let Some(socks) = self.socks.clone() else { return };
        tokio::spawn(async move { socks.tor.remove_throwaway_key(&address, &key).await });
    }
}

async fn run_probe(
    probe: &Probe,
    socks: Option<&Socks>,
    lookups: Arc<Semaphore>,
) -> Result<(), ProbeFailure> {
    let timer = Timer::start(probe.time_limit);
    let port = probe.rule.port;
    match &probe.target {
        Target::Direct(address) => {
            let stream = direct::connect(address, port, lookups, &timer).await?;
            application::ask(stream, &probe.rule, probe.id.service, &timer).await
        }
        Target::Onion { address, client_key, login } => {
            let socks = socks.ok_or(ProbeFailure::NotMade(Obstacle::TorSilent))?;
            let destination = Destination { address, port, client_key: client_key.as_deref(), login: *login };
            let result = match socks.connect(&destination, &timer).await {
                Ok(stream) => application::ask(stream, &probe.rule, probe.id.service, &timer).await,
                Err(failure) => Err(failure),
            };
            blame_fairly(socks, result).await
        }
    }
}

/// A tor that is cut off, frozen or gone gives the same results as a dead backend.
async fn blame_fairly(socks: &Socks, result: Result<(), ProbeFailure>) -> Result<(), ProbeFailure> {
    if result.as_ref().is_err_and(ProbeFailure::may_come_from_tor) {
        socks.confirm_tor_works().await.map_err(ProbeFailure::NotMade)?;
    }
    result
}
