//! `onionbraid status`.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::config_arg::ConfigArg;
use super::outcome::Outcome;
use super::output::{complain, print};
use super::variables::path_variable;
use crate::config::status_socket_in;
use crate::report::status::Status;
use crate::report::table::Table;

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    config: ConfigArg,

    /// The daemon's status socket [env: ONIONBALANCE_STATUS_SOCKET_LOCATION] [default: the config's]
    #[arg(long, value_name = "PATH")]
    status_socket: Option<PathBuf>,

    /// Print the daemon's JSON in place of a table
    #[arg(long)]
    json: bool,

    /// Show it again every two seconds, until interrupted
    #[arg(long)]
    watch: bool,
}

/// The daemon's answer, as it sent it and as we read it.
struct Answer {
    json: String,
    status: Status,
}

pub fn run(args: &StatusArgs) -> Outcome {
    loop {
        let answer = find_socket(args).and_then(|socket| ask(&socket));
        if args.watch && !args.json {
            clear_screen();
        }
        let has_reader = match &answer {
            Ok(answer) if args.json => print(format_args!("{}\n", answer.json)),
            Ok(answer) => print(Table(&answer.status)),
            Err(why) => {
                let has_reader = print("");
                complain("error", why);
                has_reader
            }
        };
        if !args.watch || !has_reader {
            return Ok(exit_code(&answer));
        }
        std::thread::sleep(Duration::from_secs(2));
    }
}

fn exit_code(answer: &Result<Answer, String>) -> ExitCode {
    match answer {
        Ok(answer) if answer.status.onionbraid.problems.is_empty() => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(_) => EXIT_UNREACHABLE.into(),
    }
}

/// Where the output is no terminal, an empty line parts one table from the next.
fn clear_screen() {
    let mut out = io::stdout();
    let bytes: &[u8] = if out.is_terminal() { b"\x1b[H\x1b[2J" } else { b"\n" };
    _ = out.write_all(bytes);
}

fn find_socket(args: &StatusArgs) -> Result<PathBuf, String> {
    let tor_data = path_variable("ONIONBRAID_TOR_DATA").unwrap_or_else(|| args.config.tor_data());
    let usual = [tor_data.join(BESIDE_TOR), "/run/onionbraid/control".into(), IN_POD.into()];
    let named = args
        .status_socket
        .clone()
        .or_else(|| path_variable(SOCKET_VARIABLE))
        .or_else(|| status_socket_in(&args.config.path));
    named.or_else(|| usual.into_iter().find(|path| path.try_exists().unwrap_or(true))).ok_or_else(|| {
        format!(
            "found no status socket; check that the daemon is running, set `status-socket-location` in {}, or \
             name another config with -c",
            args.config.path.display()
        )
    })
}

fn ask(socket: &Path) -> Result<Answer, String> {
    let read = || {
        let stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        io::read_to_string(stream.take(MAX_STATUS))
    };
    let shown = socket.display();
    let json = read().map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => format!("may not open {shown}; run this as the daemon's user"),
        io::ErrorKind::WouldBlock => {
            format!("no answer on {shown}; the daemon is stuck, or that is not its socket")
        }
        _ => format!("cannot reach the daemon at {shown}: {error}; check that it is running"),
    })?;
    let status =
        serde_json::from_str(&json).map_err(|_| format!("what answers on {shown} is not onionbraid"))?;
    Ok(Answer { json, status })
}

pub const SOCKET_VARIABLE: &str = "ONIONBALANCE_STATUS_SOCKET_LOCATION";
/// The socket's name in the folder of `--spawn-tor`.
pub const BESIDE_TOR: &str = "status";
/// onionbalance's usual place, which is also the one writable folder of tor-controller's pod.
pub const IN_POD: &str = "/run/onionbalance/control";
/// What init scripts return for "not running".
const EXIT_UNREACHABLE: u8 = 3;
const MAX_STATUS: u64 = 256 << 20;
