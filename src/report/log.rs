//! The log: its two formats, and the words for each notice.

use std::fmt::{self, Write};
use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing::{debug, error, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use crate::balancer::{BackendNotice, FetchFailure, Notice, Reason, ServiceNotice, UploadFailure};
use crate::config::Named;
use crate::descriptor::DescriptorError;
use crate::time::Roughly;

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
        self.0.to_string().chars().try_for_each(|c| match c.is_control() {
            true => c.escape_default().fmt(f),
            false => f.write_char(c),
        })
    }
}

pub fn notice(notice: &Notice) {
    match notice {
        Notice::Backend(backend, notice) => backend_notice(backend, notice),
        Notice::Service(service, notice) => service_notice(service, notice),
        Notice::ConsensusUnusable { valid_after, valid_until, now } => error!(
            "publishing has stopped: tor's consensus holds from {valid_after} to {valid_until} UTC, but the clock \
             says {now}; check this machine's clock, and that tor can reach the network"
        ),
        Notice::ConsensusUsable => info!("tor's consensus agrees with the clock again; publishing resumes"),
    }
}

/// Logs a line that starts with its subject, and gives the subject's address as a field too.
macro_rules! about {
    ($level:ident, $role:ident, $($words:tt)*) => {
        $level!($role = %$role.address, "{} {}: {}", stringify!($role), $role, format_args!($($words)*))
    };
}

fn backend_notice(backend: &Named, notice: &BackendNotice) {
    match notice {
        BackendNotice::Fetch { hsdir, result: Ok(()), took } => {
            about!(debug, backend, "fetched from {hsdir} in {took:.1?}")
        }
        BackendNotice::Fetch { hsdir, result: Err(why), .. } => {
            about!(debug, backend, "fetch from {hsdir}: {why}")
        }
        BackendNotice::Found { points } => about!(info, backend, "up, with {points} introduction points"),
        BackendNotice::BadDescriptor { hsdir, failure } => {
            about!(warn, backend, "skipped the answer of HSDir {hsdir}: {failure}")
        }
        BackendNotice::Missing { failure, keeps_earlier } => {
            let meanwhile = if *keeps_earlier { ", so its last known points stay listed" } else { "" };
            about!(warn, backend, "{failure}{meanwhile}; {}", fetch_cure(failure));
        }
        BackendNotice::NoPoints => {
            about!(warn, backend, "its descriptor has no usable introduction point; look in its tor's log");
        }
        BackendNotice::Stale { unrenewed } => about!(
            warn,
            backend,
            "taken for dead, as its descriptor has not been renewed for {}; check that its tor is running",
            Roughly(*unrenewed)
        ),
        BackendNotice::WantsPow => about!(
            warn,
            backend,
            "its proof-of-work parameters (pow-params) are not forwarded: clients would solve for the frontend's \
             key, the backend would check against its own, and every such visitor would be dropped"
        ),
    }
}

fn service_notice(service: &Named, notice: &ServiceNotice) {
    match notice {
        ServiceNotice::Upload { hsdir, result: Ok(()), took } => {
            about!(debug, service, "{hsdir} confirmed in {took:.1?}")
        }
        ServiceNotice::Upload { hsdir, result: Err(why), .. } => {
            about!(debug, service, "upload to {hsdir}: {why:?}")
        }
        ServiceNotice::Published { period, reason: Reason::Renewal, confirmed, hsdirs, .. } => {
            about!(debug, service, "renewed for period {period} on {confirmed} of {hsdirs} HSDirs");
        }
        ServiceNotice::Published { period, confirmed, hsdirs, points, backends, .. } => about!(
            info,
            service,
            "published for period {period} on {confirmed} of {hsdirs} HSDirs (backends: {backends}, points: {points})"
        ),
        ServiceNotice::UploadsFailing { period, hsdir, failure } => {
            let why = match failure {
                UploadFailure::Rejected => {
                    "it refuses them; check that nothing else publishes this address, and the clock"
                }
                UploadFailure::UnknownRelay => {
                    "tor does not know that relay, which a new consensus should mend"
                }
                UploadFailure::Failed => "tor or the HSDir reports an error; look in tor's log",
                UploadFailure::Unanswered => "no answer, which is harmless while other HSDirs confirm",
            };
            about!(
                warn,
                service,
                "uploads for period {period} to HSDir {hsdir} keep failing and are retried: {why}"
            );
        }
        ServiceNotice::NoBackends => {
            about!(warn, service, "has no backends, so nothing is published; waiting for some")
        }
        ServiceNotice::NothingToList => {
            about!(
                error,
                service,
                "no backend has a usable descriptor, so nothing is published; waiting for one"
            );
        }
        ServiceNotice::AllStale => {
            about!(
                error,
                service,
                "every backend looks dead, so their last known points stay listed; check their tors"
            );
        }
        ServiceNotice::LeftOut { listed, usable } => about!(
            warn,
            service,
            "only {listed} of {usable} backends are listed: a descriptor holds at most 20 points (or \
             max-intro-points), each on a different relay"
        ),
        ServiceNotice::TooLarge { limit } => {
            about!(
                error,
                service,
                "cannot publish: no descriptor fits the consensus's limit of {limit} bytes"
            );
        }
    }
}

pub fn fetch_cure(failure: &FetchFailure) -> &'static str {
    match failure {
        FetchFailure::NotFound | FetchFailure::Outdated => {
            "check that the backend's tor is running and that the address is right"
        }
        FetchFailure::Invalid(DescriptorError::Restricted) => "turn off client authorization on the backend",
        FetchFailure::Invalid(_) | FetchFailure::Garbled => "check the clock here and on the backend",
        FetchFailure::Refused | FetchFailure::Unanswered => "check that tor can reach the network",
    }
}
