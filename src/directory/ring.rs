use super::{Member, Params, Slot};
use crate::crypto::{BlindedId, RelayId, sha3};

/// The HSDirs of one period, in the order of their positions.
#[derive(Debug, PartialEq, Eq)]
pub struct Ring {
    pub slot: Slot,
    params: Params,
    relays: Vec<([u8; 32], RelayId)>,
}

impl Ring {
    pub(super) fn new(slot: Slot, params: &Params, members: &[Member]) -> Self {
        let mut relays: Vec<_> =
            members.iter().map(|(id, identity)| (relay_position(&slot, identity), *id)).collect();
        // Most comparisons end with the first eight bytes, and then need no call.
        let start = |position: &[u8; 32]| position.first_chunk().map(|bytes| u64::from_be_bytes(*bytes));
        relays
            .sort_unstable_by(|one, other| start(&one.0).cmp(&start(&other.0)).then_with(|| one.cmp(other)));
        Self { slot, params: *params, relays }
    }

    /// The same as [`Self::new`] for this slot, hashing only the newcomers. `gone` is in order.
    pub(super) fn updated(&self, params: &Params, gone: &[RelayId], come: &[Member]) -> Self {
        let mut relays = Vec::with_capacity(self.relays.len() + come.len());
        relays.extend(self.relays.iter().filter(|(_, id)| gone.binary_search(id).is_err()));
        relays.extend(Self::new(self.slot, params, come).relays);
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

    /// Where a service uploads.
    pub fn store_set(&self, blinded: &BlindedId) -> Vec<RelayId> {
        self.walk(self.replica_positions(blinded), self.params.spread_store)
    }

    /// Where clients ask. This is a walk of its own, not the first few of each replica's store set.
    pub fn fetch_set(&self, blinded: &BlindedId) -> Vec<RelayId> {
        self.walk(self.replica_positions(blinded), self.params.spread_fetch)
    }

    /// The length of every fetch set.
    pub fn fetch_size(&self) -> usize {
        self.relays.len().min(self.params.replicas as usize * self.params.spread_fetch)
    }

    fn replica_positions(&self, blinded: &BlindedId) -> impl Iterator<Item = [u8; 32]> {
        let (minutes, number) =
            (self.slot.period.minutes.to_be_bytes(), self.slot.period.number.to_be_bytes());
        (1..=self.params.replicas).map(move |replica| {
            sha3(&[b"store-at-idx", &blinded.0, &replica.to_be_bytes(), &minutes, &number])
        })
    }

    fn walk(&self, starts: impl IntoIterator<Item = [u8; 32]>, spread: usize) -> Vec<RelayId> {
        let mut chosen = Vec::new();
        for start in starts {
            let (below, above) = self.relays.split_at(self.relays.partition_point(|(at, _)| *at < start));
            // A relay that an earlier replica took does not count towards this one's spread.
            let lap = above.iter().chain(below).map(|(_, id)| *id);
            let fresh: Vec<_> = lap.filter(|id| !chosen.contains(id)).take(spread).collect();
            chosen.extend(fresh);
        }
        chosen
    }
}

fn relay_position(slot: &Slot, identity: &[u8; 32]) -> [u8; 32] {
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

    /// Walks a ring whose relay `n` sits at position `10 n`.
    fn walk(size: u8, starts: [u8; 2], spread: usize) -> Vec<u8> {
        let relays = (1..=size).map(|n| ([10 * n; 32], RelayId([n; 20]))).collect();
        let ring = Ring { slot: SLOT, params: Params::default(), relays };
        ring.walk(starts.map(|start| [start; 32]), spread).iter().map(|id| id.0[0]).collect()
    }

    #[test]
    fn positions_match_tor() {
        // From tor's test_hs_common.c (test_hs_indexes).
        assert_eq!(
            relay_position(&SLOT, &[0x42; 32]),
            hex!("db475361014a09965e7e5e4d4a25b8f8d4b8f16cb1d8a7e95eed50249cc1a2d5")
        );
        assert_eq!(
            Ring::new(SLOT, &Params::default(), &[]).replica_positions(&BlindedId([0x42; 32])).next(),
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
            let members: Vec<_> = (0..size).map(|n| (RelayId([n; 20]), [n; 32])).collect();
            let ring = Ring::new(SLOT, &Params::default(), &members);
            let (store, fetch) = (ring.store_set(&BlindedId(blinded)), ring.fetch_set(&BlindedId(blinded)));
            let distinct = std::collections::BTreeSet::from_iter(&store);
            prop_assert_eq!((distinct.len(), fetch.len()), (members.len().min(8), members.len().min(6)));
            prop_assert!(fetch.iter().all(|id| distinct.contains(id)));
        }
    }
}
