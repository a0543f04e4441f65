//! What becomes of the client keys and the visits of the `ob_config` check.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use onionbraid::balancer::{Input, ProbeFailure, UploadPurpose, Visit};
use onionbraid::crypto::{ClientKey, OnionAddress};
use onionbraid::descriptor::DescriptorReader;
use rand::seq::IndexedRandom;

use super::client_cache::Introduction;
use super::hsdirs::Document;
use super::records::VisitRecord;
use super::state::{Sender, Step, World};
use crate::support::circuits::Outcome;

/// tor waits three times its circuit build timeout for a rendezvous, and then introduces itself again.
const INTRODUCTION_RETRY: Duration = Duration::from_secs(6);

impl World {
    /// The host's tor has fetched a frontend's descriptor.
    pub fn cache(&mut self, host: usize, frontend: &[u8; 32], document: &Rc<Document>) {
        let services = &self.hosts[host].daemon.as_ref().unwrap().settings.services;
        let Some(service) = services.iter().find(|it| it.key.address().as_bytes() == frontend) else {
            return;
        };
        let address = service.key.address();
        let is_public =
            service.audience.clients().is_none() && document.purpose == UploadPurpose::Publication;
        self.hosts[host].tor.clients.entry(address).or_default().receive(document, is_public);
    }

    pub(super) fn add_client_key(&mut self, sender: Sender, address: OnionAddress, key: &Arc<ClientKey>) {
        let period = self.hosts[sender.host].connection().unwrap().view.current_ring().slot.period;
        let reader = DescriptorReader::new(&address, period).with_client_key(Some(key.clone()));
        let now = self.now_at(sender.host).wall;
        let client = self.hosts[sender.host].tor.clients.entry(address).or_default();
        let result = client.add_key(key.id(), |document| reader.verify(document.text(), now).is_ok());
        let input = Input::ClientKeyAdded { address, client: key.id(), result };
        self.schedule(Duration::ZERO, Step::Answer(sender, input, None));
    }

    pub(super) fn remove_client_key(&mut self, host: usize, address: OnionAddress, key: &ClientKey) {
        self.hosts[host].tor.clients.entry(address).or_default().remove_key(key.id());
    }

    pub(super) fn visit(&mut self, sender: Sender, visit: &Visit) {
        let Visit { id, address, timeout, .. } = *visit;
        self.visits.push(VisitRecord { at: self.seconds(), host: sender.host, address });
        let ends_with = |result| Step::Answer(sender, Input::Visited { id, result }, None);
        let tor = &mut self.hosts[sender.host].tor;
        if let Some(failure) = tor.visit_failure.clone() {
            return self.schedule(Duration::ZERO, ends_with(Err(failure)));
        }
        let client = tor.clients.entry(address).or_default();
        if client.stray_circuits.pop_if(|usable_until| self.moment < *usable_until).is_some() {
            let time = tor.circuits.probe_time();
            return self.schedule(time, ends_with(Ok(())));
        }
        let deadline = self.moment + timeout;
        match tor.circuits.request(self.moment) {
            Outcome::Answered(time) => {
                let first_choice = self.backend_at(sender.host, address);
                self.schedule(
                    time,
                    Step::Introduction(sender, Introduction { id, address, deadline, first_choice }),
                );
            }
            Outcome::Failed(time) => self.schedule(time, ends_with(Err(ProbeFailure::Unreachable))),
            Outcome::Silent => {}
        }
        // A visit's first result is the one that counts.
        self.schedule(timeout, ends_with(Err(ProbeFailure::Timeout)));
    }

    /// The circuits are built, and tor introduces itself at a point of the descriptor that it holds by now.
    pub(super) fn introduce(&mut self, sender: Sender, introduction: Introduction) {
        let Introduction { id, address, deadline, first_choice } = introduction;
        let is_awaited = self.moment < deadline;
        // tor picks a point only for a connection that is waiting.
        let reached = if is_awaited { self.backend_at(sender.host, address) } else { first_choice };
        let result = reached.filter(|index| self.backends[*index].is_running).and_then(|index| {
            match self.probe_failures.get(&index) {
                Some(ProbeFailure::Timeout | ProbeFailure::Unreachable) => None,
                Some(ProbeFailure::Refused) => Some(Err(ProbeFailure::Refused)),
                _ => Some(Ok(())),
            }
        });
        match result {
            Some(result) if is_awaited => {
                self.schedule(Duration::ZERO, Step::Answer(sender, Input::Visited { id, result }, None));
            }
            Some(_) => {
                let client = self.hosts[sender.host].tor.clients.entry(address).or_default();
                client.stray_circuits.push(self.moment + Duration::from_mins(9));
            }
            None if self.moment + INTRODUCTION_RETRY < deadline => {
                self.schedule(INTRODUCTION_RETRY, Step::Introduction(sender, introduction));
            }
            None => {}
        }
    }

    fn backend_at(&mut self, host: usize, address: OnionAddress) -> Option<usize> {
        self.backend_index(address).or_else(|| self.backend_behind(host, address))
    }

    /// The backend that accepts an introduction for this frontend, if the point that tor picks leads to one.
    fn backend_behind(&mut self, host: usize, frontend: OnionAddress) -> Option<usize> {
        let document = self.hosts[host].tor.clients.get(&frontend)?.usable()?.clone();
        let point = document.listing.points.choose(&mut self.rng)?;
        let index = self.point_history.get(&point.auth_key)?.backend;
        (self.is_live(point) && self.backends[index].has_right_ob_config).then_some(index)
    }
}
