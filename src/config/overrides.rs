//! The overrides file, in which `drain`, `undrain`, `weight` and `withdraw` keep what they were told. It wins over
//! the operator's own files.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::address::parse_address;
use crate::crypto::OnionAddress;

pub const OVERRIDE_WEIGHTS: RangeInclusive<u32> = 1..=1000;

const DEFAULT_NAME: &str = "overrides.yaml";
/// The key whose value is the format's version. It also tells the file from another program's.
const VERSION_KEY: &str = "onionbraid-overrides";
const VERSION: u32 = 2;
/// Its files do not say where they end.
const FIRST_VERSION: u32 = 1;
const HEADING: &str = "# Written by onionbraid's commands drain, undrain, weight and withdraw.\n";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    /// By the frontend's address.
    pub services: BTreeMap<OnionAddress, ServiceOverrides>,
    /// They come from a file that shows that none is missing.
    pub is_whole: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceOverrides {
    pub is_withdrawn: bool,
    /// An entry outlasts its backend, which a list may lack only for a moment.
    pub backends: BTreeMap<OnionAddress, BackendOverrides>,
}

/// `None` leaves a setting to the operator's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackendOverrides {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OverridesLocation {
    /// The config has no `overrides`. Another program's file may have that name.
    Default(PathBuf),
    Configured(PathBuf),
}

impl OverridesLocation {
    pub(super) fn of(config: &Path, setting: Option<PathBuf>) -> Self {
        let folder = config.parent().unwrap_or(Path::new(""));
        match setting {
            Some(path) => Self::Configured(folder.join(path)),
            None => Self::Default(folder.join(DEFAULT_NAME)),
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Default(path) | Self::Configured(path) => path,
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OverridesError {
    #[error(
        "it has no `{VERSION_KEY}` line, so onionbraid did not write it; move it away, or name another file with \
         `overrides` in the config"
    )]
    Foreign,
    #[error("it has format {0}, and this onionbraid reads up to format {VERSION}; upgrade onionbraid")]
    OtherVersion(u32),
    #[error("{0}; mend or restore it, or delete it and repeat the commands that wrote it")]
    Damaged(String),
}

impl Overrides {
    pub fn parse(text: &str) -> Result<Self, OverridesError> {
        let cut_short = || Err(OverridesError::Damaged("it is empty or has been cut short".to_owned()));
        // A crash can leave either.
        if HEADING.starts_with(text.trim()) || text.starts_with('\0') {
            return cut_short();
        }
        if !text.contains(VERSION_KEY) && !text.starts_with(HEADING) {
            return Err(OverridesError::Foreign);
        }
        let Header { version } = deserialize(text)?;
        if !(FIRST_VERSION..=VERSION).contains(&version) {
            return Err(OverridesError::OtherVersion(version));
        }
        let file = deserialize::<File>(text)?;
        // The commands write no key without a value, and end each line.
        let ends_early =
            !text.contains("services") || text.trim_end().ends_with(':') || !text.ends_with('\n');
        if !file.end && (version > FIRST_VERSION || (text.starts_with(HEADING) && ends_early)) {
            return cut_short();
        }

        let mut overrides = Self { is_whole: file.end, ..Self::default() };
        for (frontend, entry) in file.services {
            let service = overrides.services.entry(address(&frontend)?).or_default();
            service.is_withdrawn |= entry.withdrawn;
            for (backend, settings) in entry.backends {
                if settings.weight.is_some_and(|weight| !OVERRIDE_WEIGHTS.contains(&weight)) {
                    return Err(OverridesError::Damaged(format!(
                        "the weight of {backend} is not from 1 to 1000"
                    )));
                }
                service.backends.insert(address(&backend)?, settings);
            }
        }
        Ok(overrides)
    }

    pub fn backend(&self, frontend: OnionAddress, backend: OnionAddress) -> BackendOverrides {
        let service = self.services.get(&frontend);
        service.and_then(|service| service.backends.get(&backend)).copied().unwrap_or_default()
    }

    /// Entries that override nothing are left out.
    pub fn to_text(&self) -> Result<String, serde_yaml::Error> {
        let mut file = File { version: VERSION, services: BTreeMap::new(), end: true };
        for (frontend, service) in &self.services {
            let in_use = service.backends.iter().filter(|(_, it)| **it != BackendOverrides::default());
            let backends: BTreeMap<_, _> = in_use.map(|(address, it)| (address.to_string(), *it)).collect();
            if service.is_withdrawn || !backends.is_empty() {
                file.services
                    .insert(frontend.to_string(), ServiceEntry { withdrawn: service.is_withdrawn, backends });
            }
        }
        Ok(HEADING.to_owned() + &serde_yaml::to_string(&file)?)
    }
}

/// What every version of the format has.
#[derive(Deserialize)]
struct Header {
    #[serde(rename = "onionbraid-overrides")]
    version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "onionbraid-overrides")]
    version: u32,
    #[serde(default)]
    services: BTreeMap<String, ServiceEntry>,
    /// It is written last, so a file that is cut short lacks it.
    #[serde(default)]
    end: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ServiceEntry {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    withdrawn: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    backends: BTreeMap<String, BackendOverrides>,
}

fn deserialize<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, OverridesError> {
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { with_snippet: false }).map_err(
        |error| {
            let words = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            OverridesError::Damaged(format!("{words:.300}"))
        },
    )
}

fn address(text: &str) -> Result<OnionAddress, OverridesError> {
    parse_address(text).map_err(|_| OverridesError::Damaged(format!("{text:.100} is not an onion address")))
}
