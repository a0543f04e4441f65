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
