//! What a backend has announced over its join connection, and what it is told in return.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::crypto::{BlindedId, RelayId};

/// How a backend has come to be wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The config, a list or an object names it.
    Listed,
    Joined(Arc<Joined>),
    /// It has the settings of its entry, and the state that it announces.
    ListedAndJoined(Arc<Joined>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub state: JoinState,
    /// The latest of each of its descriptors.
    pub uploads: Vec<ConfirmedUpload>,
    /// `None` if it has only one.
    pub frontends: Option<Frontends>,
}

/// What a backend with several frontends has been told of them by their balancers. These names are part of the join
/// protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frontends {
    Public,
    Private,
    /// A visitor of a public one could ask the application for a private one.
    Mixed,
    /// It has not been told of each, so they may be mixed.
    #[serde(other)]
    Unknown,
}

impl Joined {
    /// One that is leaving is unlisted anyway, and waits to hear of that.
    pub fn is_mixed(&self) -> bool {
        self.frontends == Some(Frontends::Mixed)
            && !matches!(self.state, JoinState::Leaving | JoinState::Left)
    }

    /// It could be listed, and may be mixed without knowing it. That is so too just after a service has become public.
    pub fn is_undecided(&self, is_service_private: bool) -> bool {
        let is_in_doubt = match self.frontends {
            Some(Frontends::Unknown) => true,
            Some(Frontends::Private) => !is_service_private,
            Some(Frontends::Public | Frontends::Mixed) | None => false,
        };
        is_in_doubt && matches!(self.state, JoinState::Ready | JoinState::Unwell(_) | JoinState::Lost)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinState {
    /// Its tor has yet to publish. Any descriptor that HSDirs have of it is from an earlier tor.
    Starting,
    Ready,
    Unwell(Ailment),
    Leaving,
    /// It was leaving, and its connection has ended. That matters only if a list names it too.
    Left,
    /// Its connection is gone, and the fault does not seem to be on our side.
    Lost,
    /// It has yet to learn that its frontends are all public or all private.
    Undecided,
}

/// Why a backend is unwell. These names are part of the join protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Ailment {
    TargetSilent {
        virtual_port: u16,
    },
    TorSilent,
    NoIntroductionPoints,
    /// One that only a later version knows.
    #[serde(other)]
    Other,
}

impl fmt::Display for Ailment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TargetSilent { virtual_port } => {
                write!(f, "the target of its port {virtual_port} takes no connection")
            }
            Self::TorSilent => f.write_str("its tor does not answer"),
            Self::NoIntroductionPoints => f.write_str("its tor has no introduction points"),
            Self::Other => f.write_str("its log has the cause"),
        }
    }
}

/// A backend's word that HSDirs have stored a new descriptor of it. It only says when and where to fetch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfirmedUpload {
    /// It differs for each round of uploads.
    pub id: u64,
    pub blinded: BlindedId,
    pub hsdirs: Vec<RelayId>,
}

/// How far a balancer has acted on a backend's state. These names are part of the join protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    #[default]
    Pending,
    /// It is up, and the HSDirs have confirmed a selection that has taken it into account.
    Accepted,
    /// It is leaving, and the HSDirs no longer list it.
    Released,
}
