//! The companion of a backend's application: it configures a tor for it, runs that tor, and keeps it forwarding to
//! wherever the application is. It also tells balancers how it is, and leaves without costing a visit.
//!
//! `lifecycle` runs tor. Beside it, the tasks of `companion` gather the `facts` from `own_tor` and `target_check`, and
//! `join_port` announces them. What the `balancers` report back decides the pace of `leaving`.

mod balancers;
mod borrowing;
mod companion;
mod facts;
mod identity;
mod join_port;
mod kept_guards;
mod leaving;
mod lifecycle;
mod own_tor;
mod port;
mod privacy;
mod secret_file;
mod target_check;
mod targets;
mod torrc;
mod uploads;

pub use companion::JoinOptions;
pub use kept_guards::GuardStore;
pub use leaving::{LeaveTimes, TIME_TO_FINISH};
pub use lifecycle::{Backend, Options};
pub use port::VirtualPort;
pub use torrc::read_further_settings;
