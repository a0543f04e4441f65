//! The log: its two formats, and the level of each event. A level decides nothing but whether a line is shown.

use std::io::{self, IsTerminal, Write};

use tracing::level_filters::LevelFilter;
use tracing::{Metadata, debug, error, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use super::journal;
use super::log_queue::QUEUE;
use super::printable::Printable;
use super::words::{backend_event_words, backlog_words, service_event_words};
use crate::balancer::{
    BackendEvent, Backlog, Event, Reachability, ServiceCondition, ServiceEvent, UploadReason,
};
use crate::config::Standing;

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

/// From now on no log line holds up its caller. Call [`flush`] before the process ends.
pub fn init(level: Level, format: Format) -> Result<(), String> {
    let writer = std::thread::Builder::new().name("log".to_owned()).stack_size(256 << 10);
    writer.spawn(|| QUEUE.write_for_ever()).map_err(|error| format!("cannot start a thread: {error}"))?;

    let level = match level {
        Level::Debug => LevelFilter::DEBUG,
        Level::Info => LevelFilter::INFO,
        Level::Warning => LevelFilter::WARN,
        Level::Error => LevelFilter::ERROR,
        Level::Critical => LevelFilter::OFF,
    };
    let filter =
        Targets::new().with_target(env!("CARGO_CRATE_NAME"), level).with_target(FATAL, LevelFilter::ERROR);
    let reader = if journal::is_standard_error() { Reader::Journal } else { Reader::Other };
    // The logger would write its own errors straight to standard error.
    let lines =
        tracing_subscriber::fmt::layer().with_writer(reader).with_target(false).log_internal_errors(false);
    // Each message already says what its fields hold.
    let message_only = debug_fn(|out, field, value| match field.name() {
        "message" => write!(out, "{}", Printable(format_args!("{value:?}"))),
        _ => Ok(()),
    });
    let lines = match (format, reader) {
        (Format::Json, _) => lines.json().flatten_event(true).boxed(),
        (Format::Text, Reader::Journal) => {
            lines.with_ansi(false).without_time().fmt_fields(message_only).boxed()
        }
        (Format::Text, Reader::Other) => lines.with_ansi(wants_colour()).fmt_fields(message_only).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}

/// Waits until every line has been written, but for a second at most.
pub fn flush() {
    QUEUE.flush();
}

/// What is at the other end of standard error.
#[derive(Clone, Copy)]
enum Reader {
    Journal,
    Other,
}

impl MakeWriter<'_> for Reader {
    type Writer = Prefixed;

    fn make_writer(&self) -> Prefixed {
        Prefixed("")
    }

    fn make_writer_for(&self, line: &Metadata<'_>) -> Prefixed {
        match self {
            Self::Journal => Prefixed(journal::prefix(*line.level())),
            Self::Other => Prefixed(""),
        }
    }
}

/// Queues a line behind this prefix. The logger hands over each line in one call.
struct Prefixed(&'static str);

impl Write for Prefixed {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        QUEUE.push(self.0, line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn event(event: &Event) {
    // A line starts with its subject, and gives the subject's address as a field too.
    macro_rules! about {
        ($role:ident, $level:expr, $words:expr) => {
            match $level {
                Level::Debug => debug!($role = %$role.address, "{} {}: {}", stringify!($role), $role, $words),
                Level::Info => info!($role = %$role.address, "{} {}: {}", stringify!($role), $role, $words),
                Level::Warning => warn!($role = %$role.address, "{} {}: {}", stringify!($role), $role, $words),
                Level::Error | Level::Critical => {
                    error!($role = %$role.address, "{} {}: {}", stringify!($role), $role, $words)
                }
            }
        };
    }
    match event {
        Event::Backend(backend, event) => about!(backend, backend_level(event), backend_event_words(event)),
        Event::Service(service, event) => about!(service, service_level(event), service_event_words(event)),
        Event::ConsensusUnusable { valid_after, valid_until, now } => error!(
            "publishing has stopped: tor's consensus holds from {valid_after} to {valid_until} UTC, but the clock \
             says {now}; check this machine's clock, and that tor can reach the network"
        ),
        Event::ConsensusUsable => info!("tor's consensus agrees with the clock again; publishing resumes"),
        Event::BacklogBegan(backlog) => warn!("{}", backlog_words(*backlog)),
        Event::BacklogEnded(Backlog::Requests) => info!("tor keeps up with the fetches and uploads again"),
        Event::BacklogEnded(Backlog::Probes) => info!("health checks are on time again"),
    }
}

fn backend_level(event: &BackendEvent) -> Level {
    match event {
        BackendEvent::Fetch { .. } | BackendEvent::Probe { .. } => Level::Debug,
        BackendEvent::Found { .. } | BackendEvent::Healthy | BackendEvent::ObConfigPassed { .. } => {
            Level::Info
        }
        BackendEvent::BadDescriptor { .. }
        | BackendEvent::Missing { .. }
        | BackendEvent::NoPoints
        | BackendEvent::Stale { .. }
        | BackendEvent::GoneFromHsDirs
        | BackendEvent::WantsPow
        | BackendEvent::ObConfigFailed { .. }
        | BackendEvent::Unhealthy(_) => Level::Warning,
    }
}

fn service_level(event: &ServiceEvent) -> Level {
    match event {
        ServiceEvent::Upload { .. } | ServiceEvent::Published { reason: UploadReason::Renewal, .. } => {
            Level::Debug
        }
        ServiceEvent::Standing { standing: Standing::Pending, .. } | ServiceEvent::Privacy { .. } => {
            Level::Debug
        }
        ServiceEvent::Published { .. } | ServiceEvent::Standing { .. } => Level::Info,
        ServiceEvent::UploadsFailing { .. } => Level::Warning,
        ServiceEvent::ConditionBegan(condition) => condition_level(condition),
        ServiceEvent::Reachability(Reachability::No(_)) => Level::Error,
        ServiceEvent::Reachability(Reachability::Yes | Reachability::Unknown(_)) => Level::Info,
    }
}

/// An error is what keeps visitors out against the operator's will.
fn condition_level(condition: &ServiceCondition) -> Level {
    match condition {
        ServiceCondition::BackendsStarting => Level::Info,
        ServiceCondition::NoBackends
        | ServiceCondition::AllDrained
        | ServiceCondition::Withdrawn
        | ServiceCondition::OnBackups
        | ServiceCondition::TakingTurns { .. }
        | ServiceCondition::Uneven { .. }
        | ServiceCondition::PublicBackends
        | ServiceCondition::ChecksImpossible(_)
        | ServiceCondition::WrongObConfig { .. }
        | ServiceCondition::ObConfigObstructed(_)
        | ServiceCondition::DelegationEnding { .. }
        | ServiceCondition::BackendsDown { .. } => Level::Warning,
        ServiceCondition::NothingToList
        | ServiceCondition::TooLarge { .. }
        | ServiceCondition::AllUnhealthy
        | ServiceCondition::AllStale
        | ServiceCondition::NoClients
        | ServiceCondition::Closed(_)
        | ServiceCondition::OverridesLost
        | ServiceCondition::SharedBackend(_)
        | ServiceCondition::DelegationOver { .. }
        | ServiceCondition::DelegationForOtherPeriods { .. }
        | ServiceCondition::DelegationLacks { .. }
        | ServiceCondition::NotReady => Level::Error,
    }
}
