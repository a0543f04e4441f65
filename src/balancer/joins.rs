//! What a service keeps about the backends that have joined it. `service/joins.rs` acts on it.

use std::collections::BTreeMap;

use crate::config::{Named, Standing};
use crate::crypto::OnionAddress;
use crate::time::Moment;

#[derive(Default)]
pub(super) struct Joins {
    pub change: Change,
    /// Those that are not pending.
    pub standings: BTreeMap<OnionAddress, (Named, Standing)>,
    /// Whether the service is private, as last reported.
    pub privacy: Option<bool>,
}

/// The change that the next selection will publish.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Change {
    #[default]
    Ordinary,
    Gathering {
        until: Moment,
    },
    /// A listed backend that had joined has failed or gone.
    Failover,
}
