//! What passes between the balancer and whoever drives it.

use std::fmt;
use std::sync::Arc;

use super::Notice;
use crate::crypto::{BlindedId, OnionAddress, RelayId};
use crate::descriptor::DescriptorError;
use crate::directory::NetworkView;

/// News from tor. Addresses are bare keys, since they may be any controller's and are only looked up.
#[derive(Debug)]
pub enum Input {
    /// tor is ready for requests, and this is how it sees the network now.
    Network(Arc<NetworkView>),
    /// The connection is lost, and with it the answers to all open requests.
    Disconnected,
    Fetched {
        address: [u8; 32],
        hsdir: RelayId,
        /// The key that was asked for, if tor says.
        blinded: Option<BlindedId>,
        result: Result<Vec<u8>, FetchFailure>,
    },
    Uploaded {
        tag: [u8; 32],
        hsdir: RelayId,
        result: Result<(), UploadFailure>,
    },
    /// tor refused the command, so nothing was sent to any of its HSDirs.
    UploadRefused {
        tag: [u8; 32],
        failure: UploadFailure,
    },
}

#[derive(Debug)]
pub enum Action {
    Fetch { address: OnionAddress, hsdir: RelayId },
    Upload(Upload),
    Report(Notice),
}

#[derive(Debug)]
pub struct Upload {
    /// A throwaway address for tor to label its events with. tor's `UPLOADED` names no descriptor, so with the
    /// real address two periods, two revisions or another controller's upload could not be told apart.
    pub tag: OnionAddress,
    pub hsdirs: Vec<RelayId>,
    pub text: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FetchFailure {
    NotFound,
    /// The HSDir holds a lower revision than one already seen.
    Outdated,
    /// Our own checks failed.
    Invalid(DescriptorError),
    /// tor's checks failed.
    Garbled,
    /// tor or the HSDir turned the request down.
    Refused,
    Unanswered,
}

impl FetchFailure {
    /// It says nothing about the backend.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Refused | Self::Unanswered)
    }
}

impl fmt::Display for FetchFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound => f.write_str("no descriptor found"),
            Self::Outdated => f.write_str("only an older descriptor found"),
            Self::Invalid(error) => write!(f, "unusable descriptor: {error}"),
            Self::Garbled => f.write_str("tor rejected the descriptor"),
            Self::Refused => f.write_str("request refused"),
            Self::Unanswered => f.write_str("no answer"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UploadFailure {
    /// The HSDir said no, most often because it holds a revision that is not lower.
    Rejected,
    /// tor does not know one of the HSDirs.
    UnknownRelay,
    /// tor or the HSDir gave some other error.
    Failed,
    Unanswered,
}
