//! The ways in which a fetch, an upload or a probe can fail.

use std::fmt;

use crate::descriptor::DescriptorError;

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
    /// It says nothing about what the HSDir holds.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Refused | Self::Unanswered)
    }

    /// The HSDir served something, and it cannot be used.
    pub fn is_bad_descriptor(&self) -> bool {
        matches!(self, Self::Invalid(_) | Self::Garbled)
    }

    /// The descriptor is restricted, and we are not among its clients.
    pub fn is_about_access(&self) -> bool {
        matches!(self, Self::Invalid(error) if error.is_about_access())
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

/// Why tor does not now hold a descriptor that a throwaway client key has decrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientKeyFailure {
    /// tor has somebody else's key for the address, which was left in place.
    ForeignKey,
    /// tor took the key, but its cache holds some other descriptor, or none.
    NothingDecrypted,
    Refused,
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
    NotMade(Obstacle),
}

impl ProbeFailure {
    /// It came from the backend, so another circuit would bring the same.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Refused | Self::Status(_) | Self::NotHttp)
    }
}

/// What keeps a probe from being made. Those that only the operator can remove come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// tor's SOCKS listener closes the connection, as it does under a `SocksPolicy` that rejects us.
    SocksHangsUp,
    NoOnionTraffic,
    /// tor can have no SOCKS listener in this mode.
    SingleOnionMode,
    /// tor has no SOCKS listener that we can connect to, and opens none.
    NoSocksListener,
    ClientKeyRefused,
    /// The path cannot be put into a request.
    BadPath,
    /// This process or machine is out of file descriptors, memory or ports.
    OutOfResources,
    /// This machine has no route to the `check-address`, or forbids the connection.
    NoRoute,
    ResolverDown,
    /// tor says that it has no network.
    TorOffline,
    /// tor does not answer on its control port.
    TorSilent,
    /// HSDirs are as slow to answer as the backend.
    TorSlow,
    /// There was no room for the attempts that a verdict takes.
    TooManyAttempts,
    /// The daemon was stopped, or got no processor time.
    Paused,
}
