//! `onionbraid check`: the files, and with `--live` the network.

use std::collections::BTreeMap;
use std::error::Error;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use rustix::process::geteuid;
use tempfile::TempDir;

use super::args::TorArgs;
use super::check_live::Findings;
use super::config_arg::ConfigArg;
use super::output::{complain, print};
use super::{Outcome, block_on, check_live, package};
use crate::balancer::ServiceCondition;
use crate::clock;
use crate::config::{ConfigError, Tier, WantedService, WantedState};
use crate::control::{ChildError, OwnTor};
use crate::directory::NetworkKind;
use crate::discovery;
use crate::report::log::{Format, Level};
use crate::report::words::condition_words;
use crate::report::{Printable, log};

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

    /// Exit 1 on any warning too, as a CI job wants
    #[arg(long)]
    strict: bool,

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
            let role = if backend.tier == Tier::Backup { "backup" } else { "backend" };
            print(format_args!("  {role} {}\n", Printable(backend.named())));
        }
        if let Some(discover) = &service.discover {
            print(format_args!(
                "  backends join from {}; `onionbraid status` shows them\n",
                discover.addresses
            ));
        } else if service.backends.is_empty() {
            print("  no backends yet; the daemon will wait for some\n");
        }
    }
    // This is advice and no warning, since a config without a health check is correct.
    let is_unwatched = |service: &WantedService| {
        service.health_check.is_none() && (service.discover.is_none() || !service.backends.is_empty())
    };
    if settings.services.iter().any(|service| is_unwatched(service)) {
        print(COST_OF_NO_HEALTH_CHECK);
    }
    if let Some(&backend) = settings.services.iter().flat_map(|service| &service.barred).next() {
        return Err(ConfigError::serves_both(backend).into());
    }
    tell_of_links(&settings);
    if geteuid().is_root()
        && package::is_config(&args.config.path)
        && let Some(why) = package::objection_of_service()
    {
        return Err(format!("root can use these files, but the service's user cannot: {why}").into());
    }
    print("The config and keys are valid.\n");

    if !args.live {
        return judge_warnings(args, loaded.warnings.len());
    }

    log::init(Level::Warning, Format::Text)?;
    block_on(async {
        let findings = check_through_tor(args, &settings).await?;
        if findings.failures > 0 {
            return Ok(ExitCode::FAILURE);
        }
        judge_warnings(args, loaded.warnings.len() + findings.warnings)
    })
}

/// This is no warning either, since the sites may be known to belong together.
fn tell_of_links(settings: &WantedState) {
    let mut first_users = BTreeMap::new();
    for service in &settings.services {
        let listed = service.backends.iter().map(|backend| backend.address.to_string());
        let sources = listed.chain(service.discover.iter().map(|discover| discover.addresses.to_string()));
        let firsts: Vec<_> = sources.map(|source| *first_users.entry(source).or_insert(service)).collect();
        if let Some(first) = firsts.iter().find(|first| first.key.address() != service.key.address()) {
            print(format_args!(
                "The services {} and {} share a backend. Their descriptors list the same introduction points, which \
                 links the two sites for anyone who can visit both.\n",
                Printable(first.frontend()),
                Printable(service.frontend())
            ));
        }
    }
}

fn judge_warnings(args: &CheckArgs, warnings: usize) -> Outcome {
    if args.strict && warnings > 0 {
        return Err(format!("--strict allows no warning; mend those above (warnings: {warnings})").into());
    }
    Ok(ExitCode::SUCCESS)
}

async fn check_through_tor(args: &CheckArgs, settings: &WantedState) -> Result<Findings, Box<dyn Error>> {
    let network = args.tor.assumed_network();
    let Some(mut own_tor) = args.tor.own_tor(&args.config) else {
        return Ok(check_live::run(settings, &args.tor.access()?, network).await);
    };
    let is_usual_folder = own_tor.folder == args.config.tor_data();
    if !is_usual_folder || !geteuid().is_root() {
        return check_with_own_tor(&own_tor, settings, network).await;
    }
    if package::is_config(&args.config.path) {
        own_tor.folder = package::tor_data();
    } else if is_roots(&own_tor.folder) {
        return check_with_own_tor(&own_tor, settings, network).await;
    }

    // The folder is another user's, whose tor would fail over whatever root left in it.
    let access = own_tor.access();
    if access.log_in().await.is_ok() {
        return Ok(check_live::run(settings, &access, network).await);
    }
    let temporary = TempDir::with_prefix("onionbraid-")
        .map_err(|error| format!("cannot make a folder for tor: {error}; name one with --tor-data"))?;
    own_tor.folder = temporary.path().to_owned();
    check_with_own_tor(&own_tor, settings, network).await
}

/// Keeps a tor running for as long as the check takes.
async fn check_with_own_tor(
    own_tor: &OwnTor,
    settings: &WantedState,
    network: NetworkKind,
) -> Result<Findings, Box<dyn Error>> {
    let mut supervisor = match own_tor.start().await {
        Ok(supervisor) => supervisor,
        // The daemon has one running, so use that.
        Err(ChildError::Busy(_)) => return Ok(check_live::run(settings, &own_tor.access(), network).await),
        Err(error) => return Err(error.into()),
    };
    let access = own_tor.access();
    let findings = tokio::select! {
        findings = check_live::run(settings, &access, network) => findings,
        never = supervisor.run() => match never {},
    };
    supervisor.stop().await;
    Ok(findings)
}

/// Whether root owns the folder, or else the one in which it would be made.
fn is_roots(folder: &Path) -> bool {
    let from_working_folder = Path::new(".").join(folder);
    let nearest = from_working_folder.ancestors().find_map(|folder| folder.metadata().ok());
    nearest.is_none_or(|metadata| metadata.uid() == 0)
}
