//! The balancer's decisions, in simulated time.

mod delegations;
mod fetches;
mod health_checks;
mod publication;
mod replicas;
mod restricted_discovery;
mod shares;
mod slow_network;
mod uploads;
