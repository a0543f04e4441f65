//! `onionbraid init`: finds out what is wanted, from flags or by asking the questions of `onionbalance-config`
//! in the same order.

use std::collections::BTreeSet;
use std::io;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;

use super::Outcome;
use super::output::{complain, print};
use super::scaffold::{KeyFile, NewService, Scaffold};
use crate::config::{parse_address, parse_dns};
use crate::crypto::{JoinSecrets, OnionAddress};
use crate::report::log::Level;
use crate::save::{Existing, save};

#[derive(Args)]
#[command(after_help = "With no arguments it asks for each value.")]
pub struct InitArgs {
    /// The backends' onion addresses, if you have them yet
    #[arg(value_name = "BACKEND", value_parser = parse_address)]
    backends: Vec<OnionAddress>,

    /// Keep an existing address: its hs_ed25519_secret_key, its HiddenServiceDir or a PEM key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,

    /// Let backends join by themselves, at every address of this name; it also makes their secret
    #[arg(long, value_name = "NAME", conflicts_with = "instances", value_parser = parse_discover)]
    discover: Option<String>,

    /// Only make a secret for backends that join, in this new file
    #[arg(long, value_name = "FILE", exclusive = true)]
    join_secret: Option<PathBuf>,

    /// How many backends to make room for [default: 2, or the number of addresses]
    #[arg(short = 'n', value_name = "BACKENDS", value_parser = parse_count)]
    instances: Option<usize>,

    /// How many services to make [default: 1]
    #[arg(short = 's', value_name = "SERVICES", value_parser = parse_count)]
    services: Option<usize>,

    /// What the backends' names start with [default: node]
    #[arg(short, long, value_parser = parse_tag)]
    tag: Option<String>,

    /// The folder to write into [default: config]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,

    /// The port that visitors connect to [default: 80]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    service_virtual_port: Option<u16>,

    /// Where each backend's application listens [default: 127.0.0.1:80]
    #[arg(long, value_name = "ADDR", value_parser = parse_target)]
    service_target: Option<String>,

    /// Ask nothing, and take the defaults
    #[arg(long)]
    no_interactive: bool,

    /// `warning` or above prints only what goes wrong
    #[arg(
        short,
        value_name = "LEVEL",
        default_value = "info",
        ignore_case = true,
        hide_possible_values = true
    )]
    verbosity: Level,

    /// No effect, as in onionbalance-config: keys are not encrypted
    #[arg(short, long)]
    password: Option<String>,

    /// The onion service version; there is only one
    #[arg(long, value_name = "VERSION", value_parser = ["v3"])]
    hs_version: Option<String>,
}

pub fn run(args: InitArgs) -> Outcome {
    if let Some(path) = &args.join_secret {
        write_join_secret(path)?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.password.is_some() {
        complain("warning", "--password has no effect: the key is written unencrypted, readable only by you");
    }
    let quiet = !matches!(args.verbosity, Level::Debug | Level::Info);
    let scaffold = if args.wants_interview() { interview()? } else { args.into_scaffold()? };
    scaffold.write()?;
    if !quiet {
        print(scaffold.next_steps());
    }
    Ok(ExitCode::SUCCESS)
}

fn write_join_secret(path: &Path) -> Result<(), String> {
    if path.symlink_metadata().is_ok() {
        return Err(format!(
            "{} exists already; to replace its secret, make one in a new file and add that line to it",
            path.display()
        ));
    }
    save(path, JoinSecrets::generate_text(&mut rand::rng()).as_bytes(), 0o600, Existing::Keep)
}

impl InitArgs {
    /// Whether no flag says what to write.
    fn wants_interview(&self) -> bool {
        let paths = [&self.key, &self.output];
        let texts = [&self.tag, &self.discover, &self.service_target, &self.password, &self.hs_version];
        !self.no_interactive
            && self.backends.is_empty()
            && paths.iter().all(|path| path.is_none())
            && texts.iter().all(|text| text.is_none())
            && self.instances.is_none()
            && self.services.is_none()
            && self.service_virtual_port.is_none()
    }

    fn into_scaffold(mut self) -> Result<Scaffold, String> {
        let count = self.services.unwrap_or(1);
        if count > 1 && (self.key.is_some() || !self.backends.is_empty()) {
            return Err("--key and backend addresses belong to one service; leave out -s, or leave them out"
                .to_owned());
        }
        if count > 1 && self.discover.is_some() {
            return Err("--discover belongs to one service; leave out -s".to_owned());
        }
        let mut seen = BTreeSet::new();
        self.backends.retain(|address| seen.insert(*address));
        let usual_count = if self.backends.is_empty() && self.discover.is_none() { INSTANCES } else { 0 };
        let backend_count = self.instances.unwrap_or(usual_count).max(self.backends.len());
        let backends: Vec<_> = (0..backend_count).map(|index| self.backends.get(index).copied()).collect();
        let tag = self.tag.unwrap_or(TAG.to_owned());

        let mut services = Vec::new();
        for _ in 0..count {
            let key = match &self.key {
                Some(path) => KeyFile::adopt(path)?,
                None => KeyFile::generate(),
            };
            services.push(NewService { key, tag: tag.clone(), backends: backends.clone() });
        }
        Ok(Scaffold {
            services,
            discover: self.discover,
            folder: self.output.unwrap_or(FOLDER.into()),
            port: self.service_virtual_port.unwrap_or(PORT),
            target: self.service_target.unwrap_or(TARGET.to_owned()),
        })
    }
}

fn interview() -> Result<Scaffold, String> {
    let folder = ask("Folder for the new config", FOLDER, |text| Ok(expand_home(text)))?;
    Scaffold::check_folder(&folder)?;
    let mut services = Vec::new();
    for number in 1..=ask("How many services (frontend addresses)", "1", parse_count)? {
        let adopt = |text: &str| {
            if text.is_empty() { Ok(KeyFile::generate()) } else { KeyFile::adopt(&expand_home(text)) }
        };
        let key = ask(
            &format!("Service {number}: an existing hs_ed25519_secret_key, or nothing for a new key"),
            "",
            adopt,
        )?;
        let backend_count =
            ask(&format!("Service {number}: how many backends"), &INSTANCES.to_string(), parse_count)?;
        let tag = ask(&format!("Service {number}: what their names start with"), TAG, parse_tag)?;
        services.push(NewService { key, tag, backends: vec![None; backend_count] });
    }
    Ok(Scaffold { folder, services, discover: None, port: PORT, target: TARGET.to_owned() })
}

/// A person is asked again after a bad answer. A script's later answers would be out of step, so it fails.
fn ask<T>(question: &str, default: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
    loop {
        print(if default.is_empty() { format!("{question}: ") } else { format!("{question} [{default}]: ") });
        let mut line = String::new();
        let length =
            io::stdin().read_line(&mut line).map_err(|error| format!("cannot read the answer: {error}"))?;
        if length == 0 {
            return Err("the input ended before the last answer; pass --no-interactive to take the defaults"
                .to_owned());
        }
        let answer = line.trim();
        match parse(if answer.is_empty() { default } else { answer }) {
            Err(why) if io::stdin().is_terminal() => complain("error", why),
            result => return result,
        }
    }
}

fn expand_home(text: &str) -> PathBuf {
    if let Some(rest) = text.strip_prefix("~/")
        && let Some(home) = std::env::home_dir()
    {
        return home.join(rest);
    }
    PathBuf::from(text)
}

fn parse_discover(text: &str) -> Result<String, String> {
    parse_dns(text).map(|_| text.to_owned())
}

fn parse_count(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|count| (1..=1000).contains(count))
        .ok_or_else(|| format!("{text:?} is not a number from 1 to 1000"))
}

/// It becomes part of a file's or folder's name.
pub fn parse_tag(text: &str) -> Result<String, String> {
    if text.contains(|c: char| c == '/' || c.is_control()) || text.len() > 64 {
        return Err(format!("{text:?} cannot start a name; use up to 64 characters, and no slash"));
    }
    Ok(text.to_owned())
}

/// It becomes part of a torrc line.
fn parse_target(text: &str) -> Result<String, String> {
    let has_port = text.rsplit(':').next().is_some_and(|port| port.parse::<u16>().is_ok());
    let is_target = has_port || text.starts_with("unix:/");
    let breaks_the_line = text.contains(|c: char| c.is_whitespace() || c == '#');
    if !is_target || breaks_the_line {
        return Err("write it like 127.0.0.1:8080, 8080 or unix:/run/site.sock".to_owned());
    }
    Ok(text.to_owned())
}

const FOLDER: &str = "config";
const INSTANCES: usize = 2;
const TAG: &str = "node";
const PORT: u16 = 80;
const TARGET: &str = "127.0.0.1:80";
