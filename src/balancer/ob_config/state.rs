//! What the `ob_config` check has to say.

use crate::balancer::status::HealthState;

/// What is known of one backend under one frontend's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObConfigState {
    /// The service has no health check through tor.
    Unchecked,
    /// There is no verdict yet. The check is made once the backend passes its health check.
    Awaited,
    Passed,
    Failed,
    /// There is no verdict, and something keeps the check from giving one.
    Obstructed,
}

impl ObConfigState {
    /// A backend that visitors cannot reach is failing, whatever the probes of its own address show.
    pub(in crate::balancer) fn applied_to(self, probed: HealthState) -> HealthState {
        if self == Self::Failed { HealthState::Failing } else { probed }
    }
}

/// Why an attempt has shown nothing about a backend's `ob_config`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ObConfigObstacle {
    #[error("the network has no HSDir that is not responsible for the service")]
    NoSpareHsDir,
    #[error("the delegation has no key for the current period")]
    NoSigningKey,
    #[error("HSDirs do not store or return the descriptor that the check needs")]
    HsDirs,
    #[error("tor already has a client key for the service's address, which the check would displace")]
    ForeignClientKey,
    #[error("tor does not take the client key that the check needs")]
    ClientKeyRefused,
    #[error(
        "other users can reach one of tor's listeners, and would get into the private site during the check"
    )]
    SharedTor,
    #[error("something else keeps fetching the service's descriptor through the same tor")]
    OtherFetches,
    #[error("no connection can be made through tor's SOCKS listener")]
    NoSocks,
    #[error("a backend does not answer new connections reliably, even at its own address")]
    UnreliableBackend,
}

impl ObConfigObstacle {
    /// It is no matter of luck, so another attempt would soon meet it again.
    pub(super) fn is_lasting(self) -> bool {
        matches!(self, Self::NoSpareHsDir | Self::ForeignClientKey | Self::SharedTor)
    }
}
