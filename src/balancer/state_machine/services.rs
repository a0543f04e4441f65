//! Brings one service up to date with what is known of its backends.

use std::sync::Arc;

use super::Balancer;
use crate::balancer::context::Context;
use crate::balancer::event::{Event, ServiceEvent};
use crate::balancer::newcomers::remaining_newcomers;
use crate::balancer::ob_config::{Answer, Consequences, subjects_of};
use crate::balancer::pace::Urgency;
use crate::balancer::reachability;
use crate::balancer::requests::{Priority, Queue};
use crate::balancer::selection::ServiceBackends;
use crate::balancer::service::Service;
use crate::balancer::service_backend::BackendTables;
use crate::crypto::OnionAddress;
use crate::directory::NetworkView;

impl Balancer {
    pub(super) fn wake_service(&mut self, address: OnionAddress, network: &Arc<NetworkView>) {
        // A backend's new points must be due for their check before it is asked whether it has passed.
        self.update_ob_config(address, None);
        self.admit_newcomers(address);
        self.update_service(address, |service, backends, cx| service.wake(backends, network, cx));
        self.update_ob_config(address, None);
        // What the service has just found out or listed may admit more.
        if self.admit_newcomers(address) {
            self.service_timers.set(address, Some(self.cx.now.moment));
        }
    }

    pub(super) fn wake_soon(&mut self, address: OnionAddress) {
        if self.services.contains_key(&address) {
            self.service_timers.set(address, Some(self.cx.now.moment));
        }
    }

    /// Returns whether anything has changed.
    fn admit_newcomers(&mut self, address: OnionAddress) -> bool {
        let (Some(service), Some(newcomers)) = (self.services.get(&address), self.newcomers.of(address))
        else {
            return false;
        };
        let gathered = self.tables_for(service).gather();
        let backends = ServiceBackends { service: &service.wanted, gathered: &gathered };
        let remaining = remaining_newcomers(service, backends);
        if remaining == *newcomers {
            return false;
        }
        self.newcomers.set(address, remaining);
        self.update_service(address, |service, _, cx| service.reselect_soon(Urgency::Urgent, cx.now.moment));
        true
    }

    pub(super) fn tables_for<'a>(&'a self, service: &'a Service) -> BackendTables<'a> {
        let newcomers = self.newcomers.of(service.wanted.key.address());
        BackendTables {
            service: &service.wanted,
            backends: &self.backends,
            checks: &self.checks,
            ob_config: &self.ob_config,
            newcomers,
        }
    }

    /// Lets a service's `ob_config` checks see its backends as they are now, and passes on an answer if there is one.
    pub(super) fn update_ob_config(&mut self, address: OnionAddress, answer: Option<Answer<'_>>) {
        let Some(service) = self.services.get(&address).filter(|_| self.ob_config.covers(address)) else {
            return;
        };
        let subjects = subjects_of(service, &self.backends, &self.checks);
        let consequences = self.ob_config.update(address, &subjects, answer, &mut self.cx);
        self.follow_ob_config(address, consequences);
    }

    pub(super) fn follow_ob_config(&mut self, address: OnionAddress, consequences: Consequences) {
        let now = self.cx.now.moment;
        if let Some(backend) = consequences.needs_lookup {
            self.backends
                .update(backend, &mut self.cx, |backend, _| backend.look_up_soon(Priority::Change, now));
        }
        if consequences.has_new_state {
            self.update_service(address, |service, _, _| service.reselect_soon(Urgency::Urgent, now));
            self.service_timers.set(address, Some(now));
        }
    }

    /// Changes a service, and then sets its timer and tells the request table when it wants its next turn.
    pub(super) fn update_service(
        &mut self,
        address: OnionAddress,
        change: impl FnOnce(&mut Service, ServiceBackends<'_>, &mut Context),
    ) {
        let Some(service) = self.services.get_mut(&address) else { return };
        let wanted = service.wanted.clone();
        let tables = BackendTables {
            service: &wanted,
            backends: &self.backends,
            checks: &self.checks,
            ob_config: &self.ob_config,
            newcomers: self.newcomers.of(address),
        };
        let gathered = tables.gather();
        let backends = ServiceBackends { service: &wanted, gathered: &gathered };
        change(service, backends, &mut self.cx);
        service.update_standings(backends, &mut self.cx);
        let found = reachability::from_evidence(service, backends, self.cx.now);
        if let Some(answer) = service.reachability.update(found, self.cx.now.moment) {
            self.cx.report(Event::Service(wanted.frontend(), ServiceEvent::Reachability(answer)));
        }
        // A timer that is due stays so, since it may stand for a change that the service has yet to see.
        if !self.service_timers.is_due(&address, self.cx.now.moment) {
            self.service_timers.set(address, service.next_wake_at());
        }
        self.cx.requests.schedule(Queue::Publishing, address, service.demand(backends));
    }
}
