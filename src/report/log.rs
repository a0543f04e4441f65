//! The log: its levels and its two formats.

use std::fmt::{self, Write};
use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing::{debug, error, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use super::words::{backend_words, service_words};
use crate::balancer::Notice;
use crate::encoding::is_disruptive;

/// onionbalance's levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Level {
    #[value(alias = "notset")]
    Debug,
    Info,
    #[value(alias = "warn")]
    Warning,
    Error,
    #[value(alias = "fatal")]
    Critical,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// The target of the one error that ends the process, which shows at every level.
pub const FATAL: &str = "fatal";

pub fn init(level: Level, format: Format) {
    let level = match level {
        Level::Debug => LevelFilter::DEBUG,
        Level::Info => LevelFilter::INFO,
        Level::Warning => LevelFilter::WARN,
        Level::Error => LevelFilter::ERROR,
        Level::Critical => LevelFilter::OFF,
    };
    let filter =
        Targets::new().with_target(env!("CARGO_CRATE_NAME"), level).with_target(FATAL, LevelFilter::ERROR);
    // A closed or full log must not stop the service.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        Format::Json => lines.json().flatten_event(true).boxed(),
        // Each message already says what its fields hold.
        Format::Text => lines
            .with_ansi(wants_colour(&std::io::stderr()))
            .fmt_fields(debug_fn(|out, field, value| match field.name() {
                "message" => write!(out, "{}", Printable(format_args!("{value:?}"))),
                _ => Ok(()),
            }))
            .boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Escapes control characters, so that text from outside can forge no line and steer no terminal.
pub struct Printable<T>(pub T);

impl<T: fmt::Display> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match is_disruptive(c) {
            true => c.escape_default().fmt(f),
            false => f.write_char(c),
        })
    }
}

pub fn notice(notice: &Notice) {
    // A line starts with its subject, and gives the subject's address as a field too.
    macro_rules! about {
        ($role:ident, $words:expr) => {{
            let (level, words) = $words;
            match level {
                Level::Debug => debug!($role = %$role.address, "{} {}: {words}", stringify!($role), $role),
                Level::Info => info!($role = %$role.address, "{} {}: {words}", stringify!($role), $role),
                Level::Warning => warn!($role = %$role.address, "{} {}: {words}", stringify!($role), $role),
                _ => error!($role = %$role.address, "{} {}: {words}", stringify!($role), $role),
            }
        }};
    }
    match notice {
        _ if notice.is_routine() && !tracing::enabled!(tracing::Level::DEBUG) => {}
        Notice::Backend(backend, notice) => about!(backend, backend_words(notice)),
        Notice::Service(service, notice) => about!(service, service_words(notice)),
        Notice::ConsensusUnusable { valid_after, valid_until, now } => error!(
            "publishing has stopped: tor's consensus holds from {valid_after} to {valid_until} UTC, but the clock \
             says {now}; check this machine's clock, and that tor can reach the network"
        ),
        Notice::ConsensusUsable => info!("tor's consensus agrees with the clock again; publishing resumes"),
    }
}
