//! The HSDirs, and the descriptors that they hold.

use std::cell::{LazyCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use onionbraid::balancer::UploadPurpose;
use onionbraid::crypto::{BlindedId, CERT_LIFETIME, OnionAddress, RelayId, TimePeriod};
use onionbraid::descriptor::{LIFETIME, Listing};
use onionbraid::time::UnixTime;

use crate::support::synthetic::{self, Backend};

/// A descriptor, with what the model needs to know of it without verifying or decrypting it.
pub struct Document {
    pub blinded: BlindedId,
    pub revision: u64,
    pub signing_key_expires: UnixTime,
    /// What its publisher says that it lists.
    pub listing: Listing,
    pub purpose: UploadPurpose,
    text: LazyCell<Vec<u8>, Box<dyn FnOnce() -> Vec<u8>>>,
}

impl Document {
    pub fn new(text: Vec<u8>, listing: Listing) -> Rc<Self> {
        Self::with_purpose(text, listing, UploadPurpose::Publication)
    }

    pub fn with_purpose(text: Vec<u8>, listing: Listing, purpose: UploadPurpose) -> Rc<Self> {
        Rc::new(Self {
            purpose,
            blinded: synthetic::blinded_id(&text),
            revision: synthetic::revision(&text),
            signing_key_expires: synthetic::signing_key_expires(&text),
            listing,
            text: LazyCell::new(Box::new(move || text)),
        })
    }

    /// A backend's descriptor. It is signed only if somebody fetches it, since most are never fetched.
    pub fn of_backend(backend: Backend, period: TimePeriod, blinded: BlindedId) -> Rc<Self> {
        Rc::new(Self {
            blinded,
            revision: backend.revision,
            signing_key_expires: backend.signed + CERT_LIFETIME,
            listing: backend.listing.clone(),
            purpose: UploadPurpose::Publication,
            text: LazyCell::new(Box::new(move || backend.descriptor(period))),
        })
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Until when a client accepts it. The certificates of its introduction points run out up to an hour before
    /// that of its signing key.
    pub fn usable_until(&self) -> UnixTime {
        self.signing_key_expires - Duration::from_hours(1)
    }
}

#[derive(Default)]
pub struct Hsdirs {
    stores: BTreeMap<RelayId, BTreeMap<BlindedId, Stored>>,
    stopped: BTreeSet<RelayId>,
    /// Blinding is slow, and the same few keys are needed all the time.
    blinded_keys: RefCell<BTreeMap<(OnionAddress, TimePeriod), BlindedId>>,
}

struct Stored {
    document: Rc<Document>,
    until: UnixTime,
}

impl Hsdirs {
    /// The key under which HSDirs keep a service's descriptor for one period.
    pub fn blind(&self, address: OnionAddress, period: TimePeriod) -> BlindedId {
        *self.blinded_keys.borrow_mut().entry((address, period)).or_insert_with(|| address.blind(period))
    }

    pub fn is_running(&self, hsdir: RelayId) -> bool {
        !self.stopped.contains(&hsdir)
    }

    pub fn get(&self, hsdir: RelayId, blinded: &BlindedId, now: UnixTime) -> Option<&Rc<Document>> {
        let stored = self.stores.get(&hsdir)?.get(blinded)?;
        (now < stored.until).then_some(&stored.document)
    }

    /// Like tor, an HSDir takes only a descriptor that has not expired and has a higher revision than the one that
    /// it holds. Returns whether it took this one.
    pub fn offer(&mut self, hsdir: RelayId, document: &Rc<Document>, now: UnixTime) -> bool {
        let held = self.get(hsdir, &document.blinded, now);
        let is_newer = held.is_none_or(|held| held.revision < document.revision);
        if !self.is_running(hsdir) || !is_newer || now > document.signing_key_expires {
            return false;
        }
        self.put(hsdir, document.blinded, document, now);
        true
    }

    /// Stores a descriptor without any check, as only a hostile HSDir would.
    pub fn put(&mut self, hsdir: RelayId, blinded: BlindedId, document: &Rc<Document>, now: UnixTime) {
        let stored = Stored { document: document.clone(), until: now + KEPT_FOR };
        self.stores.entry(hsdir).or_default().insert(blinded, stored);
    }

    pub fn holders(&self, blinded: &BlindedId, now: UnixTime) -> BTreeSet<RelayId> {
        self.stores.keys().copied().filter(|hsdir| self.get(*hsdir, blinded, now).is_some()).collect()
    }

    /// An HSDir keeps descriptors only in memory.
    pub fn restart(&mut self, hsdir: RelayId) {
        self.stores.remove(&hsdir);
    }

    pub fn stop(&mut self, hsdir: RelayId) {
        self.stores.remove(&hsdir);
        self.stopped.insert(hsdir);
    }

    /// Every HSDir loses its descriptors of one service and period.
    pub fn forget(&mut self, blinded: &BlindedId) {
        for store in self.stores.values_mut() {
            store.remove(blinded);
        }
    }

    pub fn drop_expired(&mut self, now: UnixTime) {
        for store in self.stores.values_mut() {
            store.retain(|_, stored| now < stored.until);
        }
    }
}

/// An HSDir clears out expired descriptors every half hour.
const KEPT_FOR: Duration = LIFETIME.saturating_add(Duration::from_mins(30));
