//! A daemon's requests on their way through its tor to an HSDir or a backend, and the answers on their way back.

use std::rc::Rc;
use std::time::Duration;

use onionbraid::balancer::{
    Action, FetchFailure, Input, Probe, ProbeFailure, Target, Upload, UploadFailure, UploadPurpose,
};
use onionbraid::crypto::{BlindedId, OnionAddress, RelayId, TimePeriod};
use onionbraid::descriptor::Listing;
use rand::RngExt;
use rand::seq::IteratorRandom;

use super::hsdirs::Document;
use super::records::{AnswerKind, AnswerRecord, EventRecord, FetchRecord, ProbeRecord, UploadRecord};
use super::state::{Fault, Request, Sender, Step, World};
use crate::support::circuits::{Outcome, Profile, ROUND_TRIP};

/// From the daemon to its tor.
impl World {
    pub(super) fn perform(&mut self, host: usize, action: Action) {
        match action {
            Action::Report(event) => self.events.push(EventRecord { at: self.seconds(), host, event }),
            Action::Fetch { address, hsdir } => self.fetch(self.sender(host), address, hsdir),
            Action::Upload(unsigned) => {
                let listing = unsigned.listing().clone();
                let purpose = unsigned.purpose;
                self.upload(self.sender(host), unsigned.sign(), listing, purpose);
            }
            Action::AddClientKey { address, key, .. } => {
                self.add_client_key(self.sender(host), address, &key)
            }
            Action::RemoveClientKey { address, key } => self.remove_client_key(host, address, &key),
            Action::Visit(visit) => self.visit(self.sender(host), &visit),
            Action::Probe(probe) => self.probe(self.sender(host), probe),
        }
    }

    fn sender(&self, host: usize) -> Sender {
        let connection = self.hosts[host].connection().expect("a request with no control connection");
        Sender { host, connection: connection.number }
    }

    fn fetch(&mut self, sender: Sender, address: OnionAddress, hsdir: RelayId) {
        let record = FetchRecord { at: self.seconds(), host: sender.host, address, hsdir };
        let period = self.hosts[sender.host].connection().unwrap().view.current_ring().slot.period;
        let blinded = self.hsdirs.blind(address, period);
        let held = self.hsdirs.get(hsdir, &blinded, self.true_time());
        if self.backend_index(address).is_some() {
            self.fetches.push(record);
        } else if held.is_some_and(|held| held.purpose == UploadPurpose::ObConfig) {
            self.ob_config_fetches.push(record);
        } else {
            self.frontend_fetches.push(record);
        }
        let request = Request::Fetch { address, blinded };
        if self.fault_of(&request, hsdir) == Some(&Fault::UnknownToTor) {
            self.answer(sender, ROUND_TRIP, None, || failure_of(&request, hsdir));
            return;
        }
        self.send(sender, hsdir, &request);
    }

    fn upload(&mut self, sender: Sender, upload: Upload, listing: Listing, purpose: UploadPurpose) {
        let Upload { tag, hsdirs, text } = upload;
        let document = Document::with_purpose(text, listing, purpose);
        let (frontend, period) = self.owner_of(sender.host, document.blinded);
        let request = Request::Upload { tag, document: document.clone() };
        // tor refuses the whole command if it does not know one of the relays.
        if hsdirs.iter().any(|hsdir| self.fault_of(&request, *hsdir) == Some(&Fault::UnknownToTor)) {
            let refusal =
                || Input::UploadRefused { tag: *tag.as_bytes(), failure: UploadFailure::UnknownRelay };
            self.answer(sender, ROUND_TRIP, None, refusal);
        } else {
            for &hsdir in &hsdirs {
                self.send(sender, hsdir, &request);
            }
        }
        let at = self.seconds();
        let record = UploadRecord { at, host: sender.host, frontend, period, tag, hsdirs, document };
        match purpose {
            UploadPurpose::Publication => self.uploads.push(record),
            UploadPurpose::ObConfig => self.ob_config_uploads.push(record),
        }
    }

    /// The frontend and the period that a daemon's upload is for.
    fn owner_of(&self, host: usize, blinded: BlindedId) -> (OnionAddress, TimePeriod) {
        let daemon = self.hosts[host].daemon.as_ref().unwrap();
        for ring in &daemon.connection.as_ref().unwrap().view.rings {
            for service in &daemon.settings.services {
                if self.hsdirs.blind(service.key.address(), ring.slot.period) == blinded {
                    return (service.key.address(), ring.slot.period);
                }
            }
        }
        panic!("an upload is for none of the daemon's services, or for neither period of its consensus");
    }

    /// Building the circuit is most of a request's time, so it reaches the HSDir one round trip before its end.
    fn send(&mut self, sender: Sender, hsdir: RelayId, request: &Request) {
        match self.hosts[sender.host].tor.circuits.request(self.moment) {
            Outcome::Answered(time) => {
                for extra in self.delays_of_copies() {
                    let delay = time.saturating_sub(self.way_back()) + extra;
                    self.schedule(delay, Step::Arrival(sender, hsdir, request.clone()));
                }
            }
            Outcome::Failed(time) => self.answer(sender, time, None, || failure_of(request, hsdir)),
            Outcome::Silent => {}
        }
    }

    fn probe(&mut self, sender: Sender, probe: Probe) {
        let index = self.backend_index(probe.id.backend).expect("a probe of no backend");
        let backend = &self.backends[index];
        let outcome = match probe.target {
            Target::Onion { login, .. } => {
                self.hosts[sender.host].tor.probe(index, backend, login, self.moment)
            }
            Target::Direct(_) if backend.is_running => Outcome::Answered(ROUND_TRIP),
            Target::Direct(_) => Outcome::Silent,
        };
        if let (Target::Onion { .. }, Outcome::Answered(time)) = (&probe.target, outcome)
            && !self.backend_faults.contains_key(&index)
            && self.hosts[sender.host].tor.has_fetched_by_itself(index, backend)
        {
            self.tell_of_tors_own_fetch(sender, probe.id.backend, time);
        }
        let mut time = probe.time_limit;
        let mut result = Err(ProbeFailure::Timeout);
        let set_failure = self.probe_failures.get(&index).cloned();
        match outcome {
            _ if set_failure == Some(ProbeFailure::Timeout) => {}
            _ if matches!(set_failure, Some(ProbeFailure::NotMade(_))) => {
                time = Duration::ZERO;
                result = set_failure.map_or(Ok(()), Err);
            }
            Outcome::Answered(taken) if taken <= probe.time_limit => {
                time = taken;
                result = set_failure.map_or(Ok(()), Err);
            }
            Outcome::Failed(taken) if taken <= probe.time_limit => {
                time = taken;
                result = Err(ProbeFailure::Unreachable);
            }
            _ => {}
        }
        if self.is_struck() {
            result = Err(ProbeFailure::Unreachable);
        }
        self.answer(sender, time, None, || Input::Probed { id: probe.id, result: result.clone() });
        self.probes.push(ProbeRecord { at: self.seconds(), host: sender.host, probe });
    }

    fn tell_of_tors_own_fetch(&mut self, sender: Sender, address: OnionAddress, delay: Duration) {
        let view = self.hosts[sender.host].connection().unwrap().view.clone();
        let Some(document) = self.fetchable(address, &view).first().map(|document| Rc::clone(document))
        else {
            return;
        };
        let hsdir = view.current_ring().fetch_set(&document.blinded)[0];
        self.answer(sender, delay, None, || Input::Fetched {
            address: *address.as_bytes(),
            hsdir,
            blinded: Some(document.blinded),
            result: Ok(document.text().to_vec()),
        });
    }
}

/// At the HSDir.
impl World {
    pub(super) fn arrive(&mut self, sender: Sender, hsdir: RelayId, request: Request) {
        let fault = self.fault_of(&request, hsdir).cloned();
        if !self.hsdirs.is_running(hsdir) || fault == Some(Fault::Silent) {
            return;
        }
        match request {
            Request::Fetch { address, blinded } => self.serve(sender, hsdir, address, blinded, fault),
            Request::Upload { tag, document } => self.store(sender, hsdir, tag, &document, fault),
        }
    }

    fn serve(
        &mut self,
        sender: Sender,
        hsdir: RelayId,
        address: OnionAddress,
        blinded: BlindedId,
        fault: Option<Fault>,
    ) {
        let backend = self.backend_index(address);
        let mut document = self.hsdirs.get(hsdir, &blinded, self.true_time()).cloned();
        if let Some(index) = backend
            && self.is_struck()
        {
            document = self.backends[index].recent_descriptors.iter().choose(&mut self.rng).cloned();
        }
        if fault.is_some() {
            document = None;
        }
        let result = match (fault, &document) {
            (Some(Fault::Serves(text)), _) => Ok(text),
            (_, Some(document)) => Ok(document.text().to_vec()),
            (_, None) => Err(FetchFailure::NotFound),
        };
        let kind = document.map_or(AnswerKind::NotFound, AnswerKind::Served);
        let record = backend.is_none().then(|| self.record(sender, hsdir, blinded, kind));
        self.answer(sender, self.way_back(), record, || Input::Fetched {
            address: *address.as_bytes(),
            hsdir,
            blinded: Some(blinded),
            result: result.clone(),
        });
    }

    fn store(
        &mut self,
        sender: Sender,
        hsdir: RelayId,
        tag: OnionAddress,
        document: &Rc<Document>,
        fault: Option<Fault>,
    ) {
        let is_taken = fault != Some(Fault::Refuses) && self.hsdirs.offer(hsdir, document, self.true_time());
        let result = if is_taken { Ok(()) } else { Err(UploadFailure::Rejected) };
        let record = is_taken
            .then(|| self.record(sender, hsdir, document.blinded, AnswerKind::Confirmed(document.clone())));
        self.answer(sender, self.way_back(), record, || Input::Uploaded {
            tag: *tag.as_bytes(),
            hsdir,
            result,
        });
    }

    fn fault_of(&self, request: &Request, hsdir: RelayId) -> Option<&Fault> {
        if let Request::Fetch { address, .. } = request
            && let Some(index) = self.backend_index(*address)
            && let Some(fault) = self.backend_faults.get(&index)
        {
            return Some(fault);
        }
        self.hsdir_faults.get(&hsdir)
    }

    fn record(&self, sender: Sender, hsdir: RelayId, blinded: BlindedId, kind: AnswerKind) -> AnswerRecord {
        AnswerRecord { at: self.seconds(), host: sender.host, hsdir, blinded, kind }
    }
}

/// Back to the daemon.
impl World {
    /// How long an HSDir's answer takes to reach the daemon.
    fn way_back(&self) -> Duration {
        if self.setup.profile == Profile::Instant { Duration::ZERO } else { ROUND_TRIP }
    }

    fn answer(
        &mut self,
        sender: Sender,
        delay: Duration,
        record: Option<AnswerRecord>,
        input: impl Fn() -> Input,
    ) {
        for extra in self.delays_of_copies() {
            self.schedule(delay + extra, Step::Answer(sender, input(), record.clone()));
        }
    }

    pub(super) fn deliver(&mut self, sender: Sender, mut input: Input, record: Option<AnswerRecord>) {
        // A backend that has died while the circuit was being built does not answer on it.
        if let Input::Probed { id, result } = &mut input
            && result.is_ok()
            && self.backend_index(id.backend).is_some_and(|index| !self.backends[index].is_running)
        {
            *result = Err(ProbeFailure::Unreachable);
        }
        let connection = self.hosts[sender.host].connection();
        if connection.is_none_or(|connection| connection.number != sender.connection) {
            return;
        }
        if let Some(AnswerRecord { kind: AnswerKind::Served(document), .. }) = &record
            && let Input::Fetched { address, .. } = &input
        {
            self.cache(sender.host, address, document);
        }
        if let Some(record) = record.filter(|record| !record.is_for_ob_config_check()) {
            self.answers.push(AnswerRecord { at: self.seconds(), ..record });
        }
        if let Input::Fetched { address, result: Ok(_), .. } = &input {
            self.cut_introductions(sender, address);
        }
        self.tell_host(sender.host, input);
    }

    /// The probes that were waiting for an introduction to the fetched address hear nothing until their time is up.
    fn cut_introductions(&mut self, sender: Sender, address: &[u8; 32]) {
        let Some(index) = self.backends.iter().position(|backend| backend.address().as_bytes() == address)
        else {
            return;
        };
        for cut in self.hosts[sender.host].tor.cut_introductions_to(index, self.moment) {
            let is_on_it = |record: &&ProbeRecord| matches!(record.probe.target, Target::Onion { login, .. } if login == cut);
            let Some(record) = self.probes.iter().rev().find(is_on_it) else { continue };
            let id = record.probe.id;
            let time_left = (record.at + record.probe.time_limit.as_secs_f64() - self.seconds()).max(0.0);
            let steps_before = self.steps.len();
            self.steps.retain(|_, step| {
                !matches!(step, Step::Answer(to, Input::Probed { id: other, .. }, _)
                    if *other == id && to.connection == sender.connection)
            });
            if self.steps.len() < steps_before {
                let silence = || Input::Probed { id, result: Err(ProbeFailure::Timeout) };
                self.answer(sender, Duration::from_secs_f64(time_left), None, silence);
            }
        }
    }

    /// What the message faults add to the delay of each copy of a message. There may be no copy, or two.
    fn delays_of_copies(&mut self) -> Vec<Duration> {
        let is_lost = self.is_struck();
        let is_doubled = self.is_struck();
        let mut delays = Vec::new();
        for _ in 0..usize::from(!is_lost) + usize::from(is_doubled) {
            let longest = if self.is_struck() { LATEST_MESSAGE } else { self.message_faults.jitter };
            delays.push(longest.mul_f64(self.rng.random()));
        }
        delays
    }

    fn is_struck(&mut self) -> bool {
        self.rng.random_bool(self.message_faults.chance)
    }
}

/// What the daemon makes of tor's saying that a request has failed before it reached the HSDir.
fn failure_of(request: &Request, hsdir: RelayId) -> Input {
    match request {
        Request::Fetch { address, blinded } => Input::Fetched {
            address: *address.as_bytes(),
            hsdir,
            blinded: Some(*blinded),
            result: Err(FetchFailure::Refused),
        },
        Request::Upload { tag, .. } => {
            Input::Uploaded { tag: *tag.as_bytes(), hsdir, result: Err(UploadFailure::Failed) }
        }
    }
}

const LATEST_MESSAGE: Duration = Duration::from_mins(3);
