//! What passes between the balancer and whoever drives it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zeroize::Zeroizing;

use super::event::Event;
use super::failure::{ClientKeyFailure, FetchFailure, ProbeFailure, UploadFailure};
use super::plan::DescriptorContent;
use crate::config::{CheckAddress, HealthCheck};
use crate::crypto::{BlindedId, ClientId, ClientKey, OnionAddress, RelayId};
use crate::descriptor::{Audience, DescriptorSigner, Listing};
use crate::directory::NetworkView;

/// What tor or a probe has reported. Addresses are unchecked keys, since tor also reports on the requests of other
/// controllers, and they are only compared with our own.
#[derive(Debug)]
pub enum Input {
    /// tor is ready for requests, and this is how it sees the network now.
    Network(Arc<NetworkView>),
    /// The connection is lost, and with it the answers to all open requests.
    Disconnected,
    Fetched {
        address: [u8; 32],
        hsdir: RelayId,
        /// The key that was asked for, if tor says.
        blinded: Option<BlindedId>,
        result: Result<Vec<u8>, FetchFailure>,
    },
    Uploaded {
        tag: [u8; 32],
        hsdir: RelayId,
        result: Result<(), UploadFailure>,
    },
    /// tor refused the command, so nothing was sent to any of its HSDirs.
    UploadRefused {
        tag: [u8; 32],
        failure: UploadFailure,
    },
    ClientKeyAdded {
        address: OnionAddress,
        client: ClientId,
        result: Result<(), ClientKeyFailure>,
    },
    Visited {
        id: VisitId,
        result: Result<(), ProbeFailure>,
    },
    Probed {
        id: ProbeId,
        result: Result<(), ProbeFailure>,
    },
}

pub enum Action {
    /// Send `HSFETCH`.
    Fetch {
        address: OnionAddress,
        hsdir: RelayId,
    },
    /// Sign it, and send `HSPOST`.
    Upload(UnsignedUpload),
    Probe(Probe),
    /// Give tor a throwaway client key, unless it has somebody else's for the address, and answer with
    /// [`Input::ClientKeyAdded`].
    AddClientKey {
        address: OnionAddress,
        key: Arc<ClientKey>,
        /// Whom the site is for. The key opens it to all who can use that tor.
        site: Audience,
    },
    /// Take it away again if tor still has it, and with it the descriptor in tor's cache.
    RemoveClientKey {
        address: OnionAddress,
        key: Arc<ClientKey>,
    },
    Visit(Visit),
    Report(Event),
}

/// An upload that is decided. The signing is left to whoever sends it.
pub struct UnsignedUpload {
    pub purpose: UploadPurpose,
    pub(super) tag: OnionAddress,
    pub(super) hsdirs: Vec<RelayId>,
    pub(super) signer: Arc<DescriptorSigner>,
    pub(super) content: Arc<DescriptorContent>,
    pub(super) revision: u64,
    /// For the salts of the two encrypted layers.
    pub(super) seed: Zeroizing<[u8; 32]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UploadPurpose {
    /// For visitors to fetch.
    Publication,
    /// For our own tor to fetch, in order to check a backend's `ob_config`.
    ObConfig,
}

impl UnsignedUpload {
    pub fn listing(&self) -> &Listing {
        &self.content.listing
    }

    pub fn sign(self) -> Upload {
        let text = self.signer.build(self.listing(), self.revision, &mut StdRng::from_seed(*self.seed));
        Upload { tag: self.tag, hsdirs: self.hsdirs, text }
    }
}

#[derive(Debug)]
pub struct Upload {
    /// A throwaway address for tor to label its events with. tor's `UPLOADED` names no descriptor, so with the
    /// real address two periods, two revisions or another controller's upload could not be told apart.
    pub tag: OnionAddress,
    pub hsdirs: Vec<RelayId>,
    pub text: Vec<u8>,
}

/// One attempt to reach a backend. Answer it with [`Input::Probed`] within its time limit.
#[derive(Debug)]
pub struct Probe {
    pub id: ProbeId,
    pub target: Target,
    /// For the whole attempt. Once it is connected, the answer may take no longer than the rule's timeout either.
    pub time_limit: Duration,
    pub rule: Arc<HealthCheck>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProbeId {
    pub service: OnionAddress,
    pub backend: OnionAddress,
    pub(super) serial: u64,
}

#[derive(Debug)]
pub enum Target {
    Onion { address: OnionAddress, client_key: Option<Arc<ClientKey>>, login: Login },
    Direct(Arc<CheckAddress>),
}

/// The password to give tor's SOCKS listener. Connections with the same one share a circuit, and a new one gets a
/// new circuit. It is random, since tor and its circuits may outlive the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Login(u64);

impl Login {
    pub fn random(rng: &mut StdRng) -> Self {
        Self(rng.random())
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One connection through tor on a new circuit, with nothing sent. Answer it with [`Input::Visited`] within its
/// timeout.
#[derive(Debug)]
pub struct Visit {
    pub id: VisitId,
    pub address: OnionAddress,
    pub client_key: Option<Arc<ClientKey>>,
    pub port: u16,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VisitId {
    pub service: OnionAddress,
    /// No other connection has it, so the visit gets a circuit of its own.
    pub login: Login,
}
