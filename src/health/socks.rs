//! Connections through tor, by whichever of its SOCKS listeners lets them through.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_socks::tcp::Socks5Stream;

use super::listeners::{self, Listener, Loopback};
use super::own_faults::is_out_of_resources;
use super::timer::Timer;
use crate::balancer::{Login, Obstacle, ProbeFailure};
use crate::control::{Client, SessionError, Stream};
use crate::crypto::{ClientKey, OnionAddress};

/// With the password, it keeps probes off the circuits of tor's other users.
const USER: &str = "onionbraid";
/// Less than the balancer waits for a result beyond its time limit.
const TIME_FOR_TORS_STATE: Duration = Duration::from_secs(3);

pub(super) struct Socks {
    pub tor: Client,
    pub loopback: Loopback,
    /// The backends whose client keys this connection has given tor.
    keys_given: Mutex<BTreeSet<OnionAddress>>,
    /// The one that last worked comes first.
    listeners: Mutex<Vec<Listener>>,
}

pub(super) struct Destination<'a> {
    pub address: &'a OnionAddress,
    pub port: u16,
    pub client_key: Option<&'a ClientKey>,
    pub login: Login,
}

impl Socks {
    pub fn new(tor: Client, loopback: Loopback) -> Self {
        Self { tor, loopback, keys_given: Mutex::default(), listeners: Mutex::default() }
    }

    pub async fn connect(
        &self,
        destination: &Destination<'_>,
        timer: &Timer,
    ) -> Result<Stream, ProbeFailure> {
        // The key is given each time, since another controller's NEWNYM makes tor forget it.
        if let Some(key) = destination.client_key {
            let giving = self.give_key(destination.address, key);
            timer.run_ours(giving, Obstacle::TorSilent).await?.map_err(ProbeFailure::NotMade)?;
        }
        let known = timer.run_ours(self.listeners.lock(), Obstacle::TorSilent).await?.clone();
        let result = self.connect_by_any(&known, destination, timer).await;
        if !matches!(result, Err(ProbeFailure::NotMade(obstacle)) if is_about_listener(obstacle)) {
            return result;
        }
        // A reload closes a listener that was opened through the control port, and the operator may have added one.
        let found = timer.run_ours(self.find_listeners(), Obstacle::TorSilent).await?;
        let found = found.map_err(ProbeFailure::NotMade)?;
        if found == known {
            return result;
        }
        self.connect_by_any(&found, destination, timer).await
    }

    /// tor uses a key for whoever connects through it.
    async fn give_key(&self, backend: &OnionAddress, key: &ClientKey) -> Result<(), Obstacle> {
        // The listener that we open counts too.
        if self.listeners.lock().await.is_empty() {
            self.find_listeners().await?;
        }
        if listeners::can_others_use(&self.tor, self.loopback).await.map_err(|_| Obstacle::TorSilent)? {
            if self.keys_given.lock().await.remove(backend) {
                self.tor.remove_throwaway_key(backend, key).await;
            }
            return Err(Obstacle::SharedTor);
        }
        self.keys_given.lock().await.insert(*backend);
        self.tor.add_client_key(backend, key).await.map_err(|error| match error {
            SessionError::Refused(..) => Obstacle::ClientKeyRefused,
            _ => Obstacle::TorSilent,
        })
    }

    /// The lock is held meanwhile, so that only one probe has tor open a listener.
    async fn find_listeners(&self) -> Result<Vec<Listener>, Obstacle> {
        let mut known = self.listeners.lock().await;
        *known = listeners::find(&self.tor).await?;
        Ok(known.clone())
    }

    async fn connect_by_any(
        &self,
        listeners: &[Listener],
        destination: &Destination<'_>,
        timer: &Timer,
    ) -> Result<Stream, ProbeFailure> {
        let mut most_telling = Obstacle::NoSocksListener;
        for listener in listeners {
            match self.connect_by(listener, destination, timer).await {
                Err(ProbeFailure::NotMade(obstacle)) if is_about_listener(obstacle) => {
                    most_telling = most_telling.min(obstacle);
                }
                result => {
                    if let Ok(mut known) = self.listeners.try_lock() {
                        known.sort_by_key(|other| other != listener);
                    }
                    return result;
                }
            }
        }
        Err(ProbeFailure::NotMade(most_telling))
    }

    async fn connect_by(
        &self,
        listener: &Listener,
        destination: &Destination<'_>,
        timer: &Timer,
    ) -> Result<Stream, ProbeFailure> {
        use tokio_socks::Error;

        let to_tor = match timer.run_ours(listener.connect(), Obstacle::NoSocksListener).await? {
            Ok(stream) => stream,
            Err(error) if is_out_of_resources(&error) => {
                return Err(ProbeFailure::NotMade(Obstacle::OutOfResources));
            }
            Err(_) => return Err(ProbeFailure::NotMade(Obstacle::NoSocksListener)),
        };
        let target = (destination.address.to_string(), destination.port);
        let password = destination.login.to_string();
        let through = Socks5Stream::connect_with_password_and_socket(to_tor, target, USER, &password);
        let obstacle = match timer.run(through).await? {
            Ok(stream) => return Ok(stream.into_inner()),
            Err(Error::ConnectionRefused) => return Err(ProbeFailure::Refused),
            Err(Error::Io(error)) if is_out_of_resources(&error) => Obstacle::OutOfResources,
            Err(Error::Io(_)) => Obstacle::SocksHangsUp,
            Err(
                Error::InvalidResponseVersion
                | Error::NoAcceptableAuthMethods
                | Error::PasswordAuthFailure(_),
            ) => Obstacle::NoSocksListener,
            // A backend can bring this reply about too, and must not escape its check by that.
            Err(Error::ConnectionNotAllowedByRuleset) => {
                if !timer.run_ours(self.bars_onions(), Obstacle::TorSilent).await? {
                    return Err(ProbeFailure::Unreachable);
                }
                Obstacle::NoOnionTraffic
            }
            Err(_) => return Err(ProbeFailure::Unreachable),
        };
        Err(ProbeFailure::NotMade(obstacle))
    }

    /// Whether any of tor's listeners has `NoOnionTraffic`.
    async fn bars_onions(&self) -> bool {
        let lines = self.tor.option("SocksPort __SocksPort").await.unwrap_or_default();
        lines.iter().any(|line| line.to_ascii_lowercase().contains("nooniontraffic"))
    }

    /// Asks tor whether it is in a state to reach anybody. A tor that does not know a question passes it.
    pub async fn confirm_tor_works(&self) -> Result<(), Obstacle> {
        let asking = async {
            tokio::try_join!(
                self.tor.info("network-liveness"),
                self.tor.info("status/circuit-established"),
                self.tor.info("status/enough-dir-info"),
            )
        };
        let Ok(Ok(answers)) = timeout(TIME_FOR_TORS_STATE, asking).await else {
            return Err(Obstacle::TorSilent);
        };
        let answers: [Option<String>; 3] = answers.into();
        if answers.iter().flatten().any(|answer| answer == "down" || answer == "0") {
            return Err(Obstacle::TorOffline);
        }
        Ok(())
    }
}

/// Whether another listener might do better.
fn is_about_listener(obstacle: Obstacle) -> bool {
    matches!(obstacle, Obstacle::SocksHangsUp | Obstacle::NoOnionTraffic | Obstacle::NoSocksListener)
}
