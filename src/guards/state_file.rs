//! The guards in the file `state` of a tor's DataDirectory.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::sample::Guards;
use crate::config::read_file;
use crate::save::{Existing, save};

const NAME: &str = "state";
const LARGEST: u64 = 1 << 20;

/// There are none until tor first saves them, within half a minute of sampling them.
pub(super) fn read(tor_data: &Path) -> Guards {
    Guards::among(&text_of(&tor_data.join(NAME)).unwrap_or_default())
}

/// For a tor that is not running. The file's other lines stay.
pub(super) fn write(tor_data: &Path, guards: &Guards) -> Result<(), String> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(tor_data);
    made.map_err(|error| format!("cannot make {}: {error}", tor_data.display()))?;
    let path = tor_data.join(NAME);
    let earlier = text_of(&path).unwrap_or_default();
    let others: String =
        earlier.lines().filter(|line| !line.starts_with("Guard ")).flat_map(|line| [line, "\n"]).collect();
    save(&path, (others + guards.text()).as_bytes(), 0o600, Existing::Replace)
}

pub(super) fn text_of(path: &Path) -> Result<String, String> {
    let bytes = read_file(path, LARGEST).map_err(|why| why.to_string())?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
