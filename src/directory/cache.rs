//! Keeps what is known of the HSDirs from one consensus to the next, so that each costs work only for what changed.

use std::sync::Arc;

use super::NetworkView;
use super::consensus::{Consensus, HsDirEntry, Params};
use super::microdesc::Microdesc;
use super::period::{NetworkKind, Periods, Slot};
use super::ring::{HsDir, Ring};
use crate::crypto::RelayId;
use crate::time::UnixTime;

/// The latest consensus, and the Ed25519 identities of its HSDirs as far as they are known.
#[derive(Default)]
pub struct Directory {
    /// Its HSDirs are sorted.
    consensus: Option<Consensus>,
    /// One for each of those HSDirs.
    identities: Vec<Identity>,
    last: Option<LastView>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Identity {
    MicrodescUnseen,
    NotInMicrodesc,
    Known([u8; 32]),
}

impl Identity {
    fn found(in_microdesc: Option<[u8; 32]>) -> Self {
        in_microdesc.map_or(Self::NotInMicrodesc, Self::Known)
    }
}

struct LastView {
    view: Arc<NetworkView>,
    /// The HSDirs on its rings, sorted.
    hsdirs: Vec<HsDir>,
}

impl Directory {
    pub fn valid_after(&self) -> Option<UnixTime> {
        self.consensus.as_ref().map(|consensus| consensus.valid_after)
    }

    /// Only the microdescriptors that have changed are missing afterwards.
    pub fn set_consensus(&mut self, mut consensus: Consensus) {
        consensus.hsdirs.sort_unstable();
        consensus.hsdirs.shrink_to_fit();
        let mut identities = Vec::with_capacity(consensus.hsdirs.len());
        let mut earlier = self.entries().peekable();
        for hsdir in &consensus.hsdirs {
            while earlier.next_if(|(entry, _)| *entry < hsdir).is_some() {}
            let same = earlier.peek().filter(|(entry, _)| *entry == hsdir);
            identities.push(same.map_or(Identity::MicrodescUnseen, |(_, identity)| *identity));
        }
        drop(earlier);
        self.identities = identities;
        self.consensus = Some(consensus);
    }

    fn entries(&self) -> impl Iterator<Item = (&HsDirEntry, Identity)> {
        let hsdirs = self.consensus.as_ref().map_or(&[][..], |consensus| &consensus.hsdirs);
        hsdirs.iter().zip(self.identities.iter().copied())
    }

    /// The HSDirs whose microdescriptor has not been seen.
    pub fn missing(&self) -> Vec<RelayId> {
        let unseen = self.entries().filter(|(_, identity)| *identity == Identity::MicrodescUnseen);
        unseen.map(|(entry, _)| entry.id).collect()
    }

    /// Takes the Ed25519 identity in the microdescriptor that tor has for `relay`.
    ///
    /// Its digest is not compared. If tor has just moved on to a newer one, the identity is all but surely the same,
    /// since authorities pin it to the RSA identity by default. We then ask again when we read tor's new consensus.
    pub fn learn_of_relay(&mut self, relay: RelayId, identity: Option<[u8; 32]>) {
        let Some(Consensus { hsdirs, .. }) = &self.consensus else { return };
        let first = hsdirs.partition_point(|entry| entry.id < relay);
        let count = hsdirs[first..].iter().take_while(|entry| entry.id == relay).count();
        self.identities[first..first + count].fill(Identity::found(identity));
    }

    /// Takes microdescriptors of any relays, and keeps those that the consensus lists for an HSDir.
    pub fn learn_by_digest(&mut self, mut microdescs: Vec<Microdesc>) {
        let Some(Consensus { hsdirs, .. }) = &self.consensus else { return };
        microdescs.sort_unstable_by_key(|microdesc| microdesc.digest);
        for (entry, identity) in hsdirs.iter().zip(&mut self.identities) {
            if let Ok(index) = microdescs.binary_search_by_key(&entry.microdesc, |microdesc| microdesc.digest)
            {
                *identity = Identity::found(microdescs[index].identity);
            }
        }
    }

    /// The HSDirs that are on the rings, which are those whose Ed25519 identity is known.
    pub fn hsdirs(&self) -> impl Iterator<Item = HsDir> {
        self.entries().filter_map(|(entry, identity)| match identity {
            Identity::Known(identity) => Some(HsDir { id: entry.id, identity }),
            Identity::MicrodescUnseen | Identity::NotInMicrodesc => None,
        })
    }

    /// Returns `None` until there is a consensus.
    pub fn view(&mut self, kind: NetworkKind) -> Option<Arc<NetworkView>> {
        let consensus = self.consensus.as_ref()?;
        let mut hsdirs = Vec::with_capacity(self.identities.len());
        hsdirs.extend(self.hsdirs());
        hsdirs.dedup_by_key(|hsdir| hsdir.id);

        let changes = self.last.take().map(|last| Changes::since(last, &hsdirs));
        let ring = |slot| {
            let updated = changes.as_ref().and_then(|changes| changes.updated_ring(slot, &consensus.params));
            updated.unwrap_or_else(|| Ring::new(slot, &consensus.params, &hsdirs))
        };
        let periods = Periods::of(consensus, kind);
        let view = Arc::new(NetworkView {
            valid_after: consensus.valid_after,
            valid_until: consensus.valid_until,
            params: consensus.params,
            rings: periods.slots.map(ring),
            current: periods.current,
        });
        self.last = Some(LastView { view: view.clone(), hsdirs });
        Some(view)
    }
}

/// How the HSDirs differ from those of the last view.
struct Changes {
    last_view: Arc<NetworkView>,
    removed: Vec<RelayId>,
    added: Vec<HsDir>,
}

impl Changes {
    fn since(last: LastView, hsdirs: &[HsDir]) -> Self {
        Self {
            removed: only_in(&last.hsdirs, hsdirs).map(|hsdir| hsdir.id).collect(),
            added: only_in(hsdirs, &last.hsdirs).collect(),
            last_view: last.view,
        }
    }

    /// An HSDir keeps its index for as long as the time period and the shared random value stay the same. Returns
    /// `None` if the last view had no ring with those.
    fn updated_ring(&self, slot: Slot, params: &Params) -> Option<Ring> {
        let ring = self.last_view.rings.iter().find(|ring| ring.slot == slot)?;
        Some(ring.updated(params, &self.removed, &self.added))
    }
}

/// Those of `these` that are not among `others`. Both must be sorted.
fn only_in<'a>(these: &'a [HsDir], others: &'a [HsDir]) -> impl Iterator<Item = HsDir> {
    let mut others = others.iter().peekable();
    these.iter().copied().filter(move |hsdir| {
        while others.next_if(|other| *other < hsdir).is_some() {}
        others.peek() != Some(&hsdir)
    })
}
