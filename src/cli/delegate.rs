//! `onionbraid delegate`.

use std::error::Error;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, value_parser};

use super::Outcome;
use super::args::read_identity_key;
use super::output::print;
use crate::clock;
use crate::config::read_secret;
use crate::crypto::{Calendar, ClientId, Delegation, MAX_PERIODS};
use crate::save::{Existing, save};

#[derive(Args)]
pub struct DelegateArgs {
    /// The identity key, as tor, onionbalance, Arti or ADD_ONION writes it, or its HiddenServiceDir
    #[arg(long, value_name = "FILE")]
    key: PathBuf,

    /// How long it lasts at least; it ends with a period, so up to a day later
    #[arg(long, value_name = "N", required_unless_present = "periods", value_parser = value_parser!(u64).range(1..=3650))]
    days: Option<u64>,

    /// The file to write; only an earlier delegation for the same address is replaced
    #[arg(long, value_name = "FILE")]
    output: PathBuf,

    /// In place of --days: how many periods after the current one it covers
    #[arg(long, value_name = "N", conflicts_with = "days", help_heading = TEST, value_parser = value_parser!(u64).range(..MAX_PERIODS))]
    periods: Option<u64>,

    /// The length of a period; 24 votes on a test network
    #[arg(long, value_name = "MINUTES", default_value_t = 1440, help_heading = TEST, value_parser = value_parser!(u64).range(1..=14_400))]
    period_minutes: u64,

    /// How long after 1970 began the first period did; 12 votes [default: half a period]
    #[arg(long, value_name = "MINUTES", help_heading = TEST, value_parser = value_parser!(u64).range(..=14_400))]
    period_offset: Option<u64>,
}

pub fn run(args: &DelegateArgs) -> Outcome {
    let file = read_identity_key(&args.key)?;
    let key = &file.key;
    let now = clock::wall();
    let shown = args.output.display();
    let calendar = Calendar {
        period_minutes: args.period_minutes,
        offset_minutes: args.period_offset.unwrap_or(args.period_minutes / 2),
    };
    // The period before the current one is still published, for clients with an older consensus.
    let first = calendar.period_at(now).saturating_sub(1);
    let end_of_days = now + Duration::from_hours(24 * args.days.unwrap_or(0));
    let last = calendar.period_at(end_of_days) + args.periods.unwrap_or(0);
    let count = last - first + 1;
    if count > MAX_PERIODS {
        return Err(format!(
            "that is {count} periods, and a delegation holds at most {MAX_PERIODS}; ask for fewer"
        )
        .into());
    }

    let is_ours = |bytes: &[u8]| {
        Delegation::from_file_bytes(bytes).is_ok_and(|earlier| earlier.address == key.address())
    };
    let existing = match args.output.symlink_metadata() {
        Err(_) => Existing::Keep,
        Ok(_) if read_secret(&args.output).is_ok_and(|bytes| is_ours(&bytes)) => Existing::Replace,
        Ok(_) => {
            return Err(format!(
                "{shown} exists and is not a delegation for this address; choose another name"
            )
            .into());
        }
    };
    let text = key.delegate(calendar, first..=last, &mut rand::rng());
    let Delegation { address, runs_out, .. } = Delegation::from_file_bytes(text.as_bytes())?;
    let folder = args.output.with_extension("clients");
    if matches!(existing, Existing::Keep) && !folder.exists() {
        carry_over(&file.clients()?, &folder)?;
    }
    save(&args.output, text.as_bytes(), 0o600, existing)?;
    print(format_args!(
        "Wrote {shown}, which signs for {address} until {runs_out} UTC.\n\
         Give it to the daemon as the service's `key`, and keep it secret. The identity key can stay offline.\n"
    ));
    Ok(ExitCode::SUCCESS)
}

/// The daemon looks for a key's clients beside it, and the delegation takes the key's place.
fn carry_over(clients: &[(OsString, ClientId)], folder: &Path) -> Result<(), Box<dyn Error>> {
    if clients.is_empty() {
        return Ok(());
    }
    let shown = folder.display();
    fs::create_dir(folder).map_err(|error| format!("cannot make {shown}: {error}"))?;
    for (name, client) in clients {
        save(&folder.join(name), client.file_text().as_bytes(), 0o644, Existing::Keep)?;
    }
    print(format_args!("The site is private. Keep {shown} beside the delegation, or it will be public.\n"));
    Ok(())
}

const TEST: &str = "For test networks";
