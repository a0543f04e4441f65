//! What a test can ask of the world: what clients find, and what the daemon says and has done.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use onionbraid::balancer::{ServiceSnapshot, Snapshot};
use onionbraid::crypto::{BlindedId, ClientKey, OnionAddress, RelayId, TimePeriod};
use onionbraid::descriptor::{Descriptor, DescriptorError, DescriptorReader, IntroPoint, Listing};
use onionbraid::directory::NetworkView;

use super::hsdirs::Document;
use super::state::World;

/// Where a frontend's descriptor for one period belongs.
pub struct Responsible {
    pub blinded: BlindedId,
    pub hsdirs: Vec<RelayId>,
}

/// The directory.
impl World {
    /// The newest consensus.
    pub fn view(&self) -> &Arc<NetworkView> {
        self.authorities.newest()
    }

    pub fn current_period(&self) -> TimePeriod {
        self.view().current_ring().slot.period
    }

    pub fn frontend(&self) -> OnionAddress {
        self.frontend_of(0)
    }

    pub fn frontend_of(&self, service: usize) -> OnionAddress {
        self.settings.services[service].key.address()
    }

    /// For the frontend's first descriptor, with `ring` 0, or for its second.
    pub fn responsible(&self, ring: usize) -> Responsible {
        let ring = &self.view().rings[ring];
        let blinded = self.hsdirs.blind(self.frontend(), ring.slot.period);
        Responsible { blinded, hsdirs: ring.store_set(&blinded) }
    }

    /// For the frontend's descriptor that clients ask for.
    pub fn responsible_now(&self) -> Responsible {
        self.responsible(self.view().current)
    }

    /// The HSDirs that clients ask for an address.
    pub fn fetch_set(&self, address: OnionAddress) -> Vec<RelayId> {
        self.view().current_ring().fetch_set(&self.hsdirs.blind(address, self.current_period()))
    }
}

/// Clients.
impl World {
    /// What a client with this consensus can fetch for an address: one descriptor from each HSDir that has a usable one.
    pub fn fetchable(&self, address: OnionAddress, view: &NetworkView) -> Vec<&Rc<Document>> {
        let now = self.true_time();
        let ring = view.current_ring();
        let blinded = self.hsdirs.blind(address, ring.slot.period);
        let held =
            ring.fetch_set(&blinded).into_iter().filter_map(|hsdir| self.hsdirs.get(hsdir, &blinded, now));
        held.filter(|document| now <= document.usable_until()).collect()
    }

    /// Whether a visitor of the frontend gets a page at this introduction point.
    pub fn is_live(&self, point: &IntroPoint) -> bool {
        let history = self.point_history.get(&point.auth_key);
        history.is_some_and(|history| {
            history.closed.is_none() && self.backends[history.backend].serves_visitors()
        })
    }

    /// The indices of the backends that have a point in a descriptor, whether or not that point is live.
    pub fn backends_in(&self, document: &Document) -> BTreeSet<usize> {
        document.listing.points.iter().map(|point| self.point_history[&point.auth_key].backend).collect()
    }

    /// What a client with `key` makes of each descriptor that it can fetch, when it verifies and decrypts it.
    pub fn read(
        &self,
        key: Option<&Arc<ClientKey>>,
    ) -> impl Iterator<Item = Result<Descriptor, DescriptorError>> {
        self.read_of(0, key)
    }

    pub fn read_of(
        &self,
        service: usize,
        key: Option<&Arc<ClientKey>>,
    ) -> impl Iterator<Item = Result<Descriptor, DescriptorError>> {
        let frontend = self.frontend_of(service);
        let reader = DescriptorReader::new(&frontend, self.current_period()).with_client_key(key.cloned());
        let documents = self.fetchable(frontend, self.view());
        documents.into_iter().map(move |document| reader.verify(document.text(), self.true_time()))
    }

    /// What a client gets from the first of its HSDirs that has a descriptor.
    pub fn listing(&self) -> Option<Listing> {
        self.listing_of(0)
    }

    pub fn listing_of(&self, service: usize) -> Option<Listing> {
        self.read_of(service, None).next().map(|descriptor| descriptor.unwrap().listing)
    }

    /// For each backend, how many points of its latest descriptors a client finds.
    pub fn listed(&self) -> Vec<usize> {
        let listing = self.listing().unwrap_or_default();
        self.backends.iter().map(|backend| backend.points_in(&listing)).collect()
    }

    /// The same for one of many services, and only for the backends that it began with.
    pub fn listed_of(&self, service: usize) -> Vec<usize> {
        let listing = self.listing_of(service).unwrap_or_default();
        let own =
            self.backends.iter().skip(service * self.setup.backends_each).take(self.setup.backends_each);
        own.map(|backend| backend.points_in(&listing)).collect()
    }

    /// Each backend's share of new visitors, worked out from what the HSDirs hold.
    pub fn shares(&self) -> Vec<f64> {
        let listings: Vec<_> = self.read(None).map(|descriptor| descriptor.unwrap().listing).collect();
        let mut shares = Vec::new();
        for backend in &self.backends {
            let share_in =
                |listing: &Listing| backend.points_in(listing) as f64 / listing.points.len() as f64;
            shares.push(listings.iter().map(share_in).sum::<f64>() / listings.len() as f64);
        }
        shares
    }
}

/// The daemon.
impl World {
    pub fn snapshot(&self, host: usize) -> Snapshot {
        let daemon = self.hosts[host].daemon.as_ref().expect("no daemon runs on that host");
        daemon.balancer.snapshot(self.now_at(host))
    }

    pub fn status(&self) -> ServiceSnapshot {
        self.snapshot(0).services.remove(0)
    }

    /// For each period, how many HSDirs the daemon counts as holding what it lists.
    pub fn confirmed(&self) -> Vec<usize> {
        self.status().periods.iter().map(|period| period.confirmed).collect()
    }

    /// When uploads under one blinded key were made.
    pub fn upload_times(&self, blinded: &BlindedId) -> Vec<f64> {
        let uploads = self.uploads.iter().filter(|upload| upload.document.blinded == *blinded);
        uploads.map(|upload| upload.at).collect()
    }

    /// How many events have `word` in their debug form.
    pub fn noticed(&self, word: &str) -> usize {
        self.events.iter().filter(|record| format!("{:?}", record.event).contains(word)).count()
    }
}
