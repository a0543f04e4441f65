//! Where to look for backends.

use std::collections::BTreeSet;
use std::net::SocketAddr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Addresses {
    /// The last good answer. `None` until there has been one.
    pub known: Option<BTreeSet<SocketAddr>>,
    /// Why the latest attempt gave none.
    pub trouble: Option<String>,
}
