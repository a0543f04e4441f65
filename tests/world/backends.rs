//! Backends as tor runs them: other introduction points for each time period, and a new revision with every upload.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use onionbraid::crypto::{FrontendKey, OnionAddress, RelayId, TimePeriod};
use onionbraid::descriptor::{Audience, IntroPoint, Listing};
use onionbraid::directory::NetworkView;
use onionbraid::time::UnixTime;

use super::hsdirs::{Document, Hsdirs};
use crate::support::synthetic::{self, Backend};

/// The network learns of a change to the public fields with the next upload.
pub struct BackendTor {
    /// While it is false, the backend uploads nothing and answers at none of its points.
    pub is_running: bool,
    /// While it is false, circuits that are open go on working, and no introduction succeeds.
    pub takes_new_visitors: bool,
    /// While it is false, the backend answers only at its own address.
    pub has_right_ob_config: bool,
    pub audience: Audience,
    /// Seconds by which its clock is off.
    pub skew: i64,
    /// The oldest point of each period comes first.
    pub points: BTreeMap<TimePeriod, Vec<IntroPoint>>,
    /// Its last few descriptors, with the newest first.
    pub recent_descriptors: VecDeque<Rc<Document>>,
    /// How often it has started. Circuits to it do not survive a restart.
    pub starts: u32,
    index: usize,
    key: Arc<FrontendKey>,
    revision: u64,
    next_point_number: u64,
    /// The auth keys in its last upload.
    published: BTreeSet<AuthKey>,
}

pub type AuthKey = [u8; 32];

/// Whose an introduction point is, and which of that backend's revisions have it.
pub struct PointHistory {
    pub backend: usize,
    pub period: TimePeriod,
    pub first_revision: u64,
    pub closed: Option<Closing>,
}

#[derive(Clone, Copy)]
pub struct Closing {
    pub at: UnixTime,
    /// The first revision without the point.
    pub revision: u64,
}

impl BackendTor {
    pub fn new(index: usize) -> Self {
        let number = index as u64 + 1;
        Self {
            is_running: true,
            takes_new_visitors: true,
            has_right_ob_config: true,
            audience: Audience::Everyone,
            skew: 0,
            points: BTreeMap::new(),
            recent_descriptors: VecDeque::new(),
            starts: 1,
            index,
            key: synthetic::key(number),
            revision: 0,
            next_point_number: number << 32,
            published: BTreeSet::new(),
        }
    }

    pub fn address(&self) -> OnionAddress {
        self.key.address()
    }

    /// A new visitor who picks one of its open points in the frontend's descriptor gets a page.
    pub fn serves_visitors(&self) -> bool {
        self.is_running && self.takes_new_visitors && self.has_right_ob_config
    }

    /// How many of the points in its latest descriptors are in `listing`.
    pub fn points_in(&self, listing: &Listing) -> usize {
        self.points.values().flatten().filter(|point| listing.points.contains(point)).count()
    }

    /// The HSDirs that it uploads to under this consensus.
    pub fn responsible_hsdirs(&self, view: &NetworkView, hsdirs: &Hsdirs) -> [Vec<RelayId>; 2] {
        view.rings.each_ref().map(|ring| ring.store_set(&hsdirs.blind(self.address(), ring.slot.period)))
    }

    pub fn close_oldest_points(&mut self) {
        for points in self.points.values_mut() {
            points.remove(0);
        }
    }

    /// Opens the points that it lacks, and uploads a new revision for both periods. Those uploads go through the
    /// backend's own tor, which the model takes to be flawless.
    pub fn upload(
        &mut self,
        view: &NetworkView,
        hsdirs: &mut Hsdirs,
        history: &mut BTreeMap<AuthKey, PointHistory>,
        now: UnixTime,
    ) {
        self.revision += 1;
        self.points.retain(|period, _| view.rings.iter().any(|ring| ring.slot.period == *period));
        for ring in &view.rings {
            let period = ring.slot.period;
            let points = self.points.entry(period).or_default();
            while points.len() < POINTS_PER_PERIOD {
                points.push(synthetic::point(self.next_point_number));
                self.next_point_number += 1;
            }
            let listing = Listing { points: points.clone(), flow_control: Some(31), ..Listing::default() };
            let mut contents = Backend::with_listing(self.key.clone(), listing, now);
            contents.audience = self.audience.clone();
            contents.revision = self.revision;
            contents.signed = UnixTime(now.0.saturating_add_signed(self.skew));

            let document = Document::of_backend(contents, period, hsdirs.blind(self.address(), period));
            for hsdir in ring.store_set(&document.blinded) {
                hsdirs.offer(hsdir, &document, now);
            }
            self.recent_descriptors.push_front(document);
        }
        self.recent_descriptors.truncate(RECENT_DESCRIPTORS);
        self.record_points(history, now);
    }

    fn record_points(&mut self, history: &mut BTreeMap<AuthKey, PointHistory>, now: UnixTime) {
        let mut gone = std::mem::take(&mut self.published);
        for (&period, points) in &self.points {
            for point in points {
                let opened =
                    PointHistory { backend: self.index, period, first_revision: self.revision, closed: None };
                // A point that was copied from another backend stays that backend's.
                if history.entry(point.auth_key).or_insert(opened).backend == self.index {
                    self.published.insert(point.auth_key);
                    gone.remove(&point.auth_key);
                }
            }
        }
        for auth_key in gone {
            history.get_mut(&auth_key).unwrap().closed = Some(Closing { at: now, revision: self.revision });
        }
    }
}

const POINTS_PER_PERIOD: usize = 3;
const RECENT_DESCRIPTORS: usize = 12;
