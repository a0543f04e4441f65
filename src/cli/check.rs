//! `onionbraid check`: the files, and with `--live` the network.

use std::process::ExitCode;

use clap::Args;

use super::args::{ConfigArg, TorArgs};
use super::{Outcome, block_on, check_live, complain, print};
use crate::balancer::ServiceCondition;
use crate::clock;
use crate::config::Reading;
use crate::control::ChildError;
use crate::discovery;
use crate::report::Printable;
use crate::report::log::{self, Format, Level};
use crate::report::words::condition_words;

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
    let mut reading = Reading::default();
    let settings = discovery::files::load_strictly(&args.config.path, &mut reading)?;
    reading.warnings.iter().for_each(|warning| complain("warning", warning));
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
        for backend in &service.backends {
            print(format_args!("  backend {}\n", Printable(backend.named())));
        }
        if service.backends.is_empty() {
            print("  no backends yet; the daemon will wait for some\n");
        }
    }
    print("The config and keys are valid.\n");
    if !args.live {
        return Ok(ExitCode::SUCCESS);
    }

    log::init(Level::Warning, Format::Text)?;
    block_on(async {
        let network = args.tor.assumed_network();
        let Some(own) = args.tor.own_tor(&args.config) else {
            return Ok(check_live::run(&settings, &args.tor.access()?, network).await);
        };
        match own.start().await {
            // The daemon has one running, so use that.
            Err(ChildError::Busy(_)) => Ok(check_live::run(&settings, &own.access(), network).await),
            started => {
                let (mut supervisor, access) = (started?, own.access());
                let code = tokio::select! {
                    code = check_live::run(&settings, &access, network) => code,
                    never = supervisor.run() => match never {},
                };
                supervisor.stop().await;
                Ok(code)
            }
        }
    })
}
