//! What a cluster's operator sees: Events on the OnionBalancedService, and a ConfigMap of our own.

mod config_map;
mod event_writer;
mod events;
mod observer;

pub use observer::observer;
