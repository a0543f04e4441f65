//! The provider behind `instances-from`: a list file, or every list in a folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cache::Cache;
use super::disk::{Cause, Disk, Failure, Found};
use super::input::Inputs;
use super::keys::Keys;
use super::provider::{Answer, Provider, ProviderState};
use crate::config::{MAX_TEXT, clean_name, parse_list};
use crate::crypto::OnionAddress;

pub(super) struct ListProvider {
    path: Arc<Path>,
    frontend: OnionAddress,
    /// Those of the latest attempt.
    inputs: Option<Inputs>,
    /// The lists in a folder.
    files: Cache<Arc<Answer>>,
    keys: Keys,
}

impl Provider for ListProvider {
    fn refresh(&mut self, disk: &mut Disk, state: &mut ProviderState) {
        if self.inputs.as_ref().is_some_and(Inputs::are_current) {
            return;
        }
        let (outcome, inputs) = disk.track(|disk| self.read(disk, state));
        self.inputs = Some(inputs);
        match outcome {
            Ok(answer) => *state = ProviderState { answer: Some(answer), trouble: None },
            Err(failure) if failure.cause == Cause::BeingWritten && state.answer.is_some() => {}
            Err(failure) => state.trouble = Some(failure.message),
        }
    }
}

impl ListProvider {
    pub fn new(path: Arc<Path>, frontend: OnionAddress) -> Self {
        Self { path, frontend, inputs: None, files: Cache::default(), keys: Keys::default() }
    }

    fn read(&mut self, disk: &mut Disk, state: &ProviderState) -> Result<Answer, Failure> {
        let answer =
            match disk.find(&self.path).map_err(|failure| failure.reading("backend list", &self.path))? {
                Found::Folder => self.read_folder(disk, state)?,
                _ => read_list(disk, &mut self.keys, &self.path, &self.frontend)?,
            };
        self.files.drop_unused();
        self.keys.drop_unused();
        Ok(answer)
    }

    fn read_folder(&mut self, disk: &mut Disk, state: &ProviderState) -> Result<Answer, Failure> {
        let files = lists_in(disk, &self.path)
            .map_err(|failure| failure.reading("folder of backend lists", &self.path))?;
        if files.iter().map(|file| file.size).fold(0, u64::saturating_add) > MAX_TEXT {
            for file in &files {
                disk.depend_on(&file.path);
            }
            return Err(Failure::broken(format!(
                "the backend lists in {} are together over the limit of {} KiB; check that it is the right folder",
                self.path.display(),
                MAX_TEXT / 1024
            )));
        }
        let mut answer = Answer::default();
        for ListFile { path, .. } in &files {
            let found = self.files.get(disk, path, |disk| {
                let mut found = read_list(disk, &mut self.keys, path, &self.frontend)?;
                name_after_file(&mut found, path);
                Ok(Arc::new(found))
            });
            let found = match found {
                // A new file joins when it is finished, and does not hold back the others until then.
                Err(failure) if failure.cause == Cause::BeingWritten && state.answer.is_some() => continue,
                found => found?,
            };
            answer.backends.extend_from_slice(&found.backends);
            answer.warnings.extend(&found.warnings);
        }
        Ok(answer)
    }
}

fn read_list(
    disk: &mut Disk,
    keys: &mut Keys,
    path: &Path,
    frontend: &OnionAddress,
) -> Result<Answer, Failure> {
    let text = disk.text(path).map_err(|failure| failure.reading("backend list", path))?;
    let mut answer = Answer::default();
    answer.backends =
        keys.lend(disk, |keys| parse_list(path, &text, frontend, keys, &mut answer.warnings))?;
    Ok(answer)
}

/// A file for a single backend lends it its name.
fn name_after_file(answer: &mut Answer, file: &Path) {
    if let [only] = &mut answer.backends[..]
        && only.backend.name.is_none()
    {
        let named_by = if file.ends_with(HOSTNAME) { file.parent() } else { Some(file) };
        only.backend.name =
            named_by.and_then(Path::file_stem).map(|stem| clean_name(&stem.to_string_lossy()));
    }
}

struct ListFile {
    path: PathBuf,
    size: u64,
}

fn lists_in(disk: &mut Disk, folder: &Path) -> Result<Vec<ListFile>, Failure> {
    // In a HiddenServiceDir the other files are keys.
    if let Found::File { .. } = disk.find(&folder.join("hs_ed25519_public_key"))? {
        disk.depend_on(folder);
        return Ok(vec![ListFile { path: folder.join(HOSTNAME), size: 0 }]);
    }
    let mut files = Vec::new();
    for mut path in disk.entries(folder)? {
        // A list may name a client key that lies beside it.
        if path.extension().is_some_and(|ending| ending == "auth_private") {
            continue;
        }
        let mut found = disk.find(&path)?;
        if let Found::Folder = found {
            path.push(HOSTNAME);
            found = disk.find(&path)?;
        }
        // Not there yet, or a link that is being swapped. It may come just before the watch for it begins.
        if let Found::Nothing = found {
            disk.depend_on(&path);
            found = disk.find(&path)?;
        }
        match found {
            Found::Nothing => {}
            Found::File { size } => files.push(ListFile { path, size }),
            Found::Folder | Found::Unreadable => files.push(ListFile { path, size: 0 }),
        }
    }
    Ok(files)
}

const HOSTNAME: &str = "hostname";
