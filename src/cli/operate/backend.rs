//! `onionbraid drain`, `undrain` and `weight`.

use std::process::ExitCode;

use super::args::{BackendArgs, DrainArgs, UndrainArgs, WeightArgs};
use super::file::LockedOverrides;
use super::naming::{Listed, backend_label, find_backend, service_label};
use super::outstanding::{AwaitedBackends, Progress};
use super::waiting::{await_network, await_uptake, unreachable};
use crate::cli::Outcome;
use crate::cli::output::{complain, print};
use crate::cli::status_socket::Answer;
use crate::config::{BackendOverrides, Overrides};
use crate::crypto::OnionAddress;
use crate::report::Printable;
use crate::report::status::{Instance, Service, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Edit {
    Drain,
    Undrain,
    /// Removes an override that has this value for `drain`.
    UndoDrain(bool),
    Weight(Option<u32>),
}

pub fn drain(args: &DrainArgs) -> Outcome {
    run(&args.target, if args.undo { Edit::UndoDrain(true) } else { Edit::Drain })
}

pub fn undrain(args: &UndrainArgs) -> Outcome {
    run(&args.target, if args.undo { Edit::UndoDrain(false) } else { Edit::Undrain })
}

pub fn weight(args: &WeightArgs) -> Outcome {
    run(&args.target, if args.weight == Some(0) { Edit::Drain } else { Edit::Weight(args.weight) })
}

/// What has been written for the backend in one service.
struct Written {
    frontend: String,
    backend: String,
    edit: Edit,
    overrides: BackendOverrides,
}

fn run(args: &BackendArgs, edit: Edit) -> Outcome {
    let daemon = &args.change.daemon;
    let mut file = LockedOverrides::open(&daemon.config.path)?;
    let Answer { status, user, .. } = match daemon.ask() {
        Ok(answer) => answer,
        Err(why) => return Ok(unreachable(&why)),
    };
    file.complete_from(&status)?;
    let mut written = Vec::new();
    for listed in find_backend(&status, &args.backend, args.service.as_deref())? {
        let was_drained = is_drained(listed, &file.overrides);
        let service = file.overrides.services.entry(listed.service.onion_address.parse()?).or_default();
        let entry = service.backends.entry(listed.backend.onion_address.parse()?).or_default();
        edit.apply(entry, listed.backend);
        written.push(Written {
            frontend: listed.service.onion_address.clone(),
            backend: listed.backend.onion_address.clone(),
            edit,
            overrides: *entry,
        });
        let is_newly_drained = !was_drained && is_drained(listed, &file.overrides);
        if is_newly_drained && !args.force && is_last_to_serve(listed, &file.overrides) {
            return Err(format!(
                "no backend of {} but {} is known to serve new visitors, so nothing was changed; bring up another, \
                 take the service off the network with `onionbraid withdraw`, or add --force",
                service_label(listed.service),
                backend_label(listed.backend)
            )
            .into());
        }
    }
    let path = file.save(&status, user)?;

    let status =
        await_uptake(daemon, &path, |status| written.iter().all(|it| it.in_force(status).is_some()))?;
    for listed in written.iter().filter_map(|it| it.in_force(&status)) {
        describe(listed, edit);
    }
    if !args.change.wait {
        return Ok(ExitCode::SUCCESS);
    }
    await_network(daemon, args.change.timeout, |status| {
        let mut progress = Progress::default();
        for each in &written {
            let Some(Listed { service, backend }) = each.in_force(status) else {
                return Err(
                    "the backend has been removed meanwhile, or another command has changed it".into()
                );
            };
            progress.add_service(status, service, AwaitedBackends::Only(backend));
        }
        Ok(progress)
    })
}

impl Edit {
    fn apply(self, overrides: &mut BackendOverrides, backend: &Instance) {
        match self {
            Self::Drain => overrides.drain = Some(true),
            // It leaves no override behind unless one is needed, so that a later drain in the files takes effect.
            Self::Undrain => overrides.drain = is_drained_in_files(backend).then_some(false),
            Self::UndoDrain(value) => _ = overrides.drain.take_if(|drain| *drain == value),
            Self::Weight(weight) => overrides.weight = weight,
        }
    }
}

impl Written {
    /// `None` unless the daemon has taken it up.
    fn in_force<'s>(&self, status: &'s Status) -> Option<Listed<'s>> {
        let service = status.services.iter().find(|service| service.onion_address == self.frontend)?;
        let backend = service.instances.iter().find(|backend| backend.onion_address == self.backend)?;
        let shown = backend.overrides.as_ref();
        // Another command may have changed the other field.
        let is_shown = match self.edit {
            Edit::Weight(_) => shown.and_then(|it| it.weight) == self.overrides.weight,
            Edit::Drain | Edit::Undrain | Edit::UndoDrain(_) => {
                shown.and_then(|it| it.drain) == self.overrides.drain
            }
        };
        is_shown.then_some(Listed { service, backend })
    }
}

fn is_drained_in_files(backend: &Instance) -> bool {
    backend.overrides.as_ref().map_or(backend.is_drained(), |overrides| overrides.drain_in_files)
}

/// It goes by the file, which the daemon may have yet to read.
fn is_drained(Listed { service, backend }: Listed<'_>, overrides: &Overrides) -> bool {
    let overridden = || {
        let frontend = OnionAddress::key_of(&service.onion_address).ok()?;
        let backend = OnionAddress::key_of(&backend.onion_address).ok()?;
        overrides.services.get(&frontend)?.backends.get(&backend)?.drain
    };
    overridden().unwrap_or(is_drained_in_files(backend))
}

/// Among listed backends that are all down, any but the last may be drained.
fn is_last_to_serve(Listed { service, backend: drained }: Listed<'_>, overrides: &Overrides) -> bool {
    let remaining =
        service.instances.iter().filter(|backend| !is_drained(Listed { service, backend }, overrides));
    let remaining: Vec<_> = remaining.collect();
    let is_down = !drained.is_up() && !drained.is_pending();
    let has_successor = remaining.iter().any(|backend| backend.is_up() || (is_down && backend.share > 0.0));
    let may_be_serving = !is_down || drained.share > 0.0;
    !service.withdrawn && !has_successor && (may_be_serving || remaining.is_empty())
}

fn describe(Listed { service, backend }: Listed<'_>, edit: Edit) {
    let weight = backend.configured_weight.unwrap_or(backend.weight);
    let what = match (edit, backend.is_drained()) {
        (Edit::Weight(_), true) => {
            format!("is still drained, and will have weight {weight} when you undrain it")
        }
        (Edit::Weight(_), false) => format!("has weight {weight}"),
        (_, true) => "is drained".to_owned(),
        (_, false) => "is not drained".to_owned(),
    };
    let subject = format!("Backend {} of {}", backend_label(backend), service_label(service));
    print(format_args!("{} {what}.\n", Printable(subject)));
    if service.withdrawn {
        complain("warning", format!("{} is withdrawn, so it lists no backend", service_label(service)));
    } else if backend.is_drained() {
        warn_of_what_is_left(service);
    }
}

fn warn_of_what_is_left(service: &Service) {
    let up: Vec<_> = service.instances.iter().filter(|backend| backend.is_up()).collect();
    let label = service_label(service);
    if service.instances.iter().all(Instance::is_drained) {
        let why = "so the HSDirs keep its last descriptor, and visitors keep coming, for up to three hours";
        complain("warning", format!("every backend of {label} is drained, {why}"));
    } else if up.is_empty() {
        complain("warning", format!("no backend of {label} is up"));
    } else if up.iter().all(|backend| backend.backup) {
        complain("warning", format!("new visitors of {label} now go to its backups"));
    }
}
