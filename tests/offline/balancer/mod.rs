//! The balancer's decisions, in simulated time.

mod backend_status;
mod backlog;
mod backups;
mod copied_points;
mod delegations;
mod fetches;
mod generations;
mod health_checks;
mod joining;
mod like_tor;
mod ob_config;
mod outstanding;
mod precautions;
mod probe_circuits;
mod publication;
mod reachability;
mod replicas;
mod restarts;
mod restricted_discovery;
mod services;
mod shares;
mod slow_network;
mod survey;
mod takeover_counter;
mod uploads;
mod withdrawal;
