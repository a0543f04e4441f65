//! The balancer's decisions, in simulated time.

mod health_checks;
mod delegations;
mod uploads;
mod fetches;
mod publication;
mod replicas;
mod restricted_discovery;
mod shares;
