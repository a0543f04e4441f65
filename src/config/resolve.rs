//! The one place where backends are merged and deduplicated.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::joined::{JoinState, Origin};
use super::overrides::Overrides;
use super::parsed::{Candidate, Config, ServiceConfig, Source};
use super::problems::Warnings;
use super::wanted::{Generation, Publicity, Via, WantedBackend, WantedService, WantedState};
use crate::crypto::OnionAddress;
use crate::descriptor::{Audience, MAX_POINTS};

/// The last good answer for each source and each folder of clients. What is not known yet is absent.
#[derive(Default)]
pub struct Discovered<'a> {
    pub backends: BTreeMap<&'a Source, &'a [Candidate]>,
    pub audiences: BTreeMap<&'a Path, &'a Audience>,
    /// Sources that are not known yet, and will not be soon.
    pub overdue: BTreeSet<&'a Source>,
}

/// The wanted state that follows `previous`.
///
/// It has the next generation if it differs from `previous`, and shares with it every service that has not changed.
/// A service with a source that is not known yet keeps the backends that it had, or is left out if it is new.
/// Once that source is overdue, a new service is there with no backends, so that it is seen and can be withdrawn.
pub fn resolve(
    config: &Config,
    discovered: &Discovered<'_>,
    overrides: &Overrides,
    previous: Option<&WantedState>,
    warnings: &mut Warnings,
) -> WantedState {
    let previous_services: BTreeMap<OnionAddress, &Arc<WantedService>> = previous
        .iter()
        .flat_map(|state| &state.services)
        .map(|service| (service.key.address(), service))
        .collect();

    let mut resolved = Vec::with_capacity(config.services.len());
    for service_config in &config.services {
        let before = previous_services.get(&service_config.key.address()).copied();
        resolved.extend(resolve_service(service_config, discovered, before.map(Arc::as_ref), warnings));
    }
    bar_shared_backends(&mut resolved);

    let mut services = Vec::with_capacity(resolved.len());
    for mut service in resolved {
        apply_overrides(overrides, &mut service);
        service.may_lack_overrides = config.overrides.is_some() && !overrides.is_whole;
        warn_of_unchecked(&service, warnings);
        warn_of_stray_client(&service, warnings);
        match previous_services.get(&service.key.address()) {
            Some(&before) if **before == service => services.push(before.clone()),
            _ => services.push(Arc::new(service)),
        }
    }

    let mut state = WantedState {
        generation: previous.map_or(Generation(0), |previous| previous.generation),
        status_socket: config.status_socket.clone(),
        listen: config.listen,
        refresh_interval: config.refresh_interval,
        overrides_file: config.overrides.as_ref().map(|location| location.path().to_owned()),
        services,
    };
    if previous != Some(&state) {
        state.generation.0 += 1;
    }
    state
}

fn resolve_service(
    config: &ServiceConfig,
    discovered: &Discovered<'_>,
    before: Option<&WantedService>,
    warnings: &mut Warnings,
) -> Option<WantedService> {
    let backends = match merge_backends(config, discovered, warnings) {
        Some(backends) => backends,
        None if before.is_none() && config.sources.iter().any(|it| discovered.overdue.contains(it)) => {
            Vec::new()
        }
        None => before?.backends.clone(),
    };
    let audience = match config.options.clients_from.as_deref() {
        None if config.options.publicity == Publicity::Denied => Audience::nobody(),
        None => Audience::Everyone,
        Some(folder) => match discovered.audiences.get(folder) {
            Some(&audience) => audience.clone(),
            // It keeps the clients that it had. If it was public, it has none.
            None => Audience::Clients(before?.audience.clients().unwrap_or_default().into()),
        },
    };
    Some(WantedService {
        key: config.key.clone(),
        name: config.options.name.clone(),
        backends,
        barred: Vec::new(),
        discover: config.sources.iter().find_map(Source::discover).cloned(),
        max_points: config.options.max_points.unwrap_or(MAX_POINTS),
        health_check: config.options.health_check.clone(),
        audience,
        publicity: config.options.publicity,
        counter_kind: config.options.counter_kind,
        is_withdrawn: false,
        stray_client: config.options.stray_client.clone(),
        may_lack_overrides: false,
    })
}

fn apply_overrides(overrides: &Overrides, service: &mut WantedService) {
    let frontend = service.key.address();
    service.is_withdrawn = overrides.services.get(&frontend).is_some_and(|it| it.is_withdrawn);
    for backend in &mut service.backends {
        backend.set_overrides(overrides.backend(frontend, backend.address));
    }
}

/// A backend does not learn under which address a visitor came. So one who comes under a public address can ask the
/// application for a private site, by its `Host` header.
fn bar_shared_backends(services: &mut [WantedService]) {
    let shared = serving_both(services.iter().map(|service| {
        (service.audience.clients().is_some(), service.backends.iter().map(|backend| backend.address))
    }));
    for service in services {
        // One that has joined also knows of the services of other balancers.
        let is_barred = |backend: &&WantedBackend| {
            shared.contains(&backend.address) || backend.joined().is_some_and(|joined| joined.is_mixed())
        };
        service.barred = service.backends.iter().filter(is_barred).map(|backend| backend.address).collect();
        for backend in &mut service.backends {
            if let Origin::Joined(joined) | Origin::ListedAndJoined(joined) = &mut backend.origin
                && joined.is_undecided(service.audience.clients().is_some())
            {
                Arc::make_mut(joined).state = JoinState::Undecided;
            }
        }
    }
}

/// Takes, for each service, whether it is private and the addresses of its backends.
pub fn serving_both<B: Iterator<Item = OnionAddress>>(
    services: impl Iterator<Item = (bool, B)> + Clone,
) -> BTreeSet<OnionAddress> {
    let backends_of =
        |private| services.clone().filter(move |(is, _)| *is == private).flat_map(|(_, all)| all);
    let of_private: BTreeSet<_> = backends_of(true).collect();
    backends_of(false).filter(|backend| of_private.contains(backend)).collect()
}

/// The config's own backends and then those of each source. Of two with one address, the first counts, though
/// it takes the state of one that has joined. `None` if a source is not known yet.
fn merge_backends(
    config: &ServiceConfig,
    discovered: &Discovered<'_>,
    warnings: &mut Warnings,
) -> Option<Vec<WantedBackend>> {
    let mut groups = vec![Group { source: None, candidates: &config.instances }];
    for source in &config.sources {
        groups.push(Group { source: Some(source), candidates: discovered.backends.get(source)? });
    }

    let frontend = config.key.address();
    let mut backends: Vec<WantedBackend> =
        Vec::with_capacity(groups.iter().map(|group| group.candidates.len()).sum());
    let mut taken = BTreeMap::<OnionAddress, &Candidate>::new();
    for group in groups {
        for candidate in group.candidates {
            let address = candidate.backend.address;
            if address == frontend {
                warnings.skip_backend(&label(&candidate.backend), "it has the frontend's own address");
            } else if let Some(joined) = candidate.backend.joined()
                && let Some(listed) = backends.iter_mut().find(|listed| listed.address == address)
            {
                listed.origin = Origin::ListedAndJoined(joined.clone());
                listed.name = listed.name.take().or_else(|| candidate.backend.name.clone());
            } else if candidate.backend.join_state() == Some(JoinState::Left) {
                continue;
            } else if let Some(first) = taken.get(&address) {
                warn_of_duplicate(candidate, group.source, first, warnings);
            } else {
                taken.insert(address, candidate);
                backends.push(candidate.backend.clone());
            }
        }
    }

    for named in &config.options.by_backend_name {
        match backends.iter_mut().find(|backend| backend.name.as_deref() == Some(&named.name)) {
            Some(backend) => named.options.apply_to(backend),
            None => warnings.push(format!("{}: there is no backend named {} now", named.place, named.name)),
        }
    }
    Some(backends)
}

struct Group<'a> {
    /// `None` for the config itself.
    source: Option<&'a Source>,
    candidates: &'a [Candidate],
}

fn warn_of_duplicate(
    second: &Candidate,
    source: Option<&Source>,
    first: &Candidate,
    warnings: &mut Warnings,
) {
    let address = second.backend.address;
    if let Some(warning) = second.repeats(first) {
        warnings.push(warning);
    } else if let Some(Source::List { path, .. }) = source {
        warnings.push(format!("{}: {address} is listed twice and counts once", path.display()));
    } else {
        let why = format!(
            "it has the address of {}, and counts once; give each backend a key of its own",
            label(&first.backend)
        );
        warnings.skip_backend(&label(&second.backend), &why);
    }
}

fn warn_of_unchecked(service: &WantedService, warnings: &mut Warnings) {
    if service.health_check.as_ref().is_none_or(|check| check.via != Via::Direct) {
        return;
    }
    // One that has joined checks its own target.
    let is_unchecked =
        |backend: &&WantedBackend| backend.check_address.is_none() && backend.joined().is_none();
    for backend in service.backends.iter().filter(is_unchecked) {
        let name = label(backend);
        warnings.push(format!("backend {name} is not checked; give it a `check-address`, or use `via: tor`"));
    }
}

fn warn_of_stray_client(service: &WantedService, warnings: &mut Warnings) {
    if let Some(file) = service.stray_client.as_ref().filter(|_| service.audience == Audience::Everyone) {
        warnings.push(format!(
            "service {} may be meant to be private, since {} lies beside its key, so it is open only if a start \
             finds it published as public; give it `authorized-clients` or `public: true`",
            service.frontend(),
            file.display()
        ));
    }
}

fn label(backend: &WantedBackend) -> String {
    backend.name.as_deref().map_or_else(|| backend.address.to_string(), str::to_owned)
}
