//! One run of the daemon, and the tor that carries out its requests.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::balancer::{Action, Balancer, FetchFailure, Input, ProbeFailure, Upload, UploadFailure};
use onionbraid::crypto::{BlindedId, OnionAddress, RelayId, TimePeriod};
use onionbraid::descriptor::{Descriptor, DescriptorReader, Listing};
use onionbraid::directory::NetworkView;
use onionbraid::time::UnixTime;
use rand::RngExt;

use crate::invariants::Conduct;
use crate::network::Document;
use crate::run::{Event, Run};
use crate::support::synthetic;

pub struct Daemon {
    pub balancer: Balancer,
    /// Its tor's consensus; `None` while it has no tor.
    pub view: Option<Arc<NetworkView>>,
    /// Differs for each connection to tor, since the answers on one go with it.
    pub connection: u64,
    pub conduct: Conduct,
    /// By signing certificate: the number of uploads since one was verified, and the last of them.
    pub verified: BTreeMap<Vec<u8>, (u32, Descriptor)>,
}

impl Run {
    pub fn perform(&mut self, host: usize, action: Action) {
        match action {
            Action::Report(notice) if self.verbose && !notice.is_routine() => {
                println!("{} daemon {host}: {notice:?}", self.time())
            }
            Action::Report(_) => {}
            Action::Fetch { address, hsdir } => self.fetch(host, address, hsdir),
            Action::Upload(order) => self.upload(host, order.listing().clone(), order.sign()),
            Action::Probe(probe) => {
                let is_up = self
                    .backends
                    .all
                    .iter()
                    .any(|server| server.address() == probe.id.backend && server.is_running);
                let result =
                    if is_up && !self.misfortune() { Ok(()) } else { Err(ProbeFailure::Unreachable) };
                self.answer(host, || Input::Probed { id: probe.id, result: result.clone() });
            }
        }
    }

    fn fetch(&mut self, host: usize, address: OnionAddress, hsdir: RelayId) {
        self.tally.fetches += 1;
        self.daemon(host).conduct.fetches += 1;
        let period =
            self.daemon(host).view.as_ref().expect("a request with no tor").current_ring().slot.period;
        let blinded = self.network.blind(address, period);
        let mut served = self.network.get(hsdir, &blinded, self.time()).cloned();
        if self.misfortune()
            && let Some(server) = self.backends.all.iter().find(|server| server.address() == address)
        {
            served = server.earlier.get(self.rng.random_range(0..12)).cloned();
        }
        if self.network.is_running(hsdir) {
            let result =
                || served.as_ref().map(|document| document.text.to_vec()).ok_or(FetchFailure::NotFound);
            self.answer(host, || Input::Fetched {
                address: *address.as_bytes(),
                hsdir,
                blinded: Some(blinded),
                result: result(),
            });
        }
    }

    fn upload(&mut self, host: usize, listing: Listing, Upload { tag, hsdirs, text }: Upload) {
        let (blinded, frontend) = (synthetic::blinded_id(&text), self.frontend());
        let mut periods = self
            .daemon(host)
            .view
            .as_ref()
            .expect("a request with no tor")
            .rings
            .each_ref()
            .map(|ring| ring.slot.period);
        periods.sort_by_key(|period| self.network.blind(frontend, *period) != blinded);
        let contents = self.read(host, periods[0], &text, listing);
        self.check_upload(host, periods[0], &contents, text.len(), hsdirs.len());

        let text = LazyCell::new(Box::new(move || text) as Box<dyn FnOnce() -> _>);
        let document = Rc::new(Document { revision: contents.revision, text, contents: Some(contents) });
        let connection = self.daemon(host).connection;
        for hsdir in hsdirs {
            for delay in self.fates() {
                let document = document.clone();
                self.schedule(
                    delay,
                    Event::Arrival(Arrival { host, connection, tag, hsdir, blinded, document }),
                );
            }
        }
    }

    /// Verifying is most of a run's cost, so of the uploads under one signing key it takes the first, and every
    /// sixteenth. For the others `listing` is believed.
    fn read(&mut self, host: usize, period: TimePeriod, text: &[u8], listing: Listing) -> Descriptor {
        let cert = synthetic::signing_cert(text);
        let (count, mut contents) = match self.daemon(host).verified.remove(&cert) {
            Some((count, earlier)) if count % 16 != 0 => (count, earlier),
            _ => {
                let read = DescriptorReader::new(&self.frontend(), period).verify(text, UnixTime(0));
                let read = read
                    .unwrap_or_else(|error| self.fail(&format!("a client would reject an upload: {error}")));
                self.require(read.listing == listing, "a client would read other points than were chosen");
                (0, read)
            }
        };
        (contents.listing, contents.revision) = (listing, synthetic::revision(text));
        self.daemon(host).verified.insert(cert, (count + 1, contents.clone()));
        contents
    }

    pub fn arrive(&mut self, Arrival { host, connection, tag, hsdir, blinded, document }: Arrival) {
        let result = self
            .network
            .offer(hsdir, blinded, &document, self.time())
            .then_some(())
            .ok_or(UploadFailure::Rejected);
        if self.network.is_running(hsdir)
            && self.hosts[host].daemon.as_ref().is_some_and(|daemon| daemon.connection == connection)
        {
            self.answer(host, || Input::Uploaded { tag: *tag.as_bytes(), hsdir, result });
        }
    }

    fn answer(&mut self, host: usize, input: impl Fn() -> Input) {
        let connection = self.daemon(host).connection;
        for delay in self.fates() {
            self.schedule(delay, Event::Answer { host, connection, input: input() });
        }
    }

    /// The delay of each copy of a message: there may be none, or two.
    fn fates(&mut self) -> Vec<Duration> {
        let copies = usize::from(!self.misfortune()) + usize::from(self.misfortune());
        let delay = |_| {
            let longest = if self.misfortune() { 180_000 } else { 3000 };
            Duration::from_millis(self.rng.random_range(100..longest))
        };
        (0..copies).map(delay).collect()
    }
}

/// An upload reaches an HSDir.
pub struct Arrival {
    host: usize,
    connection: u64,
    tag: OnionAddress,
    hsdir: RelayId,
    blinded: BlindedId,
    document: Rc<Document>,
}
