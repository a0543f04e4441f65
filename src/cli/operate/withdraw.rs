//! `onionbraid withdraw`.

use std::process::ExitCode;

use super::args::WithdrawArgs;
use super::file::LockedOverrides;
use super::naming::{find_service, service_label};
use super::outstanding::{AwaitedBackends, Progress};
use super::waiting::{await_network, await_uptake, unreachable};
use crate::cli::Outcome;
use crate::cli::output::print;
use crate::cli::status_socket::Answer;
use crate::report::Printable;
use crate::report::status::{Service, Status};

pub fn withdraw(args: &WithdrawArgs) -> Outcome {
    let daemon = &args.change.daemon;
    let mut file = LockedOverrides::open(&daemon.config.path)?;
    let Answer { status, user, .. } = match daemon.ask() {
        Ok(answer) => answer,
        Err(why) => return Ok(unreachable(&why)),
    };
    file.complete_from(&status)?;
    let service = find_service(&status, &args.service)?;
    let frontend = &service.onion_address;
    let is_withdrawn = !args.undo;
    file.overrides.services.entry(frontend.parse()?).or_default().is_withdrawn = is_withdrawn;
    let path = file.save(&status, user)?;

    await_uptake(daemon, &path, |status| in_force(status, frontend, is_withdrawn).is_some())?;
    let what = if is_withdrawn { "is withdrawn" } else { "is not withdrawn" };
    print(format_args!("Service {} {what}.\n", Printable(service_label(service))));
    if !args.change.wait {
        return Ok(ExitCode::SUCCESS);
    }
    await_network(daemon, args.change.timeout, |status| {
        let service = in_force(status, frontend, is_withdrawn)
            .ok_or("the service has been removed meanwhile, or another command has changed it")?;
        let mut progress = Progress::default();
        progress.add_service(status, service, AwaitedBackends::None);
        Ok(progress)
    })
}

fn in_force<'s>(status: &'s Status, frontend: &str, is_withdrawn: bool) -> Option<&'s Service> {
    status
        .services
        .iter()
        .find(|service| service.onion_address == frontend && service.withdrawn == is_withdrawn)
}
