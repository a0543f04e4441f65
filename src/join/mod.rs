//! The connection from a balancer to a backend. `docs/reference/formats.md` has the protocol.
//!
//! `handshake` opens it with the Noise protocol, `channel` carries the `messages` of both sides for as long as both
//! keep speaking, `proof` shows who the backend is, and `error` says why the connection was refused or has ended.

mod channel;
mod error;
mod handshake;
mod messages;
mod proof;

pub use channel::Channel;
pub use error::JoinError;
pub use handshake::{accept, connect};
pub use messages::{Announcement, Hello, Report, State, WithGuards};
pub use proof::{Attested, Claim, Proven, Prover};
