//! Everything that needs no running tor.

#[path = "../support/mod.rs"]
mod support;
#[path = "../world/mod.rs"]
mod world;

mod backend;
mod bad_input;
mod balancer;
mod busy_files;
mod check;
mod circuits;
mod config_forms;
mod control_port;
mod departed_hsdirs;
mod endpoints;
mod fail_closed;
mod field_cases;
mod health;
mod http_check_settings;
mod http_checks;
mod init;
mod joining;
mod keys;
mod layers;
mod limits;
mod monitoring;
mod ob_config;
mod operate;
mod own_faults;
mod packaging;
mod probes;
mod promises;
mod real_tor_fixtures;
mod reloads;
mod revision_counter;
mod service_manager;
mod soak_verdict;
mod stalled_output;
mod status;
mod transient_faults;
mod wanted_state;
