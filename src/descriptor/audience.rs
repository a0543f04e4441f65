//! Whether a descriptor is public, or only for authorized clients (restricted discovery).

use std::sync::Arc;

use crate::crypto::ClientId;

/// Who can read a descriptor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    #[default]
    Everyone,
    /// In order, each once. With none, nobody can read it.
    Clients(Arc<[ClientId]>),
}

impl Audience {
    pub fn nobody() -> Self {
        Self::Clients(Arc::default())
    }

    pub fn is_nobody(&self) -> bool {
        self.clients().is_some_and(<[_]>::is_empty)
    }

    pub fn clients(&self) -> Option<&[ClientId]> {
        match self {
            Self::Everyone => None,
            Self::Clients(clients) => Some(clients),
        }
    }

    /// How many `auth-client` lines there are, decoys included. tor writes a multiple of 16.
    pub(super) fn client_lines(&self) -> usize {
        self.clients().map_or(0, <[_]>::len).max(1).next_multiple_of(16)
    }
}
