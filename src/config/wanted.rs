//! What the daemon should publish: every service, with all its backends and clients filled in.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::discover::Discover;
use super::http_check::HttpCheck;
use super::joined::{JoinState, Joined, Origin};
use super::overrides::BackendOverrides;
use crate::crypto::{ClientKey, CounterKind, FrontendKey, OnionAddress};
use crate::descriptor::{Audience, MAX_POINTS};

#[derive(Clone, Debug, PartialEq)]
pub struct WantedState {
    pub generation: Generation,
    pub status_socket: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    /// `None` leaves it to the balancer.
    pub refresh_interval: Option<Duration>,
    /// `None` where the settings come from no file.
    pub overrides_file: Option<PathBuf>,
    /// A service that has not changed keeps its `Arc`, so that nobody has to compare or apply it again.
    pub services: Vec<Arc<WantedService>>,
}

/// Numbers the wanted states of one run of the daemon, from 1. Each that differs from the last has the next number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u64);

impl Generation {
    pub const FIRST: Self = Self(1);
}

impl WantedState {
    pub fn new(services: Vec<WantedService>) -> Self {
        Self {
            generation: Generation::FIRST,
            status_socket: None,
            listen: None,
            refresh_interval: None,
            overrides_file: None,
            services: services.into_iter().map(Arc::new).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct WantedService {
    pub key: Arc<FrontendKey>,
    pub name: Option<Arc<str>>,
    /// No address twice, and never the service's own.
    pub backends: Vec<WantedBackend>,
    /// Those that must not be listed, since they serve both a public and a private service.
    pub barred: Vec<OnionAddress>,
    /// Where the config has it look for backends that join.
    pub discover: Option<Arc<Discover>>,
    pub max_points: usize,
    pub health_check: Option<Arc<HealthCheck>>,
    pub audience: Audience,
    pub publicity: Publicity,
    /// A client's file beside its key, in a folder that no service names.
    pub stray_client: Option<Arc<Path>>,
    pub counter_kind: CounterKind,
    /// Its descriptors are to list nothing.
    pub is_withdrawn: bool,
    /// The overrides file is missing, or does not show that it is whole.
    pub may_lack_overrides: bool,
}

impl WantedService {
    pub fn new(key: Arc<FrontendKey>, backends: Vec<WantedBackend>) -> Self {
        Self {
            key,
            name: None,
            backends,
            barred: Vec::new(),
            discover: None,
            max_points: MAX_POINTS,
            health_check: None,
            audience: Audience::Everyone,
            publicity: Publicity::Unstated,
            counter_kind: CounterKind::default(),
            is_withdrawn: false,
            stray_client: None,
            may_lack_overrides: false,
        }
    }

    /// What the overrides keep from visitors: the service itself if it is withdrawn, and then its drained backends.
    pub fn withheld(&self) -> Vec<OnionAddress> {
        let drained = self.backends.iter().filter(|backend| backend.overrides().drain == Some(true));
        let itself = self.is_withdrawn.then(|| self.key.address());
        itself.into_iter().chain(drained.map(|backend| backend.address)).collect()
    }

    pub fn frontend(&self) -> Named {
        Named { address: self.key.address(), name: self.name.clone() }
    }
}

/// What the setting `public` says. Only the operator's word opens a service that has been private.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Publicity {
    Declared,
    Denied,
    #[default]
    Unstated,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WantedBackend {
    pub address: OnionAddress,
    pub name: Option<Arc<str>>,
    /// A drained backend keeps its weight. Only a drained one may have none.
    pub weight: u32,
    pub admin: AdminState,
    pub tier: Tier,
    pub check_address: Option<Arc<CheckAddress>>,
    pub client_key: Option<Arc<ClientKey>>,
    pub overridden: Option<Arc<Overridden>>,
    pub origin: Origin,
}

/// What the overrides say of a backend, and what it would have without them.
#[derive(Debug, PartialEq, Eq)]
pub struct Overridden {
    pub by: BackendOverrides,
    pub weight_in_files: u32,
    pub admin_in_files: AdminState,
}

impl WantedBackend {
    pub fn overrides(&self) -> BackendOverrides {
        self.overridden.as_ref().map(|overridden| overridden.by).unwrap_or_default()
    }

    /// They take the place of any that it had.
    pub fn set_overrides(&mut self, by: BackendOverrides) {
        if let Some(earlier) = self.overridden.take() {
            self.weight = earlier.weight_in_files;
            self.admin = earlier.admin_in_files;
        }
        if by == BackendOverrides::default() {
            return;
        }
        self.overridden =
            Some(Arc::new(Overridden { by, weight_in_files: self.weight, admin_in_files: self.admin }));
        self.weight = by.weight.unwrap_or(self.weight);
        match by.drain {
            Some(true) => self.admin = AdminState::Drained,
            Some(false) => {
                self.admin = AdminState::Active;
                // The files may have drained it with `weight: 0`.
                self.weight = self.weight.max(1);
            }
            None => {}
        }
    }

    /// Its weight, or zero while it is drained.
    pub fn effective_weight(&self) -> u32 {
        match self.admin {
            AdminState::Active => self.weight,
            AdminState::Drained => 0,
        }
    }

    pub fn joined(&self) -> Option<&Arc<Joined>> {
        match &self.origin {
            Origin::Listed => None,
            Origin::Joined(joined) | Origin::ListedAndJoined(joined) => Some(joined),
        }
    }

    pub fn join_state(&self) -> Option<JoinState> {
        self.joined().map(|joined| joined.state)
    }

    pub fn is_coming_or_going(&self) -> bool {
        matches!(
            self.join_state(),
            Some(JoinState::Starting | JoinState::Undecided | JoinState::Leaving | JoinState::Left)
        )
    }

    /// One that is coming or going has drained itself, whatever the operator has set.
    pub fn effective_admin(&self) -> AdminState {
        if self.is_coming_or_going() { AdminState::Drained } else { self.admin }
    }

    pub fn is_active(&self) -> bool {
        self.effective_admin() == AdminState::Active
    }

    pub fn named(&self) -> Named {
        Named { address: self.address, name: self.name.clone() }
    }
}

impl From<OnionAddress> for WantedBackend {
    fn from(address: OnionAddress) -> Self {
        Self {
            address,
            name: None,
            weight: 1,
            admin: AdminState::Active,
            tier: Tier::Primary,
            check_address: None,
            client_key: None,
            overridden: None,
            origin: Origin::Listed,
        }
    }
}

/// Whether the operator wants new visitors sent to a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AdminState {
    Active,
    Drained,
}

/// A backup is listed only while no primary backend can serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    Primary,
    Backup,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CheckAddress {
    /// A name, or an IP address without brackets.
    pub host: String,
    /// In place of the check's own.
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HealthCheck {
    pub via: Via,
    pub port: u16,
    pub transport: Transport,
    /// Without it, a connection is enough.
    pub http: Option<HttpCheck>,
    /// From the start of one probe to that of the next.
    pub interval: Duration,
    pub timeout: Duration,
    pub fall: u32,
    pub rise: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Via {
    Tor,
    Direct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Plain,
    /// With any certificate.
    Tls,
}

impl HealthCheck {
    /// A dead backend fails within `interval + fall × timeout`: 50 s through tor, and 8 s directly. Through tor a
    /// slow first connection has those 40 s too, since tor goes on building its circuit between probes.
    pub fn new(via: Via) -> Self {
        let through_tor = Self {
            via,
            port: 80,
            transport: Transport::Plain,
            http: None,
            interval: Duration::from_secs(10),
            timeout: Duration::from_secs(20),
            fall: 2,
            rise: 2,
        };
        match via {
            Via::Tor => through_tor,
            Via::Direct => Self {
                interval: Duration::from_secs(2),
                timeout: Duration::from_secs(2),
                fall: 3,
                ..through_tor
            },
        }
    }
}

/// An address, and what the operator calls it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub address: OnionAddress,
    pub name: Option<Arc<str>>,
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} ({})", self.address),
            None => self.address.fmt(f),
        }
    }
}
