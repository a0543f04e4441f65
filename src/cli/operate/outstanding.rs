//! Puts in words what a command still waits for.

use super::naming::{backend_label, choices, service_label};
use crate::report::status::{Hindrance, Instance, Service, Status};

/// What one look at the status shows.
#[derive(Default)]
pub(super) struct Progress {
    /// The wait is over when this is empty.
    pub awaited: Vec<String>,
    /// Some of that cannot come about by waiting.
    pub is_hopeless: bool,
    /// What is amiss, and is not waited for.
    pub warnings: Vec<String>,
}

/// Which backends have to be up.
#[derive(Clone, Copy)]
pub(super) enum AwaitedBackends<'s> {
    /// Those that have been added or undrained, or have yet to be judged.
    All,
    /// This one, unless it is drained.
    Only(&'s Instance),
    None,
}

impl Progress {
    pub fn add_service(&mut self, status: &Status, service: &Service, backends: AwaitedBackends<'_>) {
        let outstanding = &service.outstanding;
        let mut awaited = Vec::new();
        let mut warnings = Vec::new();

        for backend in service.instances.iter().filter(|backend| !backend.is_drained() && !service.withdrawn)
        {
            let is_outstanding = outstanding.backends.contains(&backend.onion_address);
            match backends {
                AwaitedBackends::All if is_outstanding => awaited.push(backend_words(backend)),
                AwaitedBackends::All if !backend.is_up() => warnings.push(backend_words(backend)),
                AwaitedBackends::Only(only) if only.onion_address == backend.onion_address => {
                    awaited.extend((is_outstanding || !backend.is_up()).then(|| backend_words(backend)));
                }
                _ => {}
            }
        }

        let has_no_active_backend = !service.withdrawn && service.instances.iter().all(Instance::is_drained);
        let must_serve =
            matches!(backends, AwaitedBackends::All) && !service.withdrawn && !has_no_active_backend;
        if must_serve && !service.instances.iter().any(Instance::is_up) {
            awaited.push("none of its backends is up".to_owned());
        }
        match outstanding.hindrance {
            Some(Hindrance::Selection) => awaited.push(SELECTION.to_owned()),
            Some(Hindrance::InheritedPoints) => awaited.push(inherited_points_words(service)),
            Some(Hindrance::NoSigningKey) => {
                awaited.push("its delegation has no key for this period".to_owned())
            }
            Some(Hindrance::NothingToList) => {
                self.is_hopeless |= has_no_active_backend;
                awaited.push(NOTHING_TO_LIST.to_owned());
            }
            None if has_no_active_backend => warnings.push(NOTHING_TO_LIST.to_owned()),
            None => {}
        }
        if !outstanding.hsdirs.is_empty() {
            awaited.push(format!(
                "{} yet to confirm: {}",
                hsdirs_have(&outstanding.hsdirs),
                listed(&outstanding.hsdirs)
            ));
        }
        if !outstanding.down_hsdirs.is_empty() {
            warnings.push(format!(
                "{} not confirmed, and may be down; one that comes back serves the old descriptor until the daemon's \
                 next try: {}",
                hsdirs_have(&outstanding.down_hsdirs),
                listed(&outstanding.down_hsdirs)
            ));
        }

        if !awaited.is_empty() && self.awaited.is_empty() && status.onionbraid.tor != "connected" {
            self.awaited.push("the daemon has no working tor".to_owned());
        }
        let of_service = |words| format!("{}: {words}", service_label(service));
        self.awaited.extend(awaited.into_iter().map(of_service));
        self.warnings.extend(warnings.into_iter().map(of_service));
    }
}

const SELECTION: &str = "its new descriptors are not made yet; they wait for its backends, or for up to 30 s after several changes";
const NOTHING_TO_LIST: &str = "it has no backend to list, so the HSDirs keep any earlier descriptor for up to three \
    hours; `onionbraid withdraw` replaces that";

fn inherited_points_words(service: &Service) -> String {
    let not_up = service.instances.iter().filter(|backend| !backend.is_drained() && !backend.is_up());
    format!(
        "it keeps the points that were published before the daemon started, until these backends have answered or \
         are drained: {}",
        choices(not_up.map(|backend| backend_label(backend).to_owned()))
    )
}

fn backend_words(backend: &Instance) -> String {
    let label = backend_label(backend);
    if backend.is_up() {
        return format!("backend {label} is about to be listed");
    }
    let reason = backend.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!("backend {label} is {}{reason}", backend.state)
}

fn hsdirs_have(hsdirs: &[String]) -> String {
    if hsdirs.len() == 1 { "1 HSDir has".to_owned() } else { format!("{} HSDirs have", hsdirs.len()) }
}

fn listed(hsdirs: &[String]) -> String {
    choices(hsdirs.iter().cloned())
}
