//! Which requests a service wants to send, and what it makes of their answers.

use super::Service;
use crate::balancer::audit::{self, Finding};
use crate::balancer::condition::Secrecy;
use crate::balancer::context::Context;
use crate::balancer::event::ServiceEvent;
use crate::balancer::failure::{FetchFailure, UploadFailure};
use crate::balancer::phase::Phase;
use crate::balancer::publication::Publication;
use crate::balancer::requests::{Demand, Fetch, FetchPurpose, Open, Priority, UploadToHsDir};
use crate::balancer::selection::ServiceBackends;
use crate::balancer::status::HealthState;
use crate::time::Now;

impl Service {
    pub fn demand(&self, backends: ServiceBackends<'_>) -> Demand {
        if self.must_rekey || !self.phase.is_publishing() {
            // What is published matters to a backend that waits for its check, or when nothing else is waited for.
            let is_needed = matches!(self.phase, Phase::AwaitingInherited)
                || self.is_to_be_empty()
                || backends
                    .active()
                    .any(|each| each.status.health == HealthState::Awaited && each.backend.is_looked_up);
            let priority = if is_needed { Priority::Unpublished } else { Priority::Routine };
            return Demand::of(priority, self.inheritance.next_request_at());
        }
        let mut demand = Demand::of(self.audit.priority(), self.audit.next_request_at());
        for publication in &self.publications {
            publication.add_demand(&mut demand);
        }
        demand
    }

    /// Its turn has come: it sends one request of this priority. Uploads go before an audit.
    pub fn send_request(&mut self, priority: Priority, cx: &mut Context) {
        let now = cx.now.moment;
        if self.must_rekey || !self.phase.is_publishing() {
            return self.inheritance.send_request(self.wanted.key.address(), cx);
        }
        if let Some(publication) = self.publications.iter_mut().find(|it| it.has_request_due(priority, now)) {
            return publication.send_request(&self.wanted, priority, cx);
        }
        let Some(current) = self.current_publication() else { return };
        let blinded = current.blinded;
        if let Some(hsdir) = self.audit.start(&current.auditable(), cx) {
            cx.fetch(Fetch {
                purpose: FetchPurpose::Audit,
                address: self.wanted.key.address(),
                blinded,
                hsdir,
            });
        }
    }

    pub fn upload_ended(
        &mut self,
        upload: &Open<UploadToHsDir>,
        result: Result<(), UploadFailure>,
        cx: &mut Context,
    ) {
        let now = cx.now;
        let attempt = &upload.request.attempt;
        let hsdir = upload.request.hsdir;
        self.report(ServiceEvent::Upload { hsdir, result, took: now.moment.since(upload.sent) }, cx);
        if result.is_ok() {
            self.last_confirmed = Some(now.wall);
        }
        let current = self.current_publication().map(Publication::period);
        if let Some(publication) = self.publications.iter_mut().find(|it| it.period() == attempt.period)
            && let Some(event) = publication.upload_ended(attempt, hsdir, result, current, now.moment)
        {
            self.report(event, cx);
        }
        self.check_rollout(now);
    }

    /// An HSDir that rejected an upload has shown what it holds, or has failed to.
    pub fn fetch_after_rejection_ended(&mut self, fetch: &Fetch, text: Option<&[u8]>, now: Now) {
        let Some(publication) = self.publications.iter_mut().find(|it| it.blinded == fetch.blinded) else {
            return;
        };
        let served = text.and_then(|text| publication.read_served(fetch.hsdir, text, now.wall));
        if served.as_ref().is_some_and(|served| publication.is_newly_restricted(served)) {
            self.precautions.note(Secrecy::Published);
        }
        if publication.explain_rejection(fetch.hsdir, served, now) {
            self.last_confirmed = Some(now.wall);
            self.check_rollout(now);
        }
    }

    pub fn inherited_fetch_ended(&mut self, fetch: &Fetch, answer: Result<&[u8], &FetchFailure>, now: Now) {
        let Some(publication) = self.publications.iter_mut().find(|it| it.blinded == fetch.blinded) else {
            return;
        };
        let Some(lookup) = self.inheritance.lookup_of(fetch) else { return };
        if answer.is_err_and(FetchFailure::is_silence) {
            lookup.hsdir_was_silent(fetch.hsdir);
        } else {
            let served = answer.ok().and_then(|text| publication.read_served(fetch.hsdir, text, now.wall));
            if let Some(served) = &served {
                publication.note_revision(served.revision);
            }
            lookup.hsdir_answered(served);
        }
        if lookup.is_over() {
            self.precautions.inherit(lookup.newest());
            let is_for_others = lookup.newest().is_some_and(|served| served.listing.is_none());
            self.must_replace |= is_for_others && self.wanted.audience.clients().is_some();
            let listings = lookup.newest_listings();
            self.inheritance.conclude(&self.wanted, listings, now.moment);
        }
    }

    /// After [`Finding::Foreign`], the caller is to look up the backends anew. The other publisher may be a replica
    /// that has seen them restart, and our descriptor must not replace a better one.
    pub fn audit_ended(
        &mut self,
        backends: ServiceBackends<'_>,
        fetch: &Fetch,
        answer: Result<&[u8], &FetchFailure>,
        cx: &mut Context,
    ) -> Finding {
        let publication = self.publications.iter_mut().find(|it| it.blinded == fetch.blinded);
        let finding = match (publication, self.selection.plan()) {
            _ if answer.is_err_and(FetchFailure::is_silence) => Finding::Silence,
            (Some(publication), Some(plan)) => {
                let served =
                    answer.ok().and_then(|text| publication.read_served(fetch.hsdir, text, cx.now.wall));
                if served.as_ref().is_some_and(|served| publication.is_newly_restricted(served)) {
                    self.precautions.note(Secrecy::Published);
                }
                let is_restricted = served.as_ref().is_some_and(|served| served.is_restricted);
                let finding = audit::judge(publication, plan, backends, fetch, served, cx.now);
                // A closed service has nothing better to offer than a publisher that knows the clients.
                if is_restricted && self.precautions.closure().is_some() { Finding::InOrder } else { finding }
            }
            _ => Finding::InOrder,
        };
        let reason_to_publish = self.audit.conclude(finding, cx);
        if reason_to_publish.is_some()
            && let Some(publication) = self.publications.iter_mut().find(|it| it.blinded == fetch.blinded)
        {
            publication.forget_confirmation(fetch.hsdir);
        }
        if let Finding::Foreign = finding {
            self.is_overwritten = true;
            self.phase = Phase::AWAITING_BACKENDS;
        } else if let Some(reason) = reason_to_publish {
            self.publish(reason, Priority::Unpublished, cx);
        }
        finding
    }
}
