//! The balancer's decisions, in simulated time.

mod checking;
mod delegating;
mod delivering;
mod fetching;
mod publishing;
mod replicas;
mod restricting;
mod sharing;
