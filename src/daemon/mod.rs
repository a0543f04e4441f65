//! The one loop that feeds the balancer its inputs and performs its actions.

mod changes;
mod endpoints;
mod lifecycle;
mod main_loop;
mod status_line;
mod systemd;

pub use endpoints::{Layered, Places};
pub use lifecycle::{Options, Tor, run};
