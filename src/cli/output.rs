//! How the subcommands write to the terminal.

use std::fmt::Display;
use std::io::Write;

use tracing::Level;

use crate::report::{Printable, journal};

/// Writes to standard output, in colour only on a terminal. Returns false once the reader has gone.
pub fn print(text: impl Display) -> bool {
    let mut out = anstream::stdout().lock();
    write!(out, "{text}").and_then(|()| out.flush()).is_ok()
}

/// Writes a line to standard error. `kind` is "warning" or "error".
pub fn complain(kind: &str, text: impl Display) {
    let level = if kind == "warning" { Level::WARN } else { Level::ERROR };
    let priority = if journal::is_standard_error() { journal::prefix(level) } else { "" };
    _ = writeln!(std::io::stderr(), "{priority}{kind}: {}", Printable(text));
}
