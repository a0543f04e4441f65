//! A command on its way to tor, with whoever waits for its reply.

use std::io;

use super::limit::Limit;
use super::wire::DataLines;
use crate::balancer::Input;
use crate::crypto::RelayId;

pub(super) const OK: u16 = 250;
/// For a command that tor does not have, and from a filter for one that it does not allow.
pub(super) const NO_SUCH_COMMAND: u16 = 510;
/// tor knows the key, and has no value for it now.
pub(super) const UNAVAILABLE: u16 = 551;
pub(super) const UNKNOWN: u16 = 552;

pub(super) struct Command {
    pub bytes: Vec<u8>,
    pub recipient: Box<dyn Recipient>,
    /// It is sent only if tor's consensus lists this relay. Otherwise its recipient gets [`UNKNOWN`].
    pub needs_relay: Option<RelayId>,
}

/// Takes one reply as it streams in.
pub(super) trait Recipient: Send {
    /// Every line, the last included.
    fn line(&mut self, _text: &str) {}
    /// Whole lines of the data block that the last line opened.
    fn data(&mut self, _lines: DataLines<'_>) {}
    /// Returns what the balancer should hear of it.
    fn end(self: Box<Self>, code: u16) -> Option<Input>;
}

/// Why a command failed, or the connection ended.
#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("tor stopped answering")]
    Silent,
    #[error("tor answered `{0}` with error {1}")]
    Refused(&'static str, u16),
    #[error("tor has DisableNetwork set")]
    NetworkDisabled,
    /// The connection is still good.
    #[error(transparent)]
    Limited(#[from] Limit),
}
