//! What the operator wrote, with every value checked. It names sources of backends and folders of clients, and
//! knows nothing of what they hold.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::discover::Discover;
use super::overrides::OverridesLocation;
use super::wanted::{AdminState, CheckAddress, HealthCheck, Publicity, Tier, WantedBackend};
use crate::crypto::{ClientKey, CounterKind, FrontendKey, OnionAddress};

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub status_socket: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub refresh_interval: Option<Duration>,
    /// `None` where the settings come from no file.
    pub overrides: Option<OverridesLocation>,
    /// No two have the same key.
    pub services: Vec<ServiceConfig>,
}

#[derive(Clone, Debug)]
pub struct ServiceConfig {
    pub key: Arc<FrontendKey>,
    pub options: ServiceOptions,
    /// The backends that the config itself lists.
    pub instances: Vec<Candidate>,
    /// Where its other backends come from.
    pub sources: Vec<Source>,
}

/// What a service may have besides its key and its backends.
#[derive(Clone, Debug, Default)]
pub struct ServiceOptions {
    pub name: Option<Arc<str>>,
    pub max_points: Option<usize>,
    pub health_check: Option<Arc<HealthCheck>>,
    /// The folder of authorized clients.
    pub clients_from: Option<PathBuf>,
    pub publicity: Publicity,
    /// Where the key was read, so that discovery can look beside it.
    pub key_path: Option<PathBuf>,
    /// What it has found there: a client's file, in a folder that no service names.
    pub stray_client: Option<Arc<Path>>,
    pub counter_kind: CounterKind,
    /// For backends whose source gives only a name and an address.
    pub by_backend_name: Vec<NamedOptions>,
}

/// Where backends are discovered. Each has a provider in `discovery`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// `instances-from`: a list file, or a folder of them. A list that names `frontend` is broken.
    List { frontend: OnionAddress, path: Arc<Path> },
    /// `discover`: the backends that join for `frontend`.
    Join { frontend: OnionAddress, discover: Arc<Discover> },
    /// The status of the OnionBalancedService that this pod serves.
    BalancedService,
    /// The pods that the controller runs for `frontend`, which join.
    Pods { frontend: OnionAddress },
}

impl Source {
    pub(super) fn discover(&self) -> Option<&Arc<Discover>> {
        if let Self::Join { discover, .. } = self { Some(discover) } else { None }
    }
}

/// A backend as the config or a source gives it. Another may have the same address.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub backend: WantedBackend,
    /// Where it stands, if it comes from a file.
    pub(super) place: Option<Place>,
}

impl Candidate {
    /// The warning for an entry that has the address of `first`, if both are from files.
    pub(super) fn repeats(&self, first: &Self) -> Option<String> {
        let place = self.place.as_ref()?;
        let first_place = first.place.as_ref()?;
        let ignored = &self.backend;
        let kept = &first.backend;
        let differences = [
            ("`weight`", ignored.weight != kept.weight),
            ("`drain`", ignored.admin != kept.admin),
            ("`backup`", ignored.tier != kept.tier),
            ("`check-address`", ignored.check_address != kept.check_address),
            ("`client-key`", ignored.client_key != kept.client_key),
        ];
        let keys: Vec<_> =
            differences.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect();
        let mut warning = format!(
            "{place}: {} is listed twice and counts once, as in {}, line {}",
            ignored.address, first_place.document, first_place.line
        );
        if !keys.is_empty() {
            warning += &format!(", which gives it another {}; remove one of the two", keys.join(" and "));
        }
        Some(warning)
    }
}

impl From<WantedBackend> for Candidate {
    fn from(backend: WantedBackend) -> Self {
        Self { backend, place: None }
    }
}

#[derive(Clone, Debug)]
pub(super) struct BackendOptions {
    pub weight: Option<u32>,
    pub admin: AdminState,
    pub tier: Tier,
    pub check_address: Option<Arc<CheckAddress>>,
    pub client_key: Option<Arc<ClientKey>>,
}

impl Default for BackendOptions {
    fn default() -> Self {
        Self {
            weight: None,
            admin: AdminState::Active,
            tier: Tier::Primary,
            check_address: None,
            client_key: None,
        }
    }
}

impl BackendOptions {
    pub fn apply_to(&self, backend: &mut WantedBackend) {
        backend.weight = self.weight.unwrap_or(backend.weight);
        if self.admin == AdminState::Drained || backend.weight == 0 {
            backend.admin = AdminState::Drained;
        }
        backend.tier = self.tier;
        backend.check_address = self.check_address.clone();
        backend.client_key = self.client_key.clone();
    }
}

#[derive(Clone, Debug)]
pub struct NamedOptions {
    pub(super) name: String,
    pub(super) options: BackendOptions,
    pub(super) place: Place,
}

/// What leads a message: "config.yaml, line 7: service 1, instance 3".
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub document: Arc<str>,
    pub line: u32,
    /// Empty at the top of a document.
    pub within: Box<str>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.document, self.line)?;
        if !self.within.is_empty() {
            write!(f, ": {}", self.within)?;
        }
        Ok(())
    }
}
