//! `onionbraid check`: the files, and with `--live` the network.

use std::process::ExitCode;

use clap::Args;

use super::args::TorArgs;
use super::check_live;
use super::config_arg::ConfigArg;
use super::outcome::Outcome;
use super::output::{complain, print};
use super::runtime::block_on;
use crate::balancer::ServiceCondition;
use crate::clock;
use crate::config::WantedState;
use crate::control::ChildError;
use crate::discovery;
use crate::report::Printable;
use crate::report::log::{self, Format, Level};
use crate::report::words::condition_words;

const COST_OF_NO_HEALTH_CHECK: &str = "\
    Without a health check, a backend keeps its share of new visitors for up to 150 minutes after its tor dies,\n\
    and for ever after its application dies. To add one, give the service `health-check: {port: 80}`, with the\n\
    port that its visitors use.\n";

#[derive(Args)]
pub struct CheckArgs {
    #[command(flatten)]
    config: ConfigArg,

    /// Also ask through tor, as a client would, what is published for each backend and frontend
    #[arg(long)]
    live: bool,

    #[command(flatten)]
    tor: TorArgs,
}

pub fn run(args: &CheckArgs) -> Outcome {
    let loaded = discovery::files::load(&args.config.path)?;
    for warning in &loaded.warnings {
        complain("warning", warning);
    }
    let settings = loaded.wanted;
    for service in &settings.services {
        print(format_args!("service {}\n", Printable(service.frontend())));
        if let Some(clients) = service.audience.clients() {
            print(format_args!("  restricted; authorized clients: {}\n", clients.len()));
        }
        if let Some(end) = service.key.delegation().map(|delegation| delegation.runs_out) {
            if end <= clock::wall() {
                return Err(condition_words(&ServiceCondition::DelegationOver { at: end }).into());
            }
            print(format_args!("  delegation until {end} UTC\n"));
        }
        if service.health_check.is_none() {
            print("  no health check\n");
        }
        for backend in &service.backends {
            print(format_args!("  backend {}\n", Printable(backend.named())));
        }
        if service.backends.is_empty() {
            print("  no backends yet; the daemon will wait for some\n");
        }
    }
    // This is advice and no warning, since a config without a health check is correct.
    if settings.services.iter().any(|service| service.health_check.is_none()) {
        print(COST_OF_NO_HEALTH_CHECK);
    }
    print("The config and keys are valid.\n");
    if !args.live {
        return Ok(ExitCode::SUCCESS);
    }

    log::init(Level::Warning, Format::Text)?;
    block_on(check_through_tor(args, &settings))
}

/// Runs the live check, and with `--spawn-tor` keeps a tor running for as long as it takes.
async fn check_through_tor(args: &CheckArgs, settings: &WantedState) -> Outcome {
    let network = args.tor.assumed_network();
    let Some(own_tor) = args.tor.own_tor(&args.config) else {
        return Ok(check_live::run(settings, &args.tor.access()?, network).await);
    };
    let mut supervisor = match own_tor.start().await {
        Ok(supervisor) => supervisor,
        // The daemon has one running, so use that.
        Err(ChildError::Busy(_)) => return Ok(check_live::run(settings, &own_tor.access(), network).await),
        Err(error) => return Err(error.into()),
    };
    let access = own_tor.access();
    let code = tokio::select! {
        code = check_live::run(settings, &access, network) => code,
        never = supervisor.run() => match never {},
    };
    supervisor.stop().await;
    Ok(code)
}
