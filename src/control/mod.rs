//! tor's control port: logging in, following the directory, fetching and uploading, and doing it all again
//! after a lost connection. Also a tor of our own, as a child process, and the events of a backend's tor.

mod child;
mod client;
mod command;
mod endpoint;
mod events;
mod follow;
mod limit;
mod login;
mod microdescs;
mod outbound;
mod reconnect;
mod service_watch;
mod session;
mod silence;
mod throwaway_key;
mod torrc;
mod wire;

pub use child::{ChildError, OwnTor, Supervisor, TorFolder, quoted_path};
pub use client::Client;
pub use command::SessionError;
pub use endpoint::Endpoint;
pub use follow::Follower;
pub use login::{Access, Login, LoginError, Stream};
pub use reconnect::maintain;
pub use service_watch::{CircuitId, ServiceReport, watch_service};
pub use session::{Session, TorEvent};
pub use torrc::{Forbidden, read_torrc};
