//! `onionbraid client-key`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::Outcome;
use super::config_arg::ConfigArg;
use super::init::parse_tag;
use super::output::print;
use crate::config::parse_address;
use crate::crypto::{ClientKey, OnionAddress};
use crate::discovery::files::load_config;
use crate::save::{Existing, save};

#[derive(Args)]
pub struct ClientKeyArgs {
    /// Whose key it is; the two files are named after it
    #[arg(value_parser = parse_name)]
    name: String,

    /// The frontend or backend that it is for [default: the config's service, if it has just one]
    #[arg(long, value_parser = parse_address)]
    address: Option<OnionAddress>,

    /// The folder to write into
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    output: PathBuf,

    #[command(flatten)]
    config: ConfigArg,
}

pub fn run(args: &ClientKeyArgs) -> Outcome {
    let public = args.output.join(format!("{}.auth", args.name));
    let secret = args.output.join(format!("{}.auth_private", args.name));
    if let Some(taken) = [&public, &secret].into_iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(format!("{} exists already; choose another name", taken.display()).into());
    }
    let configured = || match &load_config(&args.config.path).ok()?.services[..] {
        [only] => Some(only.key.address()),
        _ => None,
    };
    let address = args.address.or_else(configured);
    let key = ClientKey::generate(&mut rand::rng());
    let text = key.file_text(&address.map_or(PLACEHOLDER.to_owned(), |address| address.bare()));
    save(&secret, text.as_bytes(), 0o600, Existing::Keep)?;
    save(&public, key.id().file_text().as_bytes(), 0o644, Existing::Keep)?;

    let public = public.display();
    let secret = secret.display();
    let purpose = match address {
        Some(address) => format!("It names {address}."),
        None => format!("For tor, put the address without .onion in place of {PLACEHOLDER} in it."),
    };
    print(format_args!(
        "{public} is public.\n  \
           For a frontend, put it in the service's `authorized-clients` folder.\n  \
           For a backend, put it in authorized_clients/ in its HiddenServiceDir, and restart its tor.\n\
         {secret} is secret. {purpose}\n  \
           For a frontend, give it to the visitor, for tor's ClientOnionAuthDir. Tor Browser asks for its last field.\n  \
           For a backend, name it as that instance's `client-key`.\n"
    ));
    Ok(ExitCode::SUCCESS)
}

fn parse_name(text: &str) -> Result<String, String> {
    let name = parse_tag(text)?;
    if name.is_empty() || crate::config::is_litter(format!("{name}.auth").as_ref()) {
        return Err(
            "the daemon would pass over a file of that name; start it with a letter or a digit".to_owned()
        );
    }
    Ok(name)
}

const PLACEHOLDER: &str = "ONION-ADDRESS";
