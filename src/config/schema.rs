//! Every key that an operator may write. To add one, give it a field here and check its value where the struct is
//! used. Unknown keys are reported against these fields.

use serde::Deserialize;
use serde::de::{MapAccess, SeqAccess};

use super::yaml::{Entries, Mapping, Number, Overlay, Scalar, Setting, Shape, Text, overlay};

/// The top of the config file.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct ConfigFile {
    pub services: Setting<Vec<Setting<Mapping<Service>>>>,
    /// A path, taken from the working directory as onionbalance takes it.
    pub status_socket_location: Setting<Text>,
    /// The address of the HTTP port, or just its number.
    pub listen: Setting<Number>,
    pub refresh_interval: Setting<Number>,
    /// The path of the overrides file, from the config's folder.
    pub overrides: Setting<Text>,
}

overlay!(ConfigFile { services, status_socket_location, listen, refresh_interval, overrides });

/// Paths here and below start from the folder of the file that has them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Service {
    /// The path of the frontend's secret key, or of a delegation.
    pub key: Setting<Text>,
    pub name: Setting<Text>,
    pub instances: Setting<Vec<Setting<Instance>>>,
    /// The path of a backend list, or of a folder of them.
    pub instances_from: Setting<Text>,
    pub discover: Setting<Mapping<Discover>>,
    pub max_intro_points: Setting<Number>,
    pub health_check: Setting<Mapping<HealthCheck>>,
    /// The path of a folder of `.auth` files.
    pub authorized_clients: Setting<Text>,
    pub public: Setting<Number>,
    /// `onionbalance` or `tor`.
    pub revision_counter: Setting<Text>,
}

overlay!(Service {
    key,
    name,
    instances,
    instances_from,
    discover,
    max_intro_points,
    health_check,
    authorized_clients,
    public,
    revision_counter
});

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Discover {
    /// A name, with or without a port.
    pub dns: Setting<Text>,
    /// `NAMESPACE/SERVICE`.
    pub endpoint_slices: Setting<Text>,
    pub secret_file: Setting<Text>,
}

overlay!(Discover { dns, endpoint_slices, secret_file });

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct HealthCheck {
    /// `tor` or `direct`.
    pub via: Setting<Text>,
    pub port: Setting<Number>,
    pub tls: Setting<Number>,
    pub path: Setting<Text>,
    pub host: Setting<Text>,
    pub expect_status: Setting<Statuses>,
    pub expect_body: Setting<Text>,
    pub interval: Setting<Number>,
    pub timeout: Setting<Number>,
    pub fall: Setting<Number>,
    pub rise: Setting<Number>,
}

overlay!(HealthCheck {
    via,
    port,
    tls,
    path,
    host,
    expect_status,
    expect_body,
    interval,
    timeout,
    fall,
    rise
});

/// Codes and ranges of them, in one value with commas or in a list.
pub(super) enum Statuses {
    Single(Text),
    List(Vec<Setting<Text>>),
}

impl Shape for Statuses {
    fn from_scalar(scalar: Scalar) -> Option<Self> {
        Text::from_scalar(scalar).map(Self::Single)
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Option<Self>, A::Error> {
        Ok(Vec::from_list(list)?.map(Self::List))
    }
}

/// An entry under `instances`, or in a backend list.
pub(super) enum Instance {
    Address(Text),
    Backend(Mapping<Backend>),
}

impl Shape for Instance {
    fn from_scalar(scalar: Scalar) -> Option<Self> {
        Text::from_scalar(scalar).map(Self::Address)
    }

    fn from_mapping<'de, A: MapAccess<'de>>(mapping: A) -> Result<Option<Self>, A::Error> {
        Ok(Mapping::from_mapping(mapping)?.map(Self::Backend))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Backend {
    pub address: Setting<Text>,
    pub name: Setting<Text>,
    pub weight: Setting<Number>,
    pub drain: Setting<Number>,
    pub backup: Setting<Number>,
    pub check_address: Setting<Text>,
    /// The path of an `.auth_private` file.
    pub client_key: Setting<Text>,
}

overlay!(Backend { address, name, weight, drain, backup, check_address, client_key });

/// The top of a backend list in YAML or JSON. A list of one may also be just a [`Backend`].
pub(super) enum ListFile {
    Bare(Vec<Setting<Instance>>),
    Keyed(Mapping<KeyedList>),
}

impl Shape for ListFile {
    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Option<Self>, A::Error> {
        Ok(Vec::from_list(list)?.map(Self::Bare))
    }

    fn from_mapping<'de, A: MapAccess<'de>>(mapping: A) -> Result<Option<Self>, A::Error> {
        Ok(Mapping::from_mapping(mapping)?.map(Self::Keyed))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct KeyedList {
    pub instances: Setting<Vec<Setting<Instance>>>,
}

overlay!(KeyedList { instances });

/// The annotation `onionbraid/config`. It has no `instances-from`, whose errors quote the file: that would show any
/// file of the pod in an Event.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Annotation {
    pub name: Setting<Text>,
    pub max_intro_points: Setting<Number>,
    pub health_check: Setting<Mapping<HealthCheck>>,
    pub authorized_clients: Setting<Text>,
    pub public: Setting<Number>,
    pub revision_counter: Setting<Text>,
    /// By the backend's name in the status.
    pub backends: Setting<Entries<Mapping<NamedBackend>>>,
    pub refresh_interval: Setting<Number>,
    pub status_configmap: Setting<Text>,
}

overlay!(Annotation {
    name,
    max_intro_points,
    health_check,
    authorized_clients,
    public,
    revision_counter,
    backends,
    refresh_interval,
    status_configmap
});

/// A [`Backend`] whose address and name come from elsewhere.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct NamedBackend {
    pub weight: Setting<Number>,
    pub drain: Setting<Number>,
    pub backup: Setting<Number>,
    pub check_address: Setting<Text>,
    pub client_key: Setting<Text>,
}

overlay!(NamedBackend { weight, drain, backup, check_address, client_key });
