//! From the command line to the daemon or a subcommand.

mod args;
mod backend;
mod check;
mod check_live;
mod check_ob_config;
mod client_key;
mod config_arg;
mod controller;
mod daemon;
mod delegate;
mod init;
mod keep_guards;
mod logging;
mod operate;
mod output;
mod package;
mod pod;
mod scaffold;
mod status;
mod status_socket;
mod tor_address;
mod variables;

use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use rustix::process::{Resource, Rlimit, setrlimit};

use self::backend::BackendArgs;
use self::check::CheckArgs;
use self::client_key::ClientKeyArgs;
use self::controller::ControllerArgs;
use self::daemon::DaemonArgs;
use self::delegate::DelegateArgs;
use self::init::InitArgs;
use self::keep_guards::KeepGuardsArgs;
use self::operate::{DrainArgs, UndrainArgs, WaitArgs, WeightArgs, WithdrawArgs};
use self::output::{complain, print};
use self::status::StatusArgs;
use crate::report::log;

/// The exit code, or an error that is shown to the user before the process exits with code 1.
pub type Outcome = Result<ExitCode, Box<dyn Error>>;

/// Spreads one Tor onion address over many servers.
///
/// With no command it runs the daemon, with onionbalance's flags, variables and config file. SIGHUP, or any
/// change to its files, applies the new settings without a restart.
// Like Python's argparse, take abbreviated flags and let the last of a repeated flag win.
#[derive(Parser)]
#[command(name = "onionbraid", version, propagate_version = true, max_term_width = 110)]
#[command(infer_long_args = true, args_override_self = true, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    daemon: DaemonArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Make a key, a config and the settings for each backend
    Init(InitArgs),
    /// Run a backend: a tor for an application on this machine or nearby
    Backend(BackendArgs),
    /// In Kubernetes, give each Service that asks for it a balanced onion address
    Controller(ControllerArgs),
    /// In Kubernetes, carry the guards of a pod's tor over to the pod that replaces it
    KeepGuards(KeepGuardsArgs),
    /// Validate the config and keys, and with --live ask the Tor network too
    Check(CheckArgs),
    /// Show what the running daemon sees; exits 0 if healthy, 1 if not, 3 if it cannot be reached
    Status(StatusArgs),
    /// Stop sending new visitors to a backend
    Drain(DrainArgs),
    /// Send new visitors to a drained backend again
    Undrain(UndrainArgs),
    /// Change a backend's share of new visitors
    Weight(WeightArgs),
    /// Wait until the files, as they are now, are published
    Wait(WaitArgs),
    /// Take a service off the network at once, with descriptors that list nothing
    Withdraw(WithdrawArgs),
    /// Make a key pair for a visitor of a restricted frontend, or for reading a restricted backend
    ClientKey(ClientKeyArgs),
    /// Write a file that signs for a limited time, so that the identity key can stay offline
    Delegate(DelegateArgs),
    /// Print a shell's completion script
    Completions { shell: Shell },
    /// Write the manual pages into a folder
    Man { folder: PathBuf },
}

pub fn main() -> ExitCode {
    exit_on_panic();
    // A core dump would hold every key, and the tor that we start inherits this.
    _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });

    let matches = variables::with_tidy_variables(Cli::command()).get_matches_from(arguments());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = match cli.command {
        None => daemon::run(&cli.daemon),
        Some(Command::Init(args)) => init::run(args),
        Some(Command::Backend(args)) => backend::run(args),
        Some(Command::Controller(args)) => controller::run(&args),
        Some(Command::KeepGuards(args)) => keep_guards::run(args),
        Some(Command::Check(args)) => check::run(&args),
        Some(Command::Status(args)) => status::run(&args),
        Some(Command::Drain(args)) => operate::drain(&args),
        Some(Command::Undrain(args)) => operate::undrain(&args),
        Some(Command::Weight(args)) => operate::weight(&args),
        Some(Command::Wait(args)) => operate::wait(&args),
        Some(Command::Withdraw(args)) => operate::withdraw(&args),
        Some(Command::ClientKey(args)) => client_key::run(&args),
        Some(Command::Delegate(args)) => delegate::run(&args),
        Some(Command::Completions { shell }) => print_completions(shell),
        Some(Command::Man { folder }) => write_manual(&folder),
    };
    log::flush();
    outcome.unwrap_or_else(|error| {
        complain("error", error);
        ExitCode::FAILURE
    })
}

/// A task that dies must take the process with it, for a supervisor to see.
fn exit_on_panic() {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // The report blocks if nobody reads standard error.
        _ = std::thread::Builder::new().spawn(|| {
            std::thread::sleep(std::time::Duration::from_secs(3));
            std::process::exit(EXIT_BUG);
        });
        log::flush();
        report_panic(panic);
        std::process::exit(EXIT_BUG);
    }));
}

/// Under the name `onionbalance-config`, the program is `init`.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().map(pod::with_two_dashes).collect();
    if arguments.first().is_some_and(|name| Path::new(name).ends_with("onionbalance-config")) {
        arguments.splice(..1, ["onionbraid".into(), "init".into()]);
    }
    arguments
}

fn print_completions(shell: Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "onionbraid", &mut script);
    print(String::from_utf8_lossy(&script));
    Ok(ExitCode::SUCCESS)
}

fn write_manual(folder: &Path) -> Outcome {
    let unwritable = |error| format!("cannot write to {}: {error}", folder.display());
    std::fs::create_dir_all(folder).map_err(unwritable)?;
    clap_mangen::generate_to(Cli::command(), folder).map_err(unwritable)?;
    Ok(ExitCode::SUCCESS)
}

/// `EX_SOFTWARE`.
const EXIT_BUG: i32 = 70;

pub fn block_on(work: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup or a file read may be stuck, and must not delay the exit.
    runtime.shutdown_background();
    outcome
}
