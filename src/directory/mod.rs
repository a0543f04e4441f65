//! From a consensus and its microdescriptors to the two hash rings in force (rend-spec, section 2.2).

mod consensus;
mod microdesc;
mod period;
mod ring;

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;
use std::time::Duration;

pub use consensus::{Consensus, ConsensusError, ConsensusParser, Params};
pub use microdesc::{Microdesc, MicrodescParser};
pub use period::{NetworkKind, Slot};
pub use ring::Ring;

use crate::crypto::RelayId;
use crate::time::UnixTime;

/// The latest consensus, and the Ed25519 identities of its HSDirs as far as they are known.
#[derive(Default)]
pub struct Directory {
    consensus: Option<Consensus>,
    /// By microdescriptor digest, so that a new consensus needs only the microdescriptors that changed.
    identities: HashMap<[u8; 32], Option<[u8; 32]>, BuildHasherDefault<DigestHasher>>,
    /// The last view, and its members in order.
    last: Option<(Arc<NetworkView>, Vec<Member>)>,
}

/// An HSDir with its Ed25519 identity.
type Member = (RelayId, [u8; 32]);

impl Directory {
    pub fn valid_after(&self) -> Option<UnixTime> {
        self.consensus.as_ref().map(|consensus| consensus.valid_after)
    }

    pub fn set_consensus(&mut self, consensus: Consensus) {
        let known = std::mem::replace(
            &mut self.identities,
            HashMap::with_capacity_and_hasher(consensus.hsdirs.len(), Default::default()),
        );
        let kept = consensus
            .hsdirs
            .iter()
            .filter_map(|hsdir| Some((hsdir.microdesc, *known.get(&hsdir.microdesc)?)));
        self.identities.extend(kept);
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

    /// The HSDirs that are on the ring.
    pub fn members(&self) -> impl Iterator<Item = Member> {
        let hsdirs = self.consensus.iter().flat_map(|consensus| &consensus.hsdirs);
        hsdirs.filter_map(|hsdir| Some((hsdir.id, (*self.identities.get(&hsdir.microdesc)?)?)))
    }

    /// `None` until there is a consensus. A ring keeps its positions for as long as its shared random value holds.
    pub fn view(&mut self, kind: NetworkKind) -> Option<Arc<NetworkView>> {
        let (last, consensus) = (self.last.take(), self.consensus.as_ref()?);
        let mut members: Vec<_> = self.members().collect();
        members.sort_unstable();
        members.dedup_by_key(|(id, _)| *id);
        let changes = last.map(|(view, earlier)| {
            let gone: Vec<_> = only_in(&earlier, &members).map(|(id, _)| id).collect();
            (view, gone, Vec::from_iter(only_in(&members, &earlier)))
        });
        let ring = |slot: Slot| {
            let updated = changes.as_ref().and_then(|(view, gone, come)| {
                Some(view.rings.iter().find(|ring| ring.slot == slot)?.updated(&consensus.params, gone, come))
            });
            updated.unwrap_or_else(|| Ring::new(slot, &consensus.params, &members))
        };
        let (slots, current) = period::slots(consensus, kind);
        let view = Arc::new(NetworkView {
            valid_after: consensus.valid_after,
            valid_until: consensus.valid_until,
            params: consensus.params,
            rings: slots.map(ring),
            current,
        });
        self.last = Some((view.clone(), members));
        Some(view)
    }
}

/// Both are in order.
fn only_in<'a>(these: &'a [Member], others: &'a [Member]) -> impl Iterator<Item = Member> {
    let mut others = others.iter().peekable();
    these.iter().copied().filter(move |member| {
        while others.next_if(|other| *other < member).is_some() {}
        others.peek() != Some(&member)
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

/// All that the balancer needs to know of the network, shared by every service.
#[derive(Debug)]
pub struct NetworkView {
    pub valid_after: UnixTime,
    pub valid_until: UnixTime,
    pub params: Params,
    /// The rings of the first and the second descriptor.
    pub rings: [Ring; 2],
    /// The index of the current ring.
    pub current: usize,
}

impl NetworkView {
    /// The ring on which clients with this consensus look, and the only one that HSFETCH can ask about.
    pub fn current_ring(&self) -> &Ring {
        &self.rings[self.current]
    }

    /// tor's "reasonably live": it goes on using a consensus for a day either side of its validity.
    pub fn is_usable_at(&self, now: UnixTime) -> bool {
        (self.valid_after - GRACE..=self.valid_until + GRACE).contains(&now)
    }
}

const GRACE: Duration = Duration::from_hours(24);
