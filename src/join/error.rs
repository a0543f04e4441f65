//! Why a join connection was refused, or has ended. The words suit the log of either side.

use std::io;

use crate::crypto::OnionAddress;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinError {
    /// The other machine is there, and nothing listens on the port.
    #[error("nothing listens there; check that a backend runs there with --join-listen")]
    NotListening,
    #[error("{0}")]
    Network(String),
    #[error("it has closed the connection")]
    Closed,
    #[error("it does not answer")]
    Silent,
    #[error(
        "the secrets differ, or it is not onionbraid; give `secret-file` and --join-secret-file the same secret"
    )]
    WrongSecret,
    #[error("the balancer's service is {0}, which the backend does not serve; check its --frontend")]
    WrongFrontend(OnionAddress),
    #[error(
        "the balancer speaks version {balancer} of the join protocol, and the backend version {backend}; upgrade the \
         one with the lower version"
    )]
    WrongVersion { balancer: u32, backend: u32 },
    #[error("it gives no proof that it has the key of its address; upgrade onionbraid on that backend")]
    NoProof,
    #[error(
        "it gives an address whose key it does not have; find out what runs there, and replace the join secret"
    )]
    WrongProof,
    #[error("it has sent something that is not in the join protocol")]
    Malformed,
    #[error("the connection's secret is no longer in the file")]
    SecretRemoved,
}

impl JoinError {
    /// It lasts until the operator changes something.
    pub fn is_mismatch(&self) -> bool {
        matches!(
            self,
            Self::WrongSecret
                | Self::WrongFrontend(_)
                | Self::WrongVersion { .. }
                | Self::NoProof
                | Self::WrongProof
        )
    }
}

impl From<io::Error> for JoinError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionRefused => Self::NotListening,
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => {
                Self::Closed
            }
            _ => Self::Network(error.to_string()),
        }
    }
}

impl From<snow::Error> for JoinError {
    fn from(_: snow::Error) -> Self {
        Self::Malformed
    }
}

impl From<serde_json::Error> for JoinError {
    fn from(_: serde_json::Error) -> Self {
        Self::Malformed
    }
}
