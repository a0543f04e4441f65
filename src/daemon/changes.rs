//! What an update changes, in words for the log.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{WantedService, WantedState};
use crate::crypto::OnionAddress;
use crate::report::words::weight_words;

pub(super) fn describe(old: &WantedState, new: &WantedState) -> Vec<String> {
    let (was, is) = (by_address(old), by_address(new));
    let removed = was.iter().filter(|(address, _)| !is.contains_key(*address));
    let mut lines: Vec<_> = removed
        .map(|(_, service)| format!("service {}: removed; its descriptors will run out", service.frontend()))
        .collect();
    for service in &new.services {
        let frontend = service.frontend();
        let Some(before) = was.get(&frontend.address) else {
            lines.push(format!("service {frontend}: starting (backends: {})", service.backends.len()));
            continue;
        };
        for (verb, these, others) in [("added", &**service, *before), ("removed", *before, service)] {
            let others: BTreeSet<_> = others.backends.iter().map(|backend| backend.address).collect();
            let changed = these.backends.iter().filter(|backend| !others.contains(&backend.address));
            lines.extend(
                changed.map(|backend| format!("service {frontend}: {verb} backend {}", backend.named())),
            );
        }
        let weights: BTreeMap<_, _> =
            before.backends.iter().map(|backend| (backend.address, backend.effective_weight())).collect();
        for backend in service
            .backends
            .iter()
            .filter(|new| weights.get(&new.address).is_some_and(|old| *old != new.effective_weight()))
        {
            let now = weight_words(backend.effective_weight());
            lines.push(format!("service {frontend}: backend {} {now}", backend.named()));
        }
        if service.audience != before.audience {
            let who =
                service.audience.clients().map_or("everyone".to_owned(), |clients| clients.len().to_string());
            lines.push(format!("service {frontend}: its readers have changed (now: {who})"));
        }
        if let Some(delegation) = service.key.delegation().filter(|_| service.key != before.key) {
            lines
                .push(format!("service {frontend}: has a new delegation, until {} UTC", delegation.runs_out));
        }
    }
    lines
}

fn by_address(settings: &WantedState) -> BTreeMap<OnionAddress, &WantedService> {
    settings.services.iter().map(|service| (service.key.address(), service.as_ref())).collect()
}
