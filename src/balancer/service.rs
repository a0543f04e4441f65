//! One frontend: when its plan changes, and its two publications.

use std::sync::Arc;
use std::time::Duration;

use super::audit::{Audit, Finding};
use super::choice::{Fleet, TURN};
use super::delegation::assess;
use super::pace::{Cause, Pace};
use super::plan::Plan;
use super::publication::{Flight, Publication, Request};
use super::{BackendState, Context, FetchFailure, Notice, Reason, ServiceNotice, UploadFailure};
use crate::config::WantedService;
use crate::crypto::{BlindedId, RelayId};
use crate::directory::NetworkView;
use crate::time::{Moment, UnixTime};

pub(super) struct Service {
    pub settings: WantedService,
    /// `None` while there is nothing to list. What HSDirs already hold is then left to run out.
    pub plan: Option<Arc<Plan>>,
    /// In the order of the network's rings.
    pub publications: Vec<Publication>,
    pub last_confirmed: Option<UnixTime>,
    /// The lasting conditions that have been reported, so that they are not reported again.
    pub conditions: Vec<ServiceNotice>,
    pub key_condition: Option<ServiceNotice>,
    /// The view that the publications follow. Each service catches up in its own turn.
    network: Option<Arc<NetworkView>>,
    phase: Phase,
    pace: Pace,
    audit: Audit,
    /// The key file or the audience has changed, and the publications have not heard of it.
    must_rekey: bool,
    key_recheck: Option<Moment>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Waiting to hear from every backend, so that a start does not send all visitors to the fastest.
    Gathering {
        until: Option<Moment>,
    },
    Steady {
        review_at: Option<Moment>,
    },
}

impl Service {
    pub fn new(settings: WantedService, cx: &mut Context) -> Self {
        Self {
            settings,
            plan: None,
            publications: Vec::new(),
            last_confirmed: None,
            conditions: Vec::new(),
            key_condition: None,
            network: None,
            phase: Phase::Gathering { until: None },
            pace: Pace::default(),
            audit: Audit::new(cx),
            must_rekey: false,
            key_recheck: None,
        }
    }

    pub fn reconfigure(&mut self, new: &WantedService, now: Moment) {
        let old = std::mem::replace(&mut self.settings, new.clone());
        self.must_rekey |= old.key != new.key || old.audience != new.audience;
        if (&old.backends, old.max_points, &old.health_check)
            != (&new.backends, new.max_points, &new.health_check)
        {
            self.review(Cause::Operator, now);
        }
    }

    /// Something that the plan depends on has changed.
    pub fn review(&mut self, cause: Cause, now: Moment) {
        if let Phase::Steady { review_at } = &mut self.phase {
            let earliest = self.pace.earliest(now, cause);
            *review_at = Some(review_at.map_or(earliest, |at| at.min(earliest)));
        }
    }

    /// tor has gone away. What is known may be old by the time it is back, so gather again then.
    pub fn suspend(&mut self, now: Moment) {
        self.phase = Phase::Gathering { until: None };
        self.publications.iter_mut().for_each(|publication| publication.forget_flights(now));
    }

    pub fn deadline(&self) -> Option<Moment> {
        let own = match self.phase {
            Phase::Gathering { until } => until,
            Phase::Steady { review_at } => {
                let publications = self.publications.iter().filter_map(Publication::deadline);
                publications.chain(review_at).chain(self.audit.deadline()).min()
            }
        };
        own.into_iter().chain(self.key_recheck).min()
    }

    /// Safe to call at any time.
    pub fn wake(&mut self, fleet: Fleet<'_>, network: &Arc<NetworkView>, cx: &mut Context) {
        let now = cx.now.moment;
        self.follow(network, cx);
        let due = match &mut self.phase {
            Phase::Gathering { until } => {
                let mut answered = fleet.active(&self.settings).filter(|member| member.backend.settled);
                if until.is_none() && answered.any(|member| member.backend.state() == BackendState::Up) {
                    *until = Some(now + GATHERING);
                }
                until.is_some_and(|until| until <= now)
                    || fleet.active(&self.settings).all(|member| member.backend.settled)
            }
            Phase::Steady { review_at } => self.must_rekey || review_at.is_some_and(|at| at <= now),
        };
        if due {
            self.replan(fleet, network, cx);
        }
        self.check_key(network, cx);
        if let Phase::Steady { .. } = self.phase {
            for publication in &mut self.publications {
                if let Some(notice) = publication.wake(cx) {
                    cx.report(Notice::Service(self.settings.frontend(), notice));
                }
            }
            self.audit.wake(cx);
        }
    }

    /// Publications are matched by period, since at midnight the second becomes the first.
    fn follow(&mut self, network: &Arc<NetworkView>, cx: &mut Context) {
        let limits = |view: &NetworkView| (view.params, view.current_ring().fetch_size());
        match self.network.replace(network.clone()) {
            Some(old) if Arc::ptr_eq(&old, network) => return,
            Some(old) if limits(&old) != limits(network) => self.review(Cause::Backend, cx.now.moment),
            _ => {}
        }
        let mut old = std::mem::replace(&mut self.publications, Vec::with_capacity(network.rings.len()));
        for ring in &network.rings {
            let kept = old.iter().position(|publication| publication.period() == ring.slot.period);
            let mut publication = kept.map(|index| old.swap_remove(index)).unwrap_or_else(|| {
                let mut publication = Publication::new(&self.settings, ring.slot, cx);
                publication.publish(self.plan.clone(), Reason::NewPeriod, cx);
                publication
            });
            publication.follow(ring, cx);
            self.publications.push(publication);
        }
    }

    fn replan(&mut self, fleet: Fleet<'_>, network: &NetworkView, cx: &mut Context) {
        let choice = fleet.choose(&self.settings, network, self.plan.as_deref(), cx.now.wall);
        for notice in choice.conditions.iter().filter(|notice| !self.conditions.contains(notice)) {
            cx.report(Notice::Service(self.settings.frontend(), notice.clone()));
        }
        self.conditions = choice.conditions;
        let next_turn = cx.now.moment + Duration::from_secs(TURN.as_secs() - cx.now.wall.0 % TURN.as_secs());
        self.phase = match choice.is_premature || fleet.active(&self.settings).next().is_none() {
            true => Phase::Gathering { until: None },
            false => Phase::Steady { review_at: choice.takes_turns.then_some(next_turn) },
        };

        let (old, rekeyed) = (
            std::mem::replace(&mut self.plan, choice.plan.map(Arc::new)),
            std::mem::take(&mut self.must_rekey),
        );
        if rekeyed {
            self.publications.iter_mut().for_each(|publication| publication.rekey(&self.settings, cx));
        }
        if rekeyed
            || old.as_ref().map(|plan| &plan.descriptors) != self.plan.as_ref().map(|plan| &plan.descriptors)
        {
            if old.is_some() {
                self.pace.spend(cx.now.moment);
            }
            self.publish(Reason::Changed, cx);
        }
    }

    fn publish(&mut self, reason: Reason, cx: &mut Context) {
        self.publications
            .iter_mut()
            .for_each(|publication| publication.publish(self.plan.clone(), reason, cx));
    }

    fn check_key(&mut self, network: &NetworkView, cx: &mut Context) {
        let is_covered = self.must_rekey || self.publications[network.current].signer.is_some();
        let judge =
            |delegation| assess(delegation, network.current_ring().slot.period, is_covered, cx.now.wall);
        let (condition, holds_for) = self.settings.key.delegation().map(judge).unwrap_or_default();
        self.key_recheck = holds_for.map(|span| cx.now.moment + span);
        let was = std::mem::replace(&mut self.key_condition, condition.clone());
        if was == condition {
            return;
        }
        // The second case is a clock that was wrong and has been put right.
        if [&condition, &was]
            .iter()
            .any(|notice| matches!(notice, Some(ServiceNotice::DelegationOver { .. })))
        {
            self.publications.iter_mut().for_each(|publication| publication.rekey(&self.settings, cx));
            self.publish(Reason::Changed, cx);
            self.key_recheck = Some(cx.now.moment);
        }
        condition.into_iter().for_each(|notice| cx.report(Notice::Service(self.settings.frontend(), notice)));
    }

    pub fn has_queued(&self) -> bool {
        let is_steady = matches!(self.phase, Phase::Steady { .. }) && !self.must_rekey;
        is_steady && (self.audit.is_queued() || self.publications.iter().any(Publication::has_queued))
    }

    pub fn looks_in_flight(&self) -> usize {
        let looks =
            self.publications.iter().map(Publication::looks_in_flight).chain(self.audit.asked().map(|_| 1));
        if let Phase::Steady { .. } = self.phase { looks.sum() } else { 0 }
    }

    pub fn request(&mut self, cx: &mut Context) -> Option<Request> {
        let current = self.network.as_ref().filter(|_| self.has_queued())?.current;
        let request =
            self.publications.iter_mut().find_map(|publication| publication.request(&self.settings, cx));
        if request.is_some() || !self.audit.is_queued() {
            return request;
        }
        let hsdirs: Vec<_> = self.publications[current].settled().map(|(hsdir, _)| hsdir).collect();
        self.audit.ask(&hsdirs, cx).map(Request::Look)
    }

    pub fn settle(
        &mut self,
        flight: &Flight,
        hsdir: RelayId,
        result: Result<(), UploadFailure>,
        cx: &mut Context,
    ) {
        let took = cx.now.moment.since(flight.content.sent.moment);
        cx.report(Notice::Service(self.settings.frontend(), ServiceNotice::Upload { hsdir, result, took }));
        if result.is_ok() {
            self.last_confirmed = Some(cx.now.wall);
        }
        let can_look =
            self.network.as_ref().is_some_and(|network| network.current_ring().slot.period == flight.period);
        let publication =
            self.publications.iter_mut().find(|publication| publication.period() == flight.period);
        if let Some(notice) = publication
            .and_then(|publication| publication.settle(flight, hsdir, result, can_look, cx.now.moment))
        {
            cx.report(Notice::Service(self.settings.frontend(), notice));
        }
    }

    /// An HSDir's answer to a fetch of the frontend's own descriptor, whoever asked for it.
    pub fn looked(
        &mut self,
        fleet: Fleet<'_>,
        hsdir: RelayId,
        blinded: Option<BlindedId>,
        answer: Result<&[u8], &FetchFailure>,
        cx: &mut Context,
    ) {
        let Some(publication) = self.network.as_ref().map(|network| &mut self.publications[network.current])
        else {
            return;
        };
        let is_audit = self.audit.asked() == Some(hsdir);
        let signer =
            publication.signer.clone().filter(|signer| blinded.is_none_or(|key| key == *signer.blinded()));
        let Some(signer) = signer.filter(|_| is_audit || publication.is_looking_at(hsdir)) else { return };
        let confirmed =
            publication.settled().find(|(settled, _)| *settled == hsdir).map(|(_, revision)| revision);
        let found = answer.ok().and_then(|text| signer.read_back(text, confirmed, cx.now.wall).ok());
        if publication.looked(hsdir, found.as_ref(), cx.now) {
            self.last_confirmed = Some(cx.now.wall);
        }
        if !is_audit {
            return;
        }
        let finding = match (confirmed, found, self.plan.as_deref()) {
            (None, ..) | (.., None) => Finding::Nothing,
            (_, None, _) if answer.is_err_and(FetchFailure::is_silence) => Finding::Silence,
            (Some(ours), Some((revision, _)), _) if revision == ours => Finding::Nothing,
            (Some(ours), Some((revision, listing)), Some(plan)) if revision > ours => {
                publication.note_revision(revision);
                let approved = listing.is_some_and(|listing| fleet.approves(&self.settings, plan, &listing));
                if approved { Finding::Nothing } else { Finding::Wanting }
            }
            _ => Finding::Lost,
        };
        let reason = if let Finding::Lost = finding { Reason::Lost } else { Reason::Overwritten };
        if self.audit.conclude(finding, cx) {
            self.publish(reason, cx);
        }
    }
}

const GATHERING: Duration = Duration::from_secs(15);
