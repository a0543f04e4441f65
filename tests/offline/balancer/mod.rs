//! The balancer's decisions, in simulated time.

mod delivering;
mod fetching;
mod publishing;
