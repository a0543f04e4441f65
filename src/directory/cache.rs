//! Keeps what is known of the HSDirs from one consensus to the next, so that each costs work only for what changed.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use super::consensus::{Consensus, Params};
use super::microdesc::Microdesc;
use super::period::{NetworkKind, Periods, Slot};
use super::ring::{HsDir, Ring};
use super::view::NetworkView;
use crate::crypto::RelayId;
use crate::time::UnixTime;

/// The latest consensus, and the Ed25519 identities of its HSDirs as far as they are known.
#[derive(Default)]
pub struct Directory {
    consensus: Option<Consensus>,
    /// By microdescriptor digest, so that a new consensus needs only the microdescriptors that changed.
    identities: HashMap<[u8; 32], Option<[u8; 32]>, BuildHasherDefault<DigestHasher>>,
    last: Option<LastView>,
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

    pub fn set_consensus(&mut self, consensus: Consensus) {
        let mut kept = HashMap::with_capacity_and_hasher(consensus.hsdirs.len(), Default::default());
        for hsdir in &consensus.hsdirs {
            if let Some(&identity) = self.identities.get(&hsdir.microdesc) {
                kept.insert(hsdir.microdesc, identity);
            }
        }
        self.identities = kept;
        self.consensus = Some(consensus);
    }

    /// The HSDirs whose microdescriptor has not been seen.
    pub fn missing(&self) -> Vec<RelayId> {
        let hsdirs = self.consensus.iter().flat_map(|consensus| &consensus.hsdirs);
        hsdirs.filter(|hsdir| !self.identities.contains_key(&hsdir.microdesc)).map(|hsdir| hsdir.id).collect()
    }

    pub fn learn(&mut self, microdesc: Microdesc) {
        self.identities.insert(microdesc.digest, microdesc.identity);
    }

    /// The HSDirs that are on the rings, which are those whose Ed25519 identity is known.
    pub fn hsdirs(&self) -> impl Iterator<Item = HsDir> {
        let entries = self.consensus.iter().flat_map(|consensus| &consensus.hsdirs);
        entries.filter_map(|entry| {
            let identity = self.identities.get(&entry.microdesc).copied().flatten()?;
            Some(HsDir { id: entry.id, identity })
        })
    }

    /// Returns `None` until there is a consensus.
    pub fn view(&mut self, kind: NetworkKind) -> Option<Arc<NetworkView>> {
        let consensus = self.consensus.as_ref()?;
        let mut hsdirs: Vec<_> = self.hsdirs().collect();
        hsdirs.sort_unstable();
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

/// A SHA-256 digest is a hash already.
#[derive(Default)]
struct DigestHasher(u64);

impl Hasher for DigestHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 ^= bytes.first_chunk().map_or(0, |start| u64::from_ne_bytes(*start));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
