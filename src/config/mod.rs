//! From what the operator wrote to what is wanted. Any onionbalance file is a complete configuration.
//!
//! 1. `schema` holds the structs that the config file, a backend list and the annotation are read into. It is the
//!    reference for every key.
//! 2. `config_file`, `list` and `annotation` check the values, and give a [`Config`] or a list's [`Candidate`]s.
//! 3. [`resolve`] joins a [`Config`] with what has been [`Discovered`] into the [`WantedState`].

mod address;
mod annotation;
mod config_file;
mod files;
mod instance;
mod list;
mod parsed;
mod plain_list;
mod problems;
mod resolve;
mod schema;
mod scope;
mod service;
mod values;
mod wanted;
mod yaml;

pub use address::parse_address;
pub use annotation::{ANNOTATION, Annotation, parse_object_name};
pub use config_file::{parse_config, status_socket_in};
pub use files::{KeyFiles, MAX_SECRET, MAX_TEXT, ReadError, decode_text, is_litter, read_file, read_secret};
pub use list::parse_list;
pub use parsed::{Candidate, Config, ServiceConfig, ServiceOptions, Source};
pub use problems::{ConfigError, Warnings};
pub use resolve::{Discovered, resolve};
pub use values::{clean_name, parse_listen};
pub use wanted::{
    AdminState, CheckAddress, Generation, HealthCheck, Named, Tier, Via, WantedBackend, WantedService,
    WantedState,
};
