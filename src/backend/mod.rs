//! The companion of a backend's application: it configures a tor for it, runs that tor, and keeps it forwarding to
//! wherever the application is.

mod identity;
mod lifecycle;
mod port;
mod targets;
mod torrc;

pub use lifecycle::{Backend, Options};
pub use port::VirtualPort;
