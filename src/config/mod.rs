//! From what the operator wrote to what is wanted. Any onionbalance file is a complete configuration.
//!
//! 1. `schema` holds the structs that the config file, a backend list and the annotation are read into. It is the
//!    reference for every key.
//! 2. `config_file`, `list` and `annotation` check the values, and give a [`Config`] or a list's [`Candidate`]s.
//! 3. [`resolve`] joins a [`Config`] with what has been [`Discovered`], and with the [`Overrides`], into
//!    the [`WantedState`].

mod address;
mod annotation;
mod config_file;
mod digest;
mod discover;
mod files;
mod health_check;
mod http_check;
mod instance;
mod joined;
pub mod key_file;
mod list;
mod overrides;
mod parsed;
mod plain_list;
mod problems;
mod resolve;
mod schema;
mod scope;
mod service;
mod strays;
mod tenant;
mod values;
mod wanted;
mod yaml;

pub use address::{parse_address, parse_address_from};
pub use annotation::{ANNOTATION, Annotation};
pub use config_file::{overrides_location_in, parse_config, status_socket_in};
pub use digest::Digest;
pub use discover::parse_dns;
pub use discover::{AddressSource, Discover, JOIN_PORT};
pub use files::{KeyFiles, MAX_SECRET, MAX_TEXT, ReadError, decode_text, is_litter, read_file, read_secret};
pub use http_check::{Host, HttpCheck, Quoting, StatusSet};
pub use joined::{Ailment, ConfirmedUpload, Frontends, JoinState, Joined, Origin, Standing};
pub use list::parse_list;
pub use overrides::{
    BackendOverrides, OVERRIDE_WEIGHTS, Overrides, OverridesError, OverridesLocation, ServiceOverrides,
};
pub use parsed::{Candidate, Config, ServiceConfig, ServiceOptions, Source};
pub use problems::{ConfigError, Warnings};
pub use resolve::{Discovered, resolve, serving_both};
pub use strays::{Stray, find_strays};
pub use tenant::parse_tenant_annotation;
pub use values::{clean_name, parse_interval, parse_listen, parse_object_name};
pub use wanted::{
    AdminState, CheckAddress, Generation, HealthCheck, Named, Overridden, Publicity, Tier, Transport, Via,
    WantedBackend, WantedService, WantedState,
};
