//! The authorities and the HSDirs.

use std::cell::LazyCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::crypto::{BlindedId, OnionAddress, RelayId, TimePeriod};
use onionbraid::descriptor::{Descriptor, LIFETIME};
use onionbraid::directory::NetworkView;
use onionbraid::time::UnixTime;

use crate::support::synthetic::{Relay, Relays};

pub struct Network {
    relays: Relays,
    joined: u64,
    /// The newest comes first.
    pub views: VecDeque<Arc<NetworkView>>,
    /// Those that are running.
    hsdirs: BTreeMap<RelayId, BTreeMap<BlindedId, (UnixTime, Rc<Document>)>>,
    blinded: BTreeMap<(OnionAddress, TimePeriod), BlindedId>,
}

pub struct Document {
    pub revision: u64,
    /// Signed only if somebody fetches it.
    pub text: LazyCell<Vec<u8>, Box<dyn FnOnce() -> Vec<u8>>>,
    /// For a frontend's.
    pub contents: Option<Descriptor>,
}

impl Network {
    pub fn new(now: UnixTime) -> Self {
        let relays = Relays::new(RELAYS, now);
        let hsdirs = relays.all.iter().map(|relay| (relay.id, BTreeMap::new())).collect();
        Self { views: [relays.view()].into(), relays, joined: RELAYS, hsdirs, blinded: BTreeMap::new() }
    }

    pub fn vote(&mut self, now: UnixTime) {
        self.relays.valid_after = UnixTime(now.0 / 3600 * 3600);
        self.views.push_front(self.relays.view());
        self.views.retain(|view| view.valid_after + OLDEST_CLIENT >= self.relays.valid_after);
        self.hsdirs.values_mut().for_each(|held| held.retain(|_, (since, _)| now < *since + KEPT));
    }

    /// The relay stops at once, and the next consensus has another in its place.
    pub fn replace_relay(&mut self, index: usize) {
        self.joined += 2;
        let new = Relay::new(self.joined);
        self.hsdirs.insert(new.id, BTreeMap::new());
        self.hsdirs.remove(&std::mem::replace(&mut self.relays.all[index], new).id);
    }

    pub fn restart_relay(&mut self, index: usize) {
        self.hsdirs.insert(self.relays.all[index].id, BTreeMap::new());
    }

    pub fn blind(&mut self, address: OnionAddress, period: TimePeriod) -> BlindedId {
        *self.blinded.entry((address, period)).or_insert_with(|| address.blind(period))
    }

    pub fn is_running(&self, hsdir: RelayId) -> bool {
        self.hsdirs.contains_key(&hsdir)
    }

    pub fn get(&self, hsdir: RelayId, blinded: &BlindedId, now: UnixTime) -> Option<&Rc<Document>> {
        let (since, document) = self.hsdirs.get(&hsdir)?.get(blinded)?;
        (now < *since + KEPT).then_some(document)
    }

    /// Like tor, an HSDir takes only what has not expired and has a higher revision than what it holds.
    pub fn offer(
        &mut self,
        hsdir: RelayId,
        blinded: BlindedId,
        document: &Rc<Document>,
        now: UnixTime,
    ) -> bool {
        let welcome = self.get(hsdir, &blinded, now).is_none_or(|held| held.revision < document.revision)
            && document.contents.as_ref().is_none_or(|contents| now <= contents.signing_key_expires);
        let store = self.hsdirs.get_mut(&hsdir).filter(|_| welcome);
        store.map(|store| store.insert(blinded, (now, document.clone()))).is_some()
    }
}

pub const RELAYS: u64 = 60;
/// An HSDir clears out every half hour.
const KEPT: Duration = LIFETIME.saturating_add(Duration::from_mins(30));
const OLDEST_CLIENT: Duration = Duration::from_hours(6);
