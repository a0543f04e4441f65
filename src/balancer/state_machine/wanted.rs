//! Applies a new wanted state.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Balancer;
use crate::balancer::backend::Backend;
use crate::balancer::backends::ServiceChange;
use crate::balancer::pace::Refresh;
use crate::balancer::requests::{Demand, Queue};
use crate::balancer::service::Service;
use crate::config::WantedState;
use crate::crypto::OnionAddress;
use crate::time::Now;

impl Balancer {
    /// Applies the difference from the wanted state in force, and keeps all that is known of what stays.
    pub fn configure(&mut self, wanted: &WantedState, now: Now) {
        self.cx.now = now;
        self.generation = wanted.generation;
        let changes = self.changes_to(wanted);
        self.order = wanted.services.iter().map(|service| service.key.address()).collect();
        self.apply_changes(changes);
        self.cx.services = self.services.len();

        let old = self.cx.refresh;
        self.cx.refresh = Refresh { configured: wanted.refresh_interval, backends: self.backends.len() };
        let may_be_sooner = old.configured.is_none() || self.cx.refresh.interval() < old.interval();
        if wanted.refresh_interval != old.configured && may_be_sooner {
            self.backends.update_all(&mut self.cx, Backend::start_over);
        }
    }

    /// Call this when a descriptor of that address has been read, since it may have shown what is to stay closed.
    pub(super) fn follow_precautions(&mut self, address: OnionAddress) {
        let Some(service) = self.services.get(&address) else { return };
        let allowed = service.precautions.allowed();
        if !Arc::ptr_eq(&allowed, &service.wanted) && allowed != service.wanted {
            let position = self.order.iter().position(|each| *each == address).unwrap_or_default();
            let old = Some(service.wanted.clone());
            self.apply_changes(vec![ServiceChange { address, old, new: Some(allowed), position }]);
        }
    }

    fn apply_changes(&mut self, changes: Vec<ServiceChange>) {
        self.backends.apply(&changes, &mut self.cx);
        for change in changes {
            self.checks.apply(&change, &mut self.cx);
            self.ob_config.apply(&change, &mut self.cx);
            for undrained in self.newcomers.apply(&change) {
                self.backends.update(undrained, &mut self.cx, Backend::look_up_anew);
            }
            for backend in change.old.iter().flat_map(|old| &old.backends) {
                self.note_whether_passing(backend.address);
            }
            self.apply_to_service(change);
        }
    }

    /// It takes on each new service, and tells each service's precautions what is asked now.
    fn changes_to(&mut self, wanted: &WantedState) -> Vec<ServiceChange> {
        let mut changes = Vec::new();
        let mut displaced = BTreeSet::from_iter(self.order.iter().skip(wanted.services.len()).copied());
        for (position, new) in wanted.services.iter().enumerate() {
            let address = new.key.address();
            let service = self.services.get(&address);
            let was_here = self.order.get(position).copied();
            if was_here != Some(address) {
                displaced.extend(was_here);
            } else if service.is_some_and(|service| Arc::ptr_eq(&service.precautions.asked, new)) {
                continue;
            }
            let old = service.map(|service| service.wanted.clone());
            let start = || Box::new(Service::new(new.clone(), self.generation, &mut self.cx));
            let precautions = &mut self.services.entry(address).or_insert_with(start).precautions;
            precautions.ask(new.clone());
            let new = precautions.allowed();
            changes.push(ServiceChange { address, old, new: Some(new), position });
        }
        // A service that has lost its place and found no other is gone.
        for change in &changes {
            displaced.remove(&change.address);
        }
        for address in displaced {
            let old = self.services.get(&address).map(|service| service.wanted.clone());
            changes.push(ServiceChange { address, old, new: None, position: 0 });
        }
        changes
    }

    fn apply_to_service(&mut self, change: ServiceChange) {
        let address = change.address;
        let now = self.cx.now.moment;
        let Some(wanted) = change.new else {
            self.services.remove(&address);
            self.service_timers.set(address, None);
            self.cx.requests.schedule(Queue::Publishing, address, Demand::NONE);
            return;
        };
        if let Some(service) = self.services.get_mut(&address).filter(|_| change.old.is_some()) {
            service.reconfigure(wanted, self.generation, now);
        }
        self.service_timers.set(address, Some(now));
    }
}
