//! Follows the overrides file.

use std::path::{Path, PathBuf};

use super::disk::{Cause, Disk, Failure, Found};
use super::input::Inputs;
use crate::config::{Overrides, OverridesError, OverridesLocation};

/// A file that cannot be used leaves the last good overrides in force, or a drained backend would get visitors again.
#[derive(Default)]
pub(super) struct OverridesFile {
    pub overrides: Overrides,
    pub trouble: Option<String>,
    /// It says that the file is taken for another program's, in case it is ours and damaged.
    pub warning: Option<String>,
    /// The file that gave `overrides`, unless there are none.
    source: Option<PathBuf>,
    /// Where it was last looked for.
    last_read: Option<(OverridesLocation, Inputs)>,
}

impl OverridesFile {
    pub fn refresh(&mut self, location: &OverridesLocation, disk: &mut Disk) {
        if self.last_read.as_ref().is_some_and(|(last, inputs)| last == location && inputs.are_current()) {
            return;
        }
        let (outcome, inputs) = disk.track(|disk| read(location, self.source.as_deref(), disk));
        self.last_read = Some((location.clone(), inputs));
        self.warning = None;
        let failure = match outcome {
            Ok(Some(overrides)) => {
                self.source = (overrides != Overrides::default()).then(|| location.path().to_owned());
                self.overrides = overrides;
                self.trouble = None;
                return;
            }
            Ok(None) if self.overrides == Overrides::default() => {
                let path = location.path().display();
                self.warning = Some(format!("{path} is ignored: {}", OverridesError::Foreign));
                self.trouble = None;
                return;
            }
            // It was ours a moment ago.
            Ok(None) => Failure::broken(OverridesError::Foreign.to_string()),
            Err(failure) => failure,
        };
        if failure.cause != Cause::BeingWritten {
            self.trouble = Some(failure.reading("overrides file", location.path()).message);
        }
    }
}

/// `None` if something else has the default name.
fn read(
    location: &OverridesLocation,
    source: Option<&Path>,
    disk: &mut Disk,
) -> Result<Option<Overrides>, Failure> {
    let may_be_foreign = matches!(location, OverridesLocation::Default(_));
    disk.depend_on(location.path());
    match disk.find(location.path())? {
        Found::Nothing => {
            if let Some(source) = source.filter(|source| *source != location.path()) {
                refuse_to_leave_behind(source, disk)?;
            }
            return Ok(Some(Overrides::default()));
        }
        Found::Folder if may_be_foreign => return Ok(None),
        Found::Folder | Found::File { .. } | Found::Unreadable => {}
    }
    let text = disk.text(location.path())?;
    if source.is_some() && text.trim().is_empty() {
        return Err(Failure::broken("it has been emptied; restore it, or delete it to undo every override"));
    }
    match Overrides::parse(&text) {
        Ok(overrides) => Ok(Some(overrides)),
        Err(OverridesError::Foreign) if may_be_foreign => Ok(None),
        Err(error) => Err(Failure::broken(error.to_string())),
    }
}

/// The setting has come to name another place, where there is no file.
fn refuse_to_leave_behind(source: &Path, disk: &mut Disk) -> Result<(), Failure> {
    disk.depend_on(source);
    if matches!(disk.find(source)?, Found::Nothing) {
        return Ok(());
    }
    Err(Failure::broken(format!(
        "it does not exist, and the overrides in force are in {}; move that file there, or delete it",
        source.display()
    )))
}
