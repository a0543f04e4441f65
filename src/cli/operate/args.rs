//! The flags of these commands.

use std::time::Duration;

use clap::{Args, value_parser};

use crate::cli::status_socket::RunningDaemon;
use crate::config::{OVERRIDE_WEIGHTS, parse_interval};

#[derive(Args)]
pub struct DrainArgs {
    #[command(flatten)]
    pub(super) target: BackendArgs,

    /// Take back an earlier drain, and leave the backend as the config has it
    #[arg(long)]
    pub(super) undo: bool,
}

#[derive(Args)]
pub struct UndrainArgs {
    #[command(flatten)]
    pub(super) target: BackendArgs,

    /// Take back an earlier undrain of a backend that the config drains
    #[arg(long)]
    pub(super) undo: bool,
}

#[derive(Args)]
pub struct WeightArgs {
    #[command(flatten)]
    pub(super) target: BackendArgs,

    /// From 1 to 1000; 0 drains the backend
    #[arg(
        value_name = "N",
        required_unless_present = "undo",
        value_parser = value_parser!(u32).range(0..=i64::from(*OVERRIDE_WEIGHTS.end()))
    )]
    pub(super) weight: Option<u32>,

    /// Go back to the weight in the config
    #[arg(long, conflicts_with = "weight")]
    pub(super) undo: bool,
}

#[derive(Args)]
pub(super) struct BackendArgs {
    /// The backend's name or onion address
    pub backend: String,

    /// Only in the service with this name or address; otherwise in every service that has the backend
    #[arg(long, value_name = "SERVICE")]
    pub service: Option<String>,

    /// Go ahead even if that leaves no backend to serve new visitors
    #[arg(long)]
    pub force: bool,

    #[command(flatten)]
    pub change: ChangeArgs,
}

#[derive(Args)]
pub struct WithdrawArgs {
    /// The service's name or onion address
    pub(super) service: String,

    /// Publish its backends again
    #[arg(long)]
    pub(super) undo: bool,

    #[command(flatten)]
    pub(super) change: ChangeArgs,
}

/// What every command that writes an override takes.
#[derive(Args)]
pub(super) struct ChangeArgs {
    /// Return only when the HSDirs that clients ask have confirmed the change
    #[arg(long)]
    pub wait: bool,

    /// Give up waiting after this long, as in 90s or 10m
    #[arg(long, value_name = "TIME", default_value = TIMEOUT, value_parser = parse_interval, requires = "wait")]
    pub timeout: Duration,

    #[command(flatten)]
    pub daemon: RunningDaemon,
}

#[derive(Args)]
pub struct WaitArgs {
    /// Only for the service with this name or address
    #[arg(long, value_name = "SERVICE")]
    pub(super) service: Option<String>,

    /// Give up after this long, as in 90s or 10m
    #[arg(long, value_name = "TIME", default_value = TIMEOUT, value_parser = parse_interval)]
    pub(super) timeout: Duration,

    #[command(flatten)]
    pub(super) daemon: RunningDaemon,
}

/// On a slow network it can take six minutes to find that an HSDir is down.
const TIMEOUT: &str = "10m";
