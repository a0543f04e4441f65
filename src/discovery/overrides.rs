//! Follows the overrides file.

use super::disk::{Cause, Disk, Failure, Found};
use super::input::Inputs;
use crate::config::{Overrides, OverridesError, OverridesLocation};
use crate::save::folder_of;

/// A file that cannot be used, or is gone, leaves the last good overrides in force. Otherwise a withdrawn service or a
/// drained backend would get visitors again.
#[derive(Default)]
pub(super) struct OverridesFile {
    pub overrides: Overrides,
    pub trouble: Option<String>,
    /// It says that the file is taken for another program's, in case it is ours and damaged.
    pub warning: Option<String>,
    /// Where it was last looked for.
    last_read: Option<(OverridesLocation, Inputs)>,
}

enum Reading {
    Ours(Overrides),
    Missing,
    /// Something else has the default name.
    Foreign,
}

impl OverridesFile {
    pub fn refresh(&mut self, location: &OverridesLocation, disk: &mut Disk) {
        if self.last_read.as_ref().is_some_and(|(last, inputs)| last == location && inputs.are_current()) {
            return;
        }
        let (outcome, inputs) = disk.track(|disk| read(location, disk));
        self.last_read = Some((location.clone(), inputs));
        self.warning = None;
        let are_any_in_force = !self.overrides.services.is_empty();
        let failure = match outcome {
            Ok(Reading::Ours(overrides)) => {
                self.overrides = overrides;
                None
            }
            Ok(Reading::Missing) => are_any_in_force.then(|| Failure::broken(GONE)),
            Ok(Reading::Foreign) if are_any_in_force => {
                Some(Failure::broken(OverridesError::Foreign.to_string()))
            }
            Ok(Reading::Foreign) => {
                self.warning =
                    Some(format!("{} is ignored: {}", location.path().display(), OverridesError::Foreign));
                None
            }
            Err(failure) if failure.cause == Cause::BeingWritten => return,
            Err(failure) => Some(failure),
        };
        self.trouble = failure.map(|failure| failure.reading("overrides file", location.path()).message);
    }
}

const GONE: &str = "it does not exist, and the overrides stay in force; put it there, or have any of the commands drain, \
    undrain, weight and withdraw write it again";

fn read(location: &OverridesLocation, disk: &mut Disk) -> Result<Reading, Failure> {
    let path = location.path();
    let may_be_foreign = matches!(location, OverridesLocation::Default(_));
    disk.depend_on(path);
    match disk.find(path)? {
        Found::Nothing if path.is_symlink() || matches!(disk.find(folder_of(path))?, Found::Nothing) => {
            return Err(Failure::broken(
                "its folder or its link's target does not exist; mount that, or make it",
            ));
        }
        Found::Nothing => return Ok(Reading::Missing),
        Found::Folder if may_be_foreign => return Ok(Reading::Foreign),
        Found::Folder | Found::File { .. } | Found::Unreadable => {}
    }
    match Overrides::parse(&disk.text(path)?) {
        Ok(overrides) => Ok(Reading::Ours(overrides)),
        Err(OverridesError::Foreign) if may_be_foreign => Ok(Reading::Foreign),
        Err(error) => Err(Failure::broken(error.to_string())),
    }
}
