//! The hash ring of HSDirs, and which of them are responsible for a descriptor (rend-spec, section 2.2.3).

use super::consensus::Params;
use super::period::Slot;
use crate::crypto::{BlindedId, RelayId, sha3};

/// An HSDir whose microdescriptor has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HsDir {
    pub id: RelayId,
    /// Its Ed25519 identity key.
    pub identity: [u8; 32],
}

/// The HSDirs of one time period, in the order of their indices.
#[derive(Debug, PartialEq, Eq)]
pub struct Ring {
    pub slot: Slot,
    params: Params,
    relays: Vec<IndexedRelay>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct IndexedRelay {
    /// The specification's `hs_relay_index`.
    index: [u8; 32],
    id: RelayId,
}

impl Ring {
    pub(super) fn new(slot: Slot, params: &Params, hsdirs: &[HsDir]) -> Self {
        let index = |hsdir: &HsDir| IndexedRelay { index: relay_index(&slot, &hsdir.identity), id: hsdir.id };
        let mut relays: Vec<_> = hsdirs.iter().map(index).collect();
        // Most comparisons end with the first eight bytes, which compare fastest as a number.
        let prefix = |relay: &IndexedRelay| relay.index.first_chunk().map(|bytes| u64::from_be_bytes(*bytes));
        relays.sort_unstable_by(|one, other| prefix(one).cmp(&prefix(other)).then_with(|| one.cmp(other)));
        Self { slot, params: *params, relays }
    }

    /// Gives the same as [`Self::new`] for this slot, but hashes only the `added` HSDirs. `removed` must be sorted.
    pub(super) fn updated(&self, params: &Params, removed: &[RelayId], added: &[HsDir]) -> Self {
        let mut relays = Vec::with_capacity(self.relays.len() + added.len());
        relays.extend(self.relays.iter().filter(|relay| removed.binary_search(&relay.id).is_err()));
        relays.extend(Self::new(self.slot, params, added).relays);
        // This sort merges the two runs.
        relays.sort();
        Self { slot: self.slot, params: *params, relays }
    }

    pub fn len(&self) -> usize {
        self.relays.len()
    }

    pub fn is_empty(&self) -> bool {
        self.relays.is_empty()
    }

    /// The HSDirs that a service uploads to.
    pub fn store_set(&self, blinded: &BlindedId) -> Vec<RelayId> {
        self.walk(self.service_indices(blinded), self.params.spread_store)
    }

    /// The HSDirs that clients fetch from. This is a walk of its own, not the first few of each replica's store set.
    pub fn fetch_set(&self, blinded: &BlindedId) -> Vec<RelayId> {
        self.walk(self.service_indices(blinded), self.params.spread_fetch)
    }

    /// The HSDirs that are not responsible for a descriptor, and would not become so unless a quarter of the ring
    /// left. A very small ring has none.
    pub fn far_from(&self, blinded: &BlindedId) -> Vec<RelayId> {
        let mut is_near = vec![false; self.len()];
        for start in self.service_indices(blinded) {
            let first = self.relays.partition_point(|relay| relay.index < start);
            for step in 0..self.len() / 4 {
                is_near[(first + step) % self.len()] = true;
            }
        }
        let responsible = [self.store_set(blinded), self.fetch_set(blinded)].concat();
        let far = self.relays.iter().zip(is_near).filter(|(_, is_near)| !is_near);
        far.map(|(relay, _)| relay.id).filter(|id| !responsible.contains(id)).collect()
    }

    /// The length of every fetch set.
    pub fn fetch_size(&self) -> usize {
        self.relays.len().min(self.params.replicas as usize * self.params.spread_fetch)
    }

    /// The specification's `hs_service_index`, for each replica.
    fn service_indices(&self, blinded: &BlindedId) -> impl Iterator<Item = [u8; 32]> {
        let minutes = self.slot.period.minutes.to_be_bytes();
        let number = self.slot.period.number.to_be_bytes();
        (1..=self.params.replicas).map(move |replica| {
            sha3(&[b"store-at-idx", &blinded.0, &replica.to_be_bytes(), &minutes, &number])
        })
    }

    /// Goes round the ring from each of `starts`, and takes the next `spread` relays.
    fn walk(&self, starts: impl IntoIterator<Item = [u8; 32]>, spread: usize) -> Vec<RelayId> {
        let mut chosen = Vec::new();
        for start in starts {
            let (below, above) =
                self.relays.split_at(self.relays.partition_point(|relay| relay.index < start));
            let wanted = chosen.len() + spread;
            for relay in above.iter().chain(below) {
                if chosen.len() == wanted {
                    break;
                }
                // A relay that an earlier replica took does not count towards this one's spread.
                if !chosen.contains(&relay.id) {
                    chosen.push(relay.id);
                }
            }
        }
        chosen
    }
}

fn relay_index(slot: &Slot, identity: &[u8; 32]) -> [u8; 32] {
    sha3(&[
        b"node-idx",
        identity,
        &slot.srv,
        &slot.period.number.to_be_bytes(),
        &slot.period.minutes.to_be_bytes(),
    ])
}

#[cfg(test)]
mod tests {
    use hex_literal::hex;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::crypto::TimePeriod;
    use crate::time::UnixTime;

    const SLOT: Slot = Slot {
        period: TimePeriod { number: 42, minutes: 1440 },
        srv: [0x43; 32],
        counter_origin: UnixTime(0),
    };

    /// Walks a ring whose relay `n` has the index `10 n`.
    fn walk(size: u8, starts: [u8; 2], spread: usize) -> Vec<u8> {
        let relays = (1..=size).map(|n| IndexedRelay { index: [10 * n; 32], id: RelayId([n; 20]) }).collect();
        let ring = Ring { slot: SLOT, params: Params::default(), relays };
        ring.walk(starts.map(|start| [start; 32]), spread).iter().map(|id| id.0[0]).collect()
    }

    #[test]
    fn indices_match_tor() {
        // From tor's test_hs_common.c (test_hs_indexes).
        assert_eq!(
            relay_index(&SLOT, &[0x42; 32]),
            hex!("db475361014a09965e7e5e4d4a25b8f8d4b8f16cb1d8a7e95eed50249cc1a2d5")
        );
        assert_eq!(
            Ring::new(SLOT, &Params::default(), &[]).service_indices(&BlindedId([0x42; 32])).next(),
            Some(hex!("37e5cbbd56a22823714f18f1623ece5983a0d64c78495a8cfab854245e5f9a8a"))
        );
    }

    #[test]
    fn the_walk_wraps_and_goes_on() {
        assert_eq!(walk(12, [105, 50], 4), [11, 12, 1, 2, 5, 6, 7, 8]);
        assert_eq!(walk(12, [255, 115], 4), [1, 2, 3, 4, 12, 5, 6, 7]);
    }

    #[test]
    fn clients_walk_on_their_own() {
        assert_eq!(walk(12, [10, 10], 4), [1, 2, 3, 4, 5, 6, 7, 8]);
        assert_eq!(walk(12, [10, 10], 3), [1, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn tiny_rings_give_what_they_have() {
        assert_eq!(walk(0, [0, 0], 4), [0; 0]);
        assert_eq!(walk(1, [99, 0], 4), [1]);
        assert_eq!(walk(5, [30, 30], 4), [3, 4, 5, 1, 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn clients_ask_only_where_services_store(size in 0..40_u8, blinded: [u8; 32]) {
            let hsdirs: Vec<_> = (0..size).map(|n| HsDir { id: RelayId([n; 20]), identity: [n; 32] }).collect();
            let ring = Ring::new(SLOT, &Params::default(), &hsdirs);
            let store = ring.store_set(&BlindedId(blinded));
            let fetch = ring.fetch_set(&BlindedId(blinded));
            let distinct = std::collections::BTreeSet::from_iter(&store);
            prop_assert_eq!((distinct.len(), fetch.len()), (hsdirs.len().min(8), hsdirs.len().min(6)));
            prop_assert!(fetch.iter().all(|id| distinct.contains(id)));
        }
    }
}
