//! Keeps the status socket and the HTTP port where the settings want them.

use std::net::SocketAddr;
use std::path::PathBuf;

use tracing::{info, warn};

use crate::config::WantedState;
use crate::report::metrics::Metrics;
use crate::report::socket::StatusSocket;
use crate::report::{Reporter, Server, http};

/// A value that the settings may give.
pub struct Layered<T> {
    /// From a flag or variable, which wins over the settings.
    pub forced: Option<T>,
    pub fallback: Option<T>,
}

impl<T: Clone> Layered<T> {
    fn with(&self, setting: &Option<T>) -> Option<T> {
        self.forced.as_ref().or(setting.as_ref()).or(self.fallback.as_ref()).cloned()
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
    http: Option<(SocketAddr, Server)>,
}

impl Endpoints {
    pub fn new(places: Places, reporter: Reporter, metrics: Metrics) -> Self {
        Self { places, reporter, metrics, socket: None, http: None }
    }

    /// Fails if the HTTP port cannot be had, and then keeps the old one. The socket is only worth a warning.
    pub async fn apply(&mut self, settings: &WantedState) -> Result<(), String> {
        let path = self.places.status_socket.with(&settings.status_socket);
        self.socket.take_if(|socket| Some(&socket.path) != path.as_ref() || !socket.is_in_place());
        if let Some(path) = path.filter(|_| self.socket.is_none()) {
            match StatusSocket::open(&path, self.reporter.clone()).await {
                Ok(socket) => self.socket = Some(socket),
                Err(error) => warn!(
                    "going on without the status socket {}: {error}; mend that and send SIGHUP",
                    path.display()
                ),
            }
        }

        let (wanted, old) =
            (self.places.listen.with(&settings.listen), self.http.as_ref().map(|(address, _)| *address));
        if wanted == old {
            return Ok(());
        }
        let result = self.listen(wanted).await;
        if result.is_err() {
            _ = self.listen(old).await;
        }
        result
    }

    async fn listen(&mut self, address: Option<SocketAddr>) -> Result<(), String> {
        // First, since the new address may have the same port.
        if let Some((_, server)) = self.http.take() {
            server.stop().await;
        }
        let Some(address) = address else { return Ok(()) };
        let opened = http::open(address, self.reporter.clone(), self.metrics.clone()).await;
        let (server, bound) =
            opened.map_err(|error| format!("cannot listen on {address}: {error}; choose another address"))?;
        info!("serving /metrics, /healthz and /readyz on http://{bound}");
        self.http = Some((address, server));
        Ok(())
    }
}
