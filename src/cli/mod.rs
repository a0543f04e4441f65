//! From the command line to the daemon or a subcommand.

mod args;
mod check;
mod check_live;
mod client_key;
mod delegate;
mod init;
mod pod;
mod save;
mod scaffold;
mod status;

use std::error::Error;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, ValueEnum};
use tracing::{error, warn};

use self::args::{Cli, Command, DaemonArgs, variable};
use crate::daemon::{self, Layered, Options, Places, Signals, Tor};
use crate::discovery;
use crate::report::Printable;
use crate::report::log::{self, Level};

type Outcome = Result<ExitCode, Box<dyn Error>>;

pub fn main() -> ExitCode {
    exit_on_panic();

    let cli = Cli::parse_from(arguments());
    let outcome = match cli.command {
        None => run_daemon(&cli.daemon),
        Some(Command::Init(args)) => init::run(args),
        Some(Command::Check(args)) => check::run(&args),
        Some(Command::Status(args)) => status::run(&args),
        Some(Command::ClientKey(args)) => client_key::run(&args),
        Some(Command::Delegate(args)) => delegate::run(&args),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "onionbraid", &mut script);
            print(String::from_utf8_lossy(&script));
            Ok(ExitCode::SUCCESS)
        }
        Some(Command::Man { folder }) => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .map(|()| ExitCode::SUCCESS)
            .map_err(|error| format!("cannot write to {}: {error}", folder.display()).into()),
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

fn run_daemon(args: &DaemonArgs) -> Outcome {
    // onionbalance runs whatever this variable holds, so a bad value must not stop us.
    let named = std::env::var("ONIONBALANCE_LOG_LEVEL").ok().filter(|name| !name.is_empty());
    let from_variable = named.map(|name| Level::from_str(&name, true).map_err(|_| name)).transpose();
    log::init(
        args.verbosity.or(from_variable.clone().ok().flatten()).unwrap_or(Level::Info),
        args.log_format,
    )?;
    if let Err(name) = from_variable {
        warn!(
            "ONIONBALANCE_LOG_LEVEL={name} is ignored; the levels are debug, info, warning, error and critical"
        );
    }
    let outcome = block_on(async {
        let signals = Signals::take()?;
        let mut options = options(args)?;
        let feed = match args.pod.start(&mut options).await? {
            Some(feed) => feed,
            None => discovery::files::start(&args.config.path)?,
        };
        daemon::run(options, feed, signals).await.map(|()| ExitCode::SUCCESS)
    });
    outcome.or_else(|error| {
        error!(target: log::FATAL, "{error}");
        Ok(ExitCode::FAILURE)
    })
}

fn options(args: &DaemonArgs) -> Result<Options, String> {
    let own_tor = args.tor.own_tor(&args.config);
    // Where `onionbraid status` looks if the config names no socket.
    let under_systemd = variable("RUNTIME_DIRECTORY").map(|folder| folder.join("control"));
    let fallback = under_systemd.or(own_tor.as_ref().map(|tor| tor.folder.join(status::BESIDE_TOR)));
    Ok(Options {
        places: Places {
            status_socket: Layered { forced: variable(status::SOCKET_VARIABLE), fallback },
            listen: Layered { forced: args.listen, fallback: None },
        },
        tor: own_tor.map_or_else(|| args.tor.access().map(Tor::Running), |tor| Ok(Tor::Own(tor)))?,
        assumed_network: args.tor.assumed_network(),
        observer: None,
    })
}

fn block_on(work: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup or a file read may be stuck, and must not delay the exit.
    runtime.shutdown_background();
    outcome
}

/// Writes to standard output, in colour only on a terminal. Returns false once the reader has gone.
fn print(text: impl std::fmt::Display) -> bool {
    let mut out = anstream::stdout().lock();
    write!(out, "{text}").and_then(|()| out.flush()).is_ok()
}

fn complain(kind: &str, text: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "{kind}: {}", Printable(text));
}

/// `EX_SOFTWARE`.
const EXIT_BUG: i32 = 70;
