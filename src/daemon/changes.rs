//! Logs what a new wanted state changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::{info, warn};

use crate::config::{JoinState, Publicity, WantedBackend, WantedService, WantedState};
use crate::crypto::OnionAddress;
use crate::report::words::{join_words, weight_words};

pub(super) fn log(old: &WantedState, new: &WantedState) {
    let old_services = changed_services(old, new);
    let new_services = changed_services(new, old);
    let mut earlier: BTreeMap<_, _> = old_services.map(|service| (service.key.address(), service)).collect();
    for service in new_services {
        match earlier.remove(&service.key.address()) {
            Some(before) => log_service(before, service),
            None => log_new_service(service),
        }
    }
    for service in earlier.values() {
        info!("service {}: removed; its descriptors will run out", service.frontend());
    }
}

/// The services of `state`, less those that `other` shares with it in the same place.
fn changed_services<'a>(
    state: &'a WantedState,
    other: &'a WantedState,
) -> impl Iterator<Item = &'a WantedService> {
    state.services.iter().enumerate().filter_map(|(position, service)| {
        let is_shared = other.services.get(position).is_some_and(|theirs| Arc::ptr_eq(service, theirs));
        (!is_shared).then_some(service.as_ref())
    })
}

fn log_new_service(service: &WantedService) {
    let frontend = service.frontend();
    info!("service {frontend}: starting (backends: {})", service.backends.len());
    for backend in &service.backends {
        if let Some(state) = backend.join_state().filter(|state| is_trouble(*state)) {
            warn!("service {frontend}: backend {} {}", backend.named(), join_words(state));
        }
    }
}

fn is_trouble(state: JoinState) -> bool {
    matches!(state, JoinState::Unwell(_) | JoinState::Lost | JoinState::Undecided)
}

fn log_service(old: &WantedService, new: &WantedService) {
    let frontend = new.frontend();
    let mut earlier: BTreeMap<OnionAddress, &WantedBackend> =
        old.backends.iter().map(|backend| (backend.address, backend)).collect();
    for backend in &new.backends {
        let weight = backend.effective_weight();
        let before = earlier.remove(&backend.address);
        match before {
            None => info!("service {frontend}: added backend {}", backend.named()),
            Some(before) if before.effective_weight() == 0 && weight > 0 => {
                info!(
                    "service {frontend}: backend {} is no longer drained, and {}",
                    backend.named(),
                    weight_words(weight)
                );
            }
            Some(before) if before.effective_weight() != weight => {
                info!("service {frontend}: backend {} {}", backend.named(), weight_words(weight));
            }
            Some(_) => {}
        }
        match backend.join_state() {
            state if state == before.and_then(WantedBackend::join_state) => {}
            Some(state) if is_trouble(state) => {
                warn!("service {frontend}: backend {} {}", backend.named(), join_words(state));
            }
            Some(state) => info!("service {frontend}: backend {} {}", backend.named(), join_words(state)),
            None => {}
        }
    }
    for backend in earlier.values() {
        info!("service {frontend}: removed backend {}", backend.named());
    }
    if old.is_withdrawn && !new.is_withdrawn {
        info!("service {frontend}: is no longer withdrawn");
    }
    if new.audience != old.audience {
        match new.audience.clients() {
            Some(clients) => info!("service {frontend}: its readers have changed (now: {})", clients.len()),
            // Without that word, the balancer closes it and says so.
            None if new.publicity == Publicity::Declared => {
                info!("service {frontend}: its readers have changed (now: everyone)");
            }
            None => {}
        }
    }
    if new.key != old.key
        && let Some(delegation) = new.key.delegation()
    {
        info!("service {frontend}: has a new delegation, until {} UTC", delegation.runs_out);
    }
}
