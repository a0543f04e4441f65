//! Asks the daemon for its status again and again, until something has come about.

use std::error::Error;
use std::io;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::outstanding::Progress;
use crate::cli::Outcome;
use crate::cli::output::{complain, print};
use crate::cli::status_socket::{EXIT_UNREACHABLE, RunningDaemon};
use crate::report::Printable;
use crate::report::status::Status;
use crate::time::Roughly;

/// The daemon has read a changed file by then.
pub(super) const UPTAKE: Duration = Duration::from_secs(15);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const MOST_LINES: usize = 20;

pub(super) fn unreachable(why: &str) -> ExitCode {
    complain("error", why);
    EXIT_UNREACHABLE.into()
}

/// Returns the first status that shows what has been written to the overrides file.
pub(super) fn await_uptake(
    daemon: &RunningDaemon,
    written: &Path,
    is_in_force: impl Fn(&Status) -> bool,
) -> Result<Status, String> {
    let deadline = Instant::now() + UPTAKE;
    loop {
        let asked = Instant::now();
        let why = match daemon.ask() {
            Ok(answer) if is_in_force(&answer.status) => return Ok(answer.status),
            Ok(answer) => why_not_in_force(answer.status),
            Err(why) => why,
        };
        if Instant::now() >= deadline {
            return Err(format!("wrote {}, but the daemon has not taken that up: {why}", written.display()));
        }
        pause_after(asked);
    }
}

fn why_not_in_force(status: Status) -> String {
    let daemon = status.onionbraid;
    let its_file = daemon.overrides_file.unwrap_or_default();
    daemon.config_error.unwrap_or_else(|| {
        format!(
            "it follows {its_file}; give this command the daemon's config with -c, or send the daemon SIGHUP"
        )
    })
}

/// A daemon that cannot be reached is waited for too, since it may be restarting.
pub(super) fn await_network(
    daemon: &RunningDaemon,
    timeout: Duration,
    mut look: impl FnMut(&Status) -> Result<Progress, Box<dyn Error>>,
) -> Outcome {
    let started = Instant::now();
    let line = ProgressLine::new();
    let last = loop {
        let asked = Instant::now();
        let seen = match daemon.ask() {
            Ok(answer) => Ok(look(&answer.status)?),
            Err(why) => Err(why),
        };
        let next = match &seen {
            Ok(progress) => progress.awaited.first().filter(|_| !progress.is_hopeless),
            Err(why) => Some(why),
        };
        match next {
            Some(next) if started.elapsed() < timeout => line.show(started.elapsed(), next),
            _ => break seen,
        }
        pause_after(asked);
    };
    drop(line);

    let waited = Roughly(started.elapsed());
    let progress = match last {
        Ok(progress) => progress,
        Err(why) => return Ok(unreachable(&why)),
    };
    complain_of_each("warning", &progress.warnings);
    if progress.awaited.is_empty() {
        print(format_args!("The HSDirs have confirmed it, after {waited}.\n"));
        return Ok(ExitCode::SUCCESS);
    }
    complain_of_each("outstanding", &progress.awaited);
    Err(format!(
        "it is not on the network after {waited}; the change stays in force, and the daemon keeps at it"
    )
    .into())
}

fn complain_of_each(kind: &str, lines: &[String]) {
    for line in lines.iter().take(MOST_LINES) {
        complain(kind, line);
    }
    if lines.len() > MOST_LINES {
        complain(kind, format!("{} more", lines.len() - MOST_LINES));
    }
}

/// The status of thousands of services is costly, and must not keep the daemon from publishing them.
fn pause_after(asked: Instant) {
    std::thread::sleep(SHORTEST_PAUSE.max(3 * asked.elapsed()));
}

/// One line on standard error that is written over, if that is a terminal.
struct ProgressLine {
    is_terminal: bool,
}

impl ProgressLine {
    const ERASE: &str = "\r\x1b[K";
    /// A line that wraps cannot be written over.
    const WIDTH: usize = 79;

    fn new() -> Self {
        Self { is_terminal: io::stderr().is_terminal() }
    }

    fn show(&self, waited: Duration, what: &str) {
        // The end says most, and a service without a name has 62 characters.
        let what = what.split_once(".onion: ").map_or(what, |(_service, rest)| rest);
        let text = format!("waiting ({}): {}", Roughly(waited), Printable(what));
        self.write(&text.chars().take(Self::WIDTH).collect::<String>());
    }

    fn write(&self, text: &str) {
        if self.is_terminal {
            _ = write!(io::stderr(), "{}{text}", Self::ERASE);
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.write("");
    }
}
