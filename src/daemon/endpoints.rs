//! Keeps the status socket and the HTTP port where the settings want them, and tries again while either cannot be
//! had.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tracing::{error, info, warn};

use crate::config::WantedState;
use crate::report::metrics::Metrics;
use crate::report::socket::StatusSocket;
use crate::report::words::daemon_condition_words;
use crate::report::{DaemonCondition, Reporter, Server, http};
use crate::time::{Backoff, Jitter};

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };

/// A value that the settings may give.
pub struct Layered<T> {
    /// From a flag or variable, which wins over the settings.
    pub forced: Option<T>,
    pub fallback: Option<T>,
}

impl<T: Clone> Layered<T> {
    fn with(&self, setting: Option<&T>) -> Option<T> {
        self.forced.as_ref().or(setting).or(self.fallback.as_ref()).cloned()
    }
}

pub struct Places {
    pub status_socket: Layered<PathBuf>,
    pub listen: Layered<SocketAddr>,
}

pub(super) struct Endpoints {
    places: Places,
    reporter: Reporter,
    metrics: Metrics,
    socket: Option<StatusSocket>,
    socket_problem: Option<String>,
    http: Option<HttpPort>,
    listen_problem: Option<String>,
    failures: u32,
    retry_at: Option<Instant>,
}

struct HttpPort {
    /// As the settings give it.
    wanted: SocketAddr,
    /// It differs if that has port 0.
    bound: SocketAddr,
    server: Server,
}

impl Endpoints {
    pub fn new(places: Places, reporter: Reporter, metrics: Metrics) -> Self {
        Self {
            places,
            reporter,
            metrics,
            socket: None,
            socket_problem: None,
            http: None,
            listen_problem: None,
            failures: 0,
            retry_at: None,
        }
    }

    /// At the start, an HTTP port that cannot be had is an error. The status socket is only worth a warning.
    pub async fn open(&mut self, wanted: &WantedState) -> Result<(), String> {
        self.move_socket(wanted).await;
        self.move_http_port(wanted).await?;
        self.plan_retry();
        Ok(())
    }

    /// Later on, the old HTTP port stays until the new one can be had.
    pub async fn follow(&mut self, wanted: &WantedState) {
        self.move_socket(wanted).await;
        let problem = self.move_http_port(wanted).await.err();
        if let Some(why) = &problem
            && problem != self.listen_problem
        {
            error!("{}", daemon_condition_words(&DaemonCondition::CannotListen(why.clone())));
        }
        self.listen_problem = problem;
        self.plan_retry();
    }

    pub fn listen_problem(&self) -> Option<&str> {
        self.listen_problem.as_deref()
    }

    /// Returns when it is time to call [`Self::follow`] again.
    pub async fn retry_is_due(&self) {
        match self.retry_at {
            Some(at) => sleep_until(at).await,
            None => std::future::pending().await,
        }
    }

    fn plan_retry(&mut self) {
        if self.socket_problem.is_none() && self.listen_problem.is_none() {
            self.failures = 0;
            self.retry_at = None;
            return;
        }
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Some(Instant::now() + RETRY.after(self.failures, Jitter::draw(&mut rand::rng())));
    }

    async fn move_socket(&mut self, wanted: &WantedState) {
        let path = self.places.status_socket.with(wanted.status_socket.as_ref());
        self.socket.take_if(|socket| Some(&socket.path) != path.as_ref() || !socket.is_in_place());
        let earlier_problem = self.socket_problem.take();
        let (Some(path), None) = (path, &self.socket) else { return };
        match StatusSocket::open(&path, self.reporter.clone()).await {
            Ok(socket) => self.socket = Some(socket),
            Err(error) => {
                let problem = format!("going on without the status socket {}: {error}", path.display());
                if earlier_problem.as_ref() != Some(&problem) {
                    warn!("{problem}; it is opened as soon as that is mended");
                }
                self.socket_problem = Some(problem);
            }
        }
    }

    async fn move_http_port(&mut self, wanted: &WantedState) -> Result<(), String> {
        let address = self.places.listen.with(wanted.listen.as_ref());
        if address == self.http.as_ref().map(|port| port.wanted) {
            return Ok(());
        }
        let Some(address) = address else {
            self.http = None;
            return Ok(());
        };
        // Another address with the same port number may be free only once the old one is closed.
        let mut closed = None;
        if let Some(old) = self.http.take_if(|old| old.bound.port() == address.port()) {
            old.server.stop().await;
            closed = Some((old.wanted, old.bound));
        }
        match self.listen(address).await {
            Ok(port) => {
                info!("serving /metrics, /healthz and /readyz on http://{}", port.bound);
                self.http = Some(port);
                Ok(())
            }
            Err(why) => {
                if let Some((wanted, bound)) = closed {
                    self.http = self.listen(bound).await.ok().map(|port| HttpPort { wanted, ..port });
                }
                Err(why)
            }
        }
    }

    async fn listen(&self, address: SocketAddr) -> Result<HttpPort, String> {
        let opened = http::open(address, self.reporter.clone(), self.metrics.clone()).await;
        let (server, bound) =
            opened.map_err(|error| format!("cannot listen on {address}: {error}; choose another address"))?;
        Ok(HttpPort { wanted: address, bound, server })
    }
}
