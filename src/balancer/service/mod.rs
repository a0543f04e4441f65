//! One frontend: when it selects its introduction points anew, and its two publications.
//!
//! Its descriptors are uploaded when the first selection is made; when the plan, the key file or the authorized
//! clients change; for a new period; to a newly responsible HSDir; before they expire; again to each HSDir that did
//! not confirm; to bring distinct descriptors level; and when an audit finds them lost or overwritten. They are
//! never uploaded otherwise.

mod joins;
mod progress;
mod requests;

pub use progress::{Hindrance, Outstanding};

use std::sync::Arc;
use std::time::Duration;

use self::joins::{Change, Joins};
use self::progress::{Joining, Rollout};
use crate::balancer::audit::Audit;
use crate::balancer::condition::ServiceCondition;
use crate::balancer::context::Context;
use crate::balancer::delegation;
use crate::balancer::event::{Event, ServiceEvent, UploadReason};
use crate::balancer::inheritance::Inheritance;
use crate::balancer::pace::{UploadRateLimit, Urgency};
use crate::balancer::phase::{InheritedState, Phase};
use crate::balancer::plan::Plan;
use crate::balancer::precautions::Precautions;
use crate::balancer::publication::Publication;
use crate::balancer::reachability::ReportedReachability;
use crate::balancer::requests::Priority;
use crate::balancer::selection::{ROTATION, Selection, ServiceBackends, has_active_backend};
use crate::balancer::service_backend::ServiceBackend;
use crate::balancer::status::BackendState;
use crate::config::{Generation, WantedService};
use crate::directory::NetworkView;
use crate::time::{Moment, Now, UnixTime};

pub(super) struct Service {
    /// What the precautions allow of what the settings ask.
    pub wanted: Arc<WantedService>,
    pub precautions: Precautions,
    pub selection: Selection,
    /// In the order of the network's rings.
    pub publications: Vec<Publication>,
    pub last_confirmed: Option<UnixTime>,
    taken_on: Now,
    /// The view that the publications follow. Each service catches up when it is next woken.
    network: Option<Arc<NetworkView>>,
    phase: Phase,
    pub inheritance: Inheritance,
    pub rollout: Rollout,
    joining: Joining,
    joins: Joins,
    /// Something that the selection depends on has changed since it was made.
    is_selection_outdated: bool,
    pub reachability: ReportedReachability,
    rate_limit: UploadRateLimit,
    audit: Audit,
    /// The key file or the audience has changed, and the publications have not heard of it.
    must_rekey: bool,
    /// What the HSDirs hold lets in somebody who is to be kept out, so it is replaced even with nothing to list.
    must_replace: bool,
    /// The marks have changed, so the next selection goes out even if it is the same.
    has_new_marks: bool,
    /// Another publisher has overwritten its descriptor, so the next selection goes out even if it is the same.
    is_overwritten: bool,
    delegation_recheck: Option<Moment>,
    /// Those that held when they were last reported, so that each is reported once.
    reported_conditions: Vec<ServiceCondition>,
    reported_delegation: Option<ServiceCondition>,
}

impl Service {
    pub fn new(asked: Arc<WantedService>, generation: Generation, cx: &mut Context) -> Self {
        let precautions = Precautions::new(asked);
        let wanted = precautions.allowed();
        let mut joining = Joining::default();
        // A backend that is dead when the daemon starts may have been so for long.
        if generation > Generation::FIRST {
            joining.note_change(None, &wanted);
        }
        Self {
            precautions,
            must_replace: !wanted.barred.is_empty(),
            has_new_marks: false,
            wanted,
            selection: Selection::NotMade,
            publications: Vec::new(),
            last_confirmed: None,
            taken_on: cx.now,
            network: None,
            phase: Phase::AWAITING_BACKENDS,
            inheritance: Inheritance::NotSought,
            rollout: Rollout::AwaitsSelection { since: generation },
            joining,
            joins: Joins::default(),
            is_selection_outdated: true,
            reachability: ReportedReachability::AT_START,
            rate_limit: UploadRateLimit::default(),
            audit: Audit::new(cx),
            must_rekey: false,
            is_overwritten: false,
            delegation_recheck: None,
            reported_conditions: Vec::new(),
            reported_delegation: None,
        }
    }

    pub fn reconfigure(&mut self, new: Arc<WantedService>, generation: Generation, now: Moment) {
        let old = &self.wanted;
        let affects_signing =
            old.key != new.key || old.audience != new.audience || old.counter_kind != new.counter_kind;
        let affects_selection = old.backends != new.backends
            || old.barred != new.barred
            || old.max_points != new.max_points
            || old.health_check != new.health_check
            || old.is_withdrawn != new.is_withdrawn;
        let bars_more = new.barred.iter().any(|backend| !old.barred.contains(backend));
        let has_other_clients = old.audience != new.audience && new.audience.clients().is_some();
        // Before the first upload, what is published will tell.
        self.must_replace |=
            bars_more || (has_other_clients && self.inheritance.state() != InheritedState::BeingFetched);
        self.has_new_marks |= old.withheld() != new.withheld();
        if self.selection.plan().is_some_and(|plan| new.barred.iter().any(|it| plan.listed.contains_key(it)))
        {
            self.selection = Selection::NoPoints;
            self.phase.reselect_by(now);
        }
        self.joining.note_change(Some(old), &new);
        if self.loses_a_listed_member(&new) {
            self.joins.change = Change::Failover;
            self.reselect_soon(Urgency::Failover, now);
        }
        self.wanted = new;
        if affects_signing {
            self.must_rekey = true;
            self.is_selection_outdated = true;
            self.phase.reselect_by(now);
        }
        if affects_selection {
            self.reselect_soon(Urgency::Urgent, now);
        }
        if affects_signing || affects_selection {
            self.rollout.note_change(generation);
        }
    }

    /// Something that the selection depends on has changed.
    pub fn reselect_soon(&mut self, urgency: Urgency, now: Moment) {
        self.is_selection_outdated = true;
        self.phase.reselect_by(self.rate_limit.earliest(now, urgency));
    }

    /// What is known of its backends may be old, so they are awaited again, and an earlier yes counts for nothing.
    pub fn await_backends(&mut self) {
        self.reachability = ReportedReachability::AT_START;
        self.phase = Phase::AWAITING_BACKENDS;
    }

    /// tor has gone away, and their answers will never come.
    pub fn forget_open_requests(&mut self, now: Moment) {
        self.inheritance.forget_open_fetches();
        self.audit.forget_open_fetch(now);
        for publication in &mut self.publications {
            publication.forget_open_requests(now);
        }
    }

    pub fn next_wake_at(&self) -> Option<Moment> {
        let publications = self.publications.iter().filter(|_| self.phase.is_publishing());
        let for_publications = publications.filter_map(Publication::next_wake_at);
        let for_itself =
            [self.phase.next_wake_at(), self.inheritance.next_wake_at(), self.delegation_recheck];
        for_publications.chain(for_itself.into_iter().flatten()).min()
    }

    /// Does whatever is due, short of sending requests. It is safe to call at any time.
    pub fn wake(&mut self, backends: ServiceBackends<'_>, network: &Arc<NetworkView>, cx: &mut Context) {
        self.follow_network(network, cx);
        self.follow_inheritance(backends, network, cx);
        if self.is_to_be_empty() {
            self.publish_empty(cx);
            self.report_new_conditions(backends, cx);
        } else {
            let is_due = self.phase.advance(backends, self.inheritance.state(), cx.now.moment);
            if is_due && !self.gather_changes(backends, cx.now.moment) {
                self.select(backends, network, cx);
                self.report_new_conditions(backends, cx);
            }
        }
        self.check_delegation(cx);
        if self.phase.is_publishing() {
            for publication in &mut self.publications {
                if let Some(event) = publication.wake(cx) {
                    cx.report(Event::Service(self.wanted.frontend(), event));
                }
            }
        }
        self.check_rollout(cx.now);
        self.end_replacement_if_confirmed(cx);
    }

    /// Publications are matched by period, since at midnight the second becomes the first.
    fn follow_network(&mut self, network: &Arc<NetworkView>, cx: &mut Context) {
        if let Some(old) = self.network.replace(network.clone()) {
            if Arc::ptr_eq(&old, network) {
                return;
            }
            let has_new_spread = old.current_ring().fetch_size() != network.current_ring().fetch_size();
            if has_new_spread || old.params != network.params {
                self.reselect_soon(Urgency::Normal, cx.now.moment);
            }
        }
        let plan = self.plan_to_publish().filter(|_| self.phase.is_publishing() || !self.must_replace);
        let mut previous = std::mem::replace(&mut self.publications, Vec::with_capacity(network.rings.len()));
        for (index, ring) in network.rings.iter().enumerate() {
            let mut publication = match previous.iter().position(|old| old.period() == ring.slot.period) {
                Some(found) => previous.swap_remove(found),
                None => {
                    let mut publication = Publication::new(&self.wanted, ring.slot, cx);
                    publication.publish(plan.clone(), UploadReason::NewPeriod, Priority::Unpublished, cx);
                    publication
                }
            };
            publication.is_current = index == network.current;
            publication.follow_ring(ring, cx);
            self.publications.push(publication);
        }
    }

    fn follow_inheritance(&mut self, backends: ServiceBackends<'_>, network: &NetworkView, cx: &mut Context) {
        if let Some(current) = self.publications.get(network.current) {
            self.inheritance.seek(&self.wanted, current.blinded, network.current_ring(), cx);
        }
        let before = self.inheritance.state();
        self.inheritance.follow(backends, cx.now.moment);
        if self.inheritance.state() != before {
            self.reselect_soon(Urgency::Urgent, cx.now.moment);
        }
    }

    /// Whether visitors are being sent to this backend, by our descriptors or by those from before the start.
    pub fn publishes(&self, each: &ServiceBackend<'_>) -> bool {
        let is_in_plan =
            self.selection.plan().is_some_and(|plan| plan.listed.contains_key(&each.wanted.address));
        is_in_plan || each.backend.listing().is_some_and(|listing| self.inheritance.lists(listing))
    }

    /// Selects the introduction points anew, and starts a round of uploads if that changes any descriptor.
    fn select(&mut self, backends: ServiceBackends<'_>, network: &NetworkView, cx: &mut Context) {
        let old_plan = self.selection.plan().cloned();
        let to_carry = self.inheritance.to_carry(self.wanted.key.address());
        let selection = backends.select(network, old_plan.as_deref(), to_carry, cx.now.wall);
        let Some(selection) = selection.or(self.must_replace.then_some(Selection::NoPoints)) else {
            self.phase = Phase::AWAITING_BACKENDS;
            return;
        };
        self.phase = if has_active_backend(&self.wanted) || self.must_replace {
            let turn_left = Duration::from_secs(ROTATION.as_secs() - cx.now.wall.0 % ROTATION.as_secs());
            Phase::Publishing { reselect_at: selection.takes_turns().then_some(cx.now.moment + turn_left) }
        } else {
            Phase::AWAITING_BACKENDS
        };
        self.selection = selection;
        self.is_selection_outdated = false;
        self.joining.note_selection(backends);
        if self.selection.plan().is_some() {
            self.inheritance.end_if_spent();
            self.audit.note_upload(cx);
        }
        if backends.active().all(|each| each.status.state() != BackendState::Pending) {
            self.rollout.note_selection();
        }

        let old_descriptors = old_plan.as_ref().map(|plan| &plan.descriptors);
        let new_descriptors = self.selection.plan().map(|plan| &plan.descriptors);
        let is_overwritten = std::mem::take(&mut self.is_overwritten);
        let is_failover = std::mem::take(&mut self.joins.change) == Change::Failover;
        let must_go_out =
            std::mem::take(&mut self.has_new_marks) || (self.must_replace && new_descriptors.is_none());
        if old_descriptors == new_descriptors && !self.must_rekey && !must_go_out {
            if is_overwritten {
                self.publish(UploadReason::Overwritten, Priority::Unpublished, cx);
            }
            return;
        }
        if self.must_rekey {
            self.rekey(cx);
        }
        if old_plan.is_some() {
            self.rate_limit.count_round(cx.now.moment);
        }
        let priority = match &old_plan {
            _ if self.must_replace => Priority::Failover,
            Some(old_plan) if is_overwritten || is_failover || backends.has_dead_point_in(old_plan) => {
                Priority::Failover
            }
            Some(old_plan) if old_plan.points().next().is_some() => Priority::Change,
            _ => Priority::Unpublished,
        };
        self.publish(UploadReason::Changed, priority, cx);
    }

    fn is_to_be_empty(&self) -> bool {
        self.wanted.is_withdrawn || self.wanted.audience.is_nobody()
    }

    /// An empty descriptor waits for no backend. It waits only to learn whether it has to be restricted.
    fn publish_empty(&mut self, cx: &mut Context) {
        if self.inheritance.state() == InheritedState::BeingFetched {
            return;
        }
        self.inheritance = Inheritance::Spent;
        self.phase = Phase::Publishing { reselect_at: None };
        self.is_selection_outdated = false;
        self.rollout.note_selection();
        let must_go_out = std::mem::take(&mut self.is_overwritten) | std::mem::take(&mut self.has_new_marks);
        if matches!(self.selection, Selection::Empty(_)) && !self.must_rekey && !must_go_out {
            return;
        }
        if self.must_rekey {
            self.rekey(cx);
        }
        self.selection = Selection::Empty(Arc::new(Plan::empty()));
        self.audit.note_upload(cx);
        self.publish(UploadReason::Changed, Priority::Failover, cx);
    }

    fn rekey(&mut self, cx: &mut Context) {
        self.must_rekey = false;
        for publication in &mut self.publications {
            publication.rekey(&self.wanted, cx);
        }
    }

    fn publish(&mut self, reason: UploadReason, priority: Priority, cx: &mut Context) {
        let plan = self.plan_to_publish();
        for publication in &mut self.publications {
            publication.publish(plan.clone(), reason, priority, cx);
        }
    }

    fn plan_to_publish(&self) -> Option<Arc<Plan>> {
        self.selection.plan().cloned().or_else(|| self.must_replace.then(|| Arc::new(Plan::empty())))
    }

    /// An empty descriptor that has done its job is not renewed, since a replica may have something to list.
    fn end_replacement_if_confirmed(&mut self, cx: &mut Context) {
        let is_sent = self.phase.is_publishing() && !self.must_rekey && !self.is_selection_outdated;
        if self.must_replace && is_sent && self.is_confirmed_everywhere(cx.now) {
            self.must_replace = false;
            if self.selection.plan().is_none() {
                self.publish(UploadReason::Changed, Priority::Routine, cx);
            }
        }
    }

    pub fn conditions(&self, backends: ServiceBackends<'_>) -> Vec<ServiceCondition> {
        let mut conditions = self.precautions.conditions(&self.wanted);
        conditions.extend(backends.conditions(&self.selection));
        conditions
    }

    pub fn current_publication(&self) -> Option<&Publication> {
        self.publications.get(self.network.as_ref()?.current)
    }

    pub fn delegation_condition(&self, now: UnixTime) -> Option<ServiceCondition> {
        let delegation = self.wanted.key.delegation()?;
        // Until the rekeying, the publications tell of the key file that was replaced.
        let unsigned = self.current_publication().filter(|current| !current.can_sign() && !self.must_rekey);
        delegation::condition(delegation, unsigned.map(Publication::period), now)
    }

    fn check_delegation(&mut self, cx: &mut Context) {
        let now = cx.now;
        let wait = self.wanted.key.delegation().and_then(|it| delegation::until_next_day(it, now.wall));
        self.delegation_recheck = wait.map(|wait| now.moment + wait);

        let is_over =
            |condition: &Option<_>| matches!(condition, Some(ServiceCondition::DelegationOver { .. }));
        // It can also stop being over, when a wrong clock is put right.
        if is_over(&self.delegation_condition(now.wall)) != is_over(&self.reported_delegation) {
            self.rekey(cx);
            self.publish(UploadReason::Changed, Priority::Unpublished, cx);
        }
        let condition = self.delegation_condition(now.wall);
        if condition != self.reported_delegation {
            if let Some(condition) = &condition {
                self.report(ServiceEvent::ConditionBegan(condition.clone()), cx);
            }
            self.reported_delegation = condition;
        }
    }

    fn report_new_conditions(&mut self, backends: ServiceBackends<'_>, cx: &mut Context) {
        let conditions = self.conditions(backends);
        for condition in &conditions {
            if !self.reported_conditions.contains(condition) {
                self.report(ServiceEvent::ConditionBegan(condition.clone()), cx);
            }
        }
        self.reported_conditions = conditions;
    }

    fn report(&self, event: ServiceEvent, cx: &mut Context) {
        cx.report(Event::Service(self.wanted.frontend(), event));
    }
}
