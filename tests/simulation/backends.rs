//! Backends as tor runs them: other points for each period, and a new revision with every upload.

use std::cell::LazyCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use onionbraid::crypto::{OnionAddress, TimePeriod};
use onionbraid::descriptor::IntroPoint;
use onionbraid::time::UnixTime;

use crate::network::{Document, Network};
use crate::support::synthetic::{self, Backend};

pub struct Backends {
    pub all: Vec<Server>,
    /// Every point that there has been, by auth key.
    pub history: BTreeMap<[u8; 32], Life>,
}

pub struct Server {
    model: Backend,
    pub is_running: bool,
    /// The points that it closed last, and when.
    closed: (Vec<[u8; 32]>, UnixTime),
    points: BTreeMap<TimePeriod, Vec<IntroPoint>>,
    /// Its last few, for a hostile HSDir to serve again.
    pub earlier: VecDeque<Rc<Document>>,
}

/// A point is in its backend's revisions from `born` up to, but not in, `retired`.
pub struct Life {
    pub backend: usize,
    pub period: TimePeriod,
    pub born: u64,
    pub retired: Option<u64>,
}

impl Server {
    pub fn address(&self) -> OnionAddress {
        self.model.address()
    }
}

impl Backends {
    pub fn new(count: u64, now: UnixTime) -> Self {
        let server = |number| Server {
            model: Backend::new(number, now),
            is_running: true,
            closed: (Vec::new(), now),
            points: BTreeMap::new(),
            earlier: VecDeque::new(),
        };
        Self { all: (1..=count).map(server).collect(), history: BTreeMap::new() }
    }

    /// The backend that waits at `point`, if one does.
    pub fn waiting_at(&self, point: &IntroPoint) -> Option<usize> {
        self.history.get(&point.auth_key).filter(|life| life.retired.is_none()).map(|life| life.backend)
    }

    /// When `point` was closed, if it is among the last that a running backend closed.
    pub fn closed_at(&self, point: &IntroPoint) -> Option<UnixTime> {
        let server = &self.all[self.history.get(&point.auth_key)?.backend];
        (server.is_running && server.closed.0.contains(&point.auth_key)).then_some(server.closed.1)
    }

    /// Closes the oldest points of each period, which the next upload replaces.
    pub fn retire(&mut self, index: usize, count: usize, now: UnixTime) {
        let server = &mut self.all[index];
        server.closed = (Vec::new(), now);
        for point in server.points.values_mut().flat_map(|points| points.drain(..count.min(points.len()))) {
            server.closed.0.push(point.auth_key);
            self.history.get_mut(&point.auth_key).unwrap().retired = Some(server.model.revision + 1);
        }
    }

    pub fn upload(&mut self, index: usize, network: &mut Network, now: UnixTime) {
        let (server, view) = (&mut self.all[index], network.views[0].clone());
        if !server.is_running {
            return;
        }
        server.model.renew(now);
        let revision = server.model.revision;
        let past = server
            .points
            .extract_if(.., |period, _| view.rings.iter().all(|ring| ring.slot.period != *period));
        for point in past.flat_map(|(_, points)| points) {
            self.history.get_mut(&point.auth_key).unwrap().retired = Some(revision);
        }
        for ring in &view.rings {
            let (period, mut model) = (ring.slot.period, server.model.clone());
            let points = server.points.entry(period).or_default();
            while points.len() < 3 {
                let point = synthetic::point(self.history.len() as u64);
                self.history
                    .insert(point.auth_key, Life { backend: index, period, born: revision, retired: None });
                points.push(point);
            }
            model.listing.points = points.clone();
            let blinded = network.blind(model.address(), period);
            let text = LazyCell::new(Box::new(move || model.descriptor(period)) as Box<dyn FnOnce() -> _>);
            let document = Rc::new(Document { revision, text, contents: None });
            ring.store_set(&blinded)
                .into_iter()
                .for_each(|hsdir| _ = network.offer(hsdir, blinded, &document, now));
            server.earlier.push_front(document);
        }
        server.earlier.truncate(12);
    }
}
