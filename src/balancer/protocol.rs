//! What passes between the balancer and whoever drives it.

use std::fmt;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use zeroize::Zeroizing;

use super::Notice;
use super::plan::DescriptorContent;
use crate::config::{CheckAddress, HealthCheck};
use crate::crypto::{BlindedId, ClientKey, OnionAddress, RelayId};
use crate::descriptor::{DescriptorError, DescriptorSigner, Listing};
use crate::directory::NetworkView;

/// News from tor and from probes. Addresses are bare keys, since they may be any controller's and are only looked up.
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
    Probed {
        id: ProbeId,
        result: Result<(), ProbeFailure>,
    },
}

pub enum Action {
    Fetch { address: OnionAddress, hsdir: RelayId },
    Upload(Order),
    Probe(Probe),
    Report(Notice),
}

/// An upload that is decided but not yet signed, so that any thread can do that.
pub struct Order {
    pub(super) tag: OnionAddress,
    pub(super) hsdirs: Vec<RelayId>,
    pub(super) signer: Arc<DescriptorSigner>,
    pub(super) page: Arc<DescriptorContent>,
    pub(super) revision: u64,
    pub(super) seed: Zeroizing<[u8; 32]>,
}

impl Order {
    pub fn listing(&self) -> &Listing {
        &self.page.listing
    }

    pub fn sign(self) -> Upload {
        let text = self.signer.build(self.listing(), self.revision, &mut StdRng::from_seed(*self.seed));
        Upload { tag: self.tag, hsdirs: self.hsdirs, text }
    }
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

/// Answer it with [`Input::Probed`] within the rule's timeout.
#[derive(Debug)]
pub struct Probe {
    pub id: ProbeId,
    pub target: Target,
    pub rule: Arc<HealthCheck>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbeId {
    pub service: OnionAddress,
    pub backend: OnionAddress,
    pub(super) serial: u64,
}

#[derive(Debug)]
pub enum Target {
    Onion(OnionAddress, Option<Arc<ClientKey>>),
    Direct(Arc<CheckAddress>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeFailure {
    #[error("the connection is refused")]
    Refused,
    #[error("it cannot be reached")]
    Unreachable,
    #[error("its check-address does not resolve")]
    Unresolved,
    #[error("no answer in time")]
    Timeout,
    #[error("it answers with HTTP {0}")]
    Status(u16),
    #[error("it gives no HTTP answer")]
    NotHttp,
    /// A fault on our side, which says nothing about the backend.
    #[error("the probe could not be made")]
    NotMade,
}
