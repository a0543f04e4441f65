//! What has yet to happen before the network shows one service as it is wanted. `onionbraid wait` waits for this.

use std::collections::BTreeSet;

use super::selection::ServiceBackends;
use super::status::BackendState;
use crate::config::WantedService;
use crate::crypto::{OnionAddress, RelayId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outstanding {
    pub hindrance: Option<Hindrance>,
    /// Those that are pending, or have not been up since they were added or undrained.
    pub backends: Vec<OnionAddress>,
    /// Those that clients ask, in either period, and that have not confirmed what is listed now.
    pub hsdirs: Vec<RelayId>,
    /// Those that have not confirmed it either, but are taken to be down. Nobody waits for them.
    pub down_hsdirs: Vec<RelayId>,
}

/// Why the descriptors that are wanted have not been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    /// The introduction points have yet to be selected, which mostly waits for backends.
    Selection,
    /// Points from before the start are still listed, and they may be those of any backend, a drained one too.
    InheritedPoints,
    /// There is no point to list, so the HSDirs keep the last descriptor until it runs out.
    NothingToList,
    /// A delegation has no key for the current period.
    NoSigningKey,
}

/// The backends that have been added or undrained while the daemon ran, and have not been up since. Whoever replaces
/// a backend must not hear "done" before its successor gets visitors.
#[derive(Default)]
pub(super) struct Joining(BTreeSet<OnionAddress>);

impl Joining {
    pub fn note_change(&mut self, old: Option<&WantedService>, new: &WantedService) {
        let were_active: BTreeSet<_> = old.into_iter().flat_map(active_backends).collect();
        let is_joining = |address: &OnionAddress| self.0.contains(address) || !were_active.contains(address);
        self.0 = active_backends(new).filter(is_joining).collect();
    }

    pub fn note_selection(&mut self, backends: ServiceBackends<'_>) {
        if !self.0.is_empty() {
            let not_up = backends.active().filter(|each| each.status.state() != BackendState::Up);
            self.0 =
                not_up.map(|each| each.wanted.address).filter(|address| self.0.contains(address)).collect();
        }
    }

    pub fn and_pending(&self, backends: ServiceBackends<'_>) -> Vec<OnionAddress> {
        let awaited = backends.active().filter(|each| {
            self.0.contains(&each.wanted.address) || each.status.state() == BackendState::Pending
        });
        awaited.map(|each| each.wanted.address).collect()
    }
}

fn active_backends(service: &WantedService) -> impl Iterator<Item = OnionAddress> {
    let active = service.backends.iter().filter(|backend| backend.is_active());
    active.map(|backend| backend.address)
}
