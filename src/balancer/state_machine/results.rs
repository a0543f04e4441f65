//! Passes the result of each fetch, upload and probe to the part that asked for it.

use super::Balancer;
use crate::balancer::audit::Finding;
use crate::balancer::backend::{Backend, LookupOutcome};
use crate::balancer::context::Context;
use crate::balancer::failure::{FetchFailure, ProbeFailure, UploadFailure};
use crate::balancer::health::ProbeOutcome;
use crate::balancer::ob_config::Answer;
use crate::balancer::pace::Urgency;
use crate::balancer::protocol::{ProbeId, UploadPurpose};
use crate::balancer::requests::{Fetch, FetchPurpose, Open, Priority, UploadToHsDir};
use crate::crypto::OnionAddress;

impl Balancer {
    pub(super) fn fetch_ended(&mut self, open: &Open<Fetch>, answer: Result<&[u8], &FetchFailure>) {
        let fetch = &open.request;
        if !answer.is_err_and(FetchFailure::is_silence) {
            self.checks.fetch_answered(open.sent, self.cx.now.moment);
        }
        match fetch.purpose {
            FetchPurpose::Backend => {
                let ended = |backend: &mut Backend, cx: &mut Context| backend.fetch_ended(open, answer, cx);
                if let Some(Some(outcome)) = self.backends.update(fetch.address, &mut self.cx, ended) {
                    self.lookup_ended(fetch.address, outcome);
                }
            }
            FetchPurpose::AfterRejection => self.update_service(fetch.address, |service, _, cx| {
                service.fetch_after_rejection_ended(fetch, answer.ok(), cx.now);
            }),
            FetchPurpose::Inherited => {
                self.update_service(fetch.address, |service, _, cx| {
                    service.inherited_fetch_ended(fetch, answer, cx.now);
                });
                self.wake_soon(fetch.address);
            }
            FetchPurpose::Audit => self.audit_ended(fetch, answer),
            FetchPurpose::ObConfig => {
                self.update_ob_config(fetch.address, Some(Answer::Fetched(answer.map(|_| ()))));
            }
            // A survey has a table of its own.
            FetchPurpose::Survey => {}
        }
        self.follow_precautions(fetch.address);
    }

    fn audit_ended(&mut self, fetch: &Fetch, answer: Result<&[u8], &FetchFailure>) {
        let mut finding = None;
        self.update_service(fetch.address, |service, backends, cx| {
            finding = Some(service.audit_ended(backends, fetch, answer, cx));
        });
        let Some(service) = self.services.get(&fetch.address) else { return };
        // The other publisher may know of new points that we have yet to fetch.
        let look_up: fn(&mut Backend, &mut Context) = match finding {
            Some(Finding::Foreign) => Backend::look_up_anew,
            Some(Finding::Worse) => |backend, cx| backend.look_up_soon(Priority::Change, cx.now.moment),
            _ => return,
        };
        for backend in &service.wanted.backends {
            self.backends.update(backend.address, &mut self.cx, look_up);
        }
        self.wake_soon(fetch.address);
    }

    fn lookup_ended(&mut self, backend: OnionAddress, outcome: LookupOutcome) {
        let now = self.cx.now.moment;
        for address in self.backends.services_of(backend) {
            if let LookupOutcome::Changed(urgency) = outcome
                && let Some(service) = self.services.get_mut(&address)
            {
                service.reselect_soon(urgency, now);
            }
            self.checks.backend_looked_up(address, backend, now);
            // It may have been waiting for this backend, changed or not.
            self.service_timers.set(address, Some(now));
        }
    }

    pub(super) fn upload_ended(&mut self, upload: &Open<UploadToHsDir>, result: Result<(), UploadFailure>) {
        let address = upload.request.attempt.service;
        match upload.request.purpose {
            UploadPurpose::Publication => {
                self.update_service(address, |service, _, cx| service.upload_ended(upload, result, cx));
            }
            UploadPurpose::ObConfig => {
                self.update_ob_config(
                    address,
                    Some(Answer::Uploaded { tag: upload.request.attempt.tag, result }),
                );
            }
        }
    }

    pub(super) fn probe_ended(&mut self, probe: ProbeId, result: Result<(), ProbeFailure>) {
        let outcome = self.checks.attempt_ended(probe, result, &mut self.cx);
        self.follow_check(outcome);
    }

    pub(super) fn follow_check(&mut self, outcome: ProbeOutcome) {
        let now = self.cx.now.moment;
        if let Some(backend) = outcome.backend_to_look_up {
            self.backends
                .update(backend, &mut self.cx, |backend, _| backend.look_up_soon(Priority::Failover, now));
        }
        if let Some(check) = outcome.changed {
            self.note_whether_passing(check.backend);
            self.update_service(check.service, |service, _, _| service.reselect_soon(Urgency::Urgent, now));
            self.service_timers.set(check.service, Some(now));
        }
    }

    /// A backend that passes a check through tor needs fewer lookups.
    pub(super) fn note_whether_passing(&mut self, backend: OnionAddress) {
        let services = self.backends.services_of(backend);
        let is_passing = services.iter().any(|service| self.checks.is_passing_through_tor(*service, backend));
        self.backends
            .update(backend, &mut self.cx, |backend, cx| backend.set_passing(is_passing, cx.now.moment));
    }

    /// A descriptor has arrived that answers no open lookup.
    pub(super) fn overhear(&mut self, key: &[u8; 32], text: &[u8]) {
        let Some(address) = self.backends.with_key(key) else { return };
        let outcome = self.backends.update(address, &mut self.cx, |backend, cx| backend.overhear(text, cx));
        if let Some(outcome) = outcome.flatten() {
            self.lookup_ended(address, outcome);
        }
    }
}
