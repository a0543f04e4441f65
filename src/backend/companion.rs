//! The tasks beside a backend's tor: those that find out how the backend is, and those that tell others.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::balancers::Balancers;
use super::borrowing::Borrower;
use super::facts::Facts;
use super::join_port::JoinPort;
use super::leaving::{LeaveTimes, Leaving};
use super::port::Forward;
use super::privacy::Privacy;
use super::{own_tor, secret_file, target_check};
use crate::clock::Clock;
use crate::config::Frontends;
use crate::control::Access;
use crate::crypto::{IdentityKey, OnionAddress};
use crate::join::State;
use crate::listen::listen;
use crate::report::Server;
use crate::report::http::open_probes;

const CHOOSE_ANOTHER: &str = "give an address of this machine, and a port that is free";

const MIXED: &str = "it serves a public and a private frontend, so it is listed for neither, since a visitor of the \
    one could ask for the other; give the private one backends of its own";

pub struct JoinOptions {
    pub listen: SocketAddr,
    pub secret_file: PathBuf,
    pub leave_times: LeaveTimes,
}

/// Its tasks end when it is dropped.
pub(super) struct Companion {
    facts: watch::Sender<Facts>,
    balancers: watch::Sender<Balancers>,
    /// `None` unless balancers join it.
    leave_times: Option<LeaveTimes>,
    tor_is_hung: Arc<Notify>,
    clock: Clock,
    tasks: JoinSet<()>,
    probe_port: Option<Server>,
}

impl Companion {
    pub fn new() -> Self {
        Self {
            facts: watch::Sender::default(),
            balancers: watch::Sender::default(),
            leave_times: None,
            tor_is_hung: Arc::default(),
            clock: Clock::start(),
            tasks: JoinSet::new(),
            probe_port: None,
        }
    }

    pub async fn open_join_port(
        &mut self,
        options: JoinOptions,
        key: IdentityKey,
        frontends: Vec<OnionAddress>,
    ) -> Result<(), String> {
        let secrets = watch::Sender::new(secret_file::read(&options.secret_file)?);
        let unusable =
            |error| format!("cannot listen for balancers on {}: {error}; {CHOOSE_ANOTHER}", options.listen);
        let listener = listen(options.listen).await.map_err(unusable)?;
        info!("waiting for balancers on {}", listener.local_addr().map_err(unusable)?);
        self.facts.send_modify(|facts| facts.privacy = Privacy::new(&frontends));
        self.tasks.spawn(log_mixing(self.facts.subscribe()));
        let port = JoinPort {
            frontends,
            key,
            name: dns_lookup::get_hostname().unwrap_or_default(),
            secrets: secrets.subscribe(),
            facts: self.facts.clone(),
            balancers: self.balancers.clone(),
            clock: self.clock,
        };
        self.tasks.spawn(port.serve(listener));
        self.tasks.spawn(secret_file::follow(options.secret_file, secrets));
        self.leave_times = Some(options.leave_times);
        Ok(())
    }

    /// Call this after [`Self::open_join_port`], if at all.
    pub async fn open_probe_port(&mut self, address: SocketAddr) -> Result<(), String> {
        let facts = self.facts.subscribe();
        let balancers = self.leave_times.map(|_| self.balancers.subscribe());
        let why_not_ready = move || match facts.borrow().state() {
            State::Starting => Some("its tor has yet to publish".to_owned()),
            State::Unwell(ailment) => Some(ailment.to_string()),
            State::Leaving => Some("it is leaving".to_owned()),
            State::Ready if is_mixed(&facts.borrow()) => Some(MIXED.to_owned()),
            State::Ready => {
                let is_awaited = balancers.as_ref().is_some_and(|all| !all.borrow().has_been_accepted());
                is_awaited.then(|| "no balancer has published it yet".to_owned())
            }
        };
        let opened = open_probes(address, why_not_ready).await;
        let (server, bound) =
            opened.map_err(|error| format!("cannot listen on {address}: {error}; {CHOOSE_ANOTHER}"))?;
        info!("serving /healthz and /readyz on http://{bound}");
        self.probe_port = Some(server);
        Ok(())
    }

    pub fn borrower(&self) -> Borrower {
        Borrower { facts: self.facts.clone(), balancers: self.balancers.clone() }
    }

    /// Returns what the backend needs in order to leave.
    pub fn follow_tor(&mut self, access: Access, forwards: watch::Receiver<Vec<Forward>>) -> Leaving {
        let (to_close, closing) = mpsc::unbounded_channel();
        self.tasks.spawn(own_tor::follow(
            access,
            self.facts.clone(),
            closing,
            self.tor_is_hung.clone(),
            self.clock,
        ));
        // The check makes connections, which is not worth it if nobody is told.
        if self.leave_times.is_some() || self.probe_port.is_some() {
            self.tasks.spawn(target_check::follow(forwards, self.facts.clone()));
        }
        self.tasks.spawn(log_states(self.facts.subscribe()));
        Leaving { facts: self.facts.clone(), to_close, clock: self.clock }
    }

    /// Returns when tor hangs. Safe to cancel.
    pub async fn tor_hangs(&self) {
        self.tor_is_hung.notified().await;
    }

    pub async fn leave(&self, leaving: Leaving) {
        match self.leave_times {
            Some(times) => leaving.after_release(self.balancers.subscribe(), times).await,
            None => leaving.unannounced().await,
        }
    }
}

async fn log_states(mut facts: watch::Receiver<Facts>) {
    let mut logged = State::Starting;
    while let Ok(state) = facts.wait_for(|facts| facts.state() != logged).await.map(|facts| facts.state()) {
        match state {
            State::Ready => info!("this backend is ready: its descriptor is published"),
            State::Unwell(ailment) => warn!("this backend is unwell: {ailment}"),
            State::Starting | State::Leaving => {}
        }
        logged = state;
    }
}

fn is_mixed(facts: &Facts) -> bool {
    facts.privacy.frontends() == Some(Frontends::Mixed)
}

async fn log_mixing(mut facts: watch::Receiver<Facts>) {
    while facts.wait_for(is_mixed).await.is_ok() {
        warn!("this backend is barred: {MIXED}");
        _ = facts.wait_for(|facts| !is_mixed(facts)).await;
        info!("this backend's frontends no longer differ in privacy");
    }
}
