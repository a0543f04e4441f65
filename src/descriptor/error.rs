//! Why a descriptor is rejected.

use super::limits::MAX_POINTS;
use crate::crypto::CertError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DescriptorError {
    #[error("its `{0}` line is missing, misplaced, repeated or malformed")]
    Field(&'static str),
    #[error("it has a broken BEGIN/END block")]
    BrokenBlock,
    #[error("its {0} {1}")]
    Certificate(&'static str, CertError),
    #[error("its signature is wrong")]
    BadSignature,
    #[error("its outer encryption does not open")]
    Undecryptable,
    #[error("only authorized clients can read it, and no `client-key` is given")]
    Restricted,
    #[error("only authorized clients can read it, and the `client-key` is not one of theirs")]
    WrongClientKey,
    #[error("it has more than {MAX_POINTS} introduction points")]
    TooManyPoints,
}

impl DescriptorError {
    /// The descriptor is sound, but not meant for this reader.
    pub fn is_about_access(&self) -> bool {
        matches!(self, Self::Restricted | Self::WrongClientKey)
    }
}
