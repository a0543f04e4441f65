//! What a cluster's operator sees: Events on the OnionBalancedService, and a ConfigMap of our own.

mod agreement;
mod config_map;
mod event_writer;
mod events;
mod observer;
mod tally;

pub use observer::observer;
