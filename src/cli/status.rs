//! `onionbraid status`.

use std::io;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::Outcome;
use super::output::{complain, print};
use super::status_socket::{Answer, EXIT_UNREACHABLE, RunningDaemon};
use crate::report::table::Table;

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    daemon: RunningDaemon,

    /// Print the daemon's JSON in place of a table
    #[arg(long)]
    json: bool,

    /// Show it again every two seconds, until interrupted
    #[arg(long)]
    watch: bool,
}

pub fn run(args: &StatusArgs) -> Outcome {
    loop {
        let answer = args.daemon.ask();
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
