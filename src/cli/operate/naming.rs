//! Finds the service or backend that the operator means, in the daemon's status.

use std::collections::BTreeSet;

use crate::config::parse_address;
use crate::report::status::{Instance, Service, Status};

/// So many characters from the start of an address stand for it. `onionbraid status` shows 14.
const SHORTEST_PREFIX: usize = 8;
const MOST_CHOICES: usize = 20;

/// One backend of one service.
#[derive(Clone, Copy)]
pub(super) struct Listed<'s> {
    pub service: &'s Service,
    pub backend: &'s Instance,
}

pub(super) fn service_label(service: &Service) -> &str {
    service.name.as_deref().unwrap_or(&service.onion_address)
}

pub(super) fn backend_label(backend: &Instance) -> &str {
    backend.name.as_deref().unwrap_or(&backend.onion_address)
}

pub(super) fn find_service<'s>(status: &'s Status, typed: &str) -> Result<&'s Service, String> {
    let wanted = Typed::new(typed);
    let in_full = |service: &Service| with_address(service.name.as_deref(), &service.onion_address);
    let fitting = status.services.iter().filter(|it| wanted.fits(it.name.as_deref(), &it.onion_address));
    match Vec::from_iter(fitting)[..] {
        [service] => Ok(service),
        [] => Err(format!(
            "the daemon has no service {typed:?}; it has {}",
            choices(status.services.iter().map(in_full))
        )),
        ref several => Err(format!(
            "{typed:?} fits several services; give the address of one: {}",
            choices(several.iter().copied().map(in_full))
        )),
    }
}

/// One backend, once for each service that has it.
pub(super) fn find_backend<'s>(
    status: &'s Status,
    typed: &str,
    service: Option<&str>,
) -> Result<Vec<Listed<'s>>, String> {
    let services = match service {
        Some(service) => std::slice::from_ref(find_service(status, service)?),
        None => &status.services,
    };
    let all = || {
        services
            .iter()
            .flat_map(|service| service.instances.iter().map(move |backend| Listed { service, backend }))
    };
    let wanted = Typed::new(typed);
    let addresses: BTreeSet<_> = all()
        .filter(|it| wanted.fits(it.backend.name.as_deref(), &it.backend.onion_address))
        .map(|it| &it.backend.onion_address)
        .collect();
    let found: Vec<_> = all().filter(|it| addresses.contains(&it.backend.onion_address)).collect();
    let in_full = |Listed { service, backend }: Listed<'_>| {
        format!(
            "{} of {}",
            with_address(backend.name.as_deref(), &backend.onion_address),
            service_label(service)
        )
    };
    match addresses.len() {
        1 => Ok(found),
        0 => Err(format!(
            "the daemon has no backend {typed:?}; it has {}",
            choices(all().map(|it| backend_label(it.backend).to_owned()))
        )),
        _ => Err(format!(
            "{typed:?} fits several backends; give the address of one, or add --service: {}",
            choices(found.into_iter().map(in_full))
        )),
    }
}

struct Typed<'t> {
    text: &'t str,
    /// The whole address or its start, if the text can be either.
    address: Option<String>,
}

impl<'t> Typed<'t> {
    fn new(text: &'t str) -> Self {
        let text = text.trim();
        let prefix = text.trim_end_matches("...onion").to_lowercase();
        let whole = parse_address(text).ok().map(|address| address.to_string());
        Self { text, address: whole.or((prefix.len() >= SHORTEST_PREFIX).then_some(prefix)) }
    }

    fn fits(&self, name: Option<&str>, address: &str) -> bool {
        name == Some(self.text) || self.address.as_ref().is_some_and(|start| address.starts_with(start))
    }
}

fn with_address(name: Option<&str>, address: &str) -> String {
    name.map_or_else(|| address.to_owned(), |name| format!("{name} ({address})"))
}

/// The first few, in a row.
pub(super) fn choices(all: impl Iterator<Item = String>) -> String {
    let mut all = all.peekable();
    if all.peek().is_none() {
        return "none".to_owned();
    }
    let shown = Vec::from_iter(all.by_ref().take(MOST_CHOICES)).join(", ");
    match all.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
