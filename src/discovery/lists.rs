//! The provider behind `instances-from`: a list file, or every list in a folder.

use std::path::Path;
use std::sync::Arc;

use super::cache::Cache;
use super::disk::{Cause, Disk, Failure, Found};
use super::input::Inputs;
use super::keys::Keys;
use super::list_folder::{ListFile, lists_in, names_lent_by};
use super::providers::{Answer, Provider, ProviderState};
use crate::config::{MAX_TEXT, parse_list};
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
            Ok(newer) => *state = newer,
            Err(failure) if failure.cause == Cause::BeingWritten && state.answer.is_some() => {}
            Err(failure) => state.trouble = Some(failure.message),
        }
    }
}

impl ListProvider {
    pub fn new(path: Arc<Path>, frontend: OnionAddress) -> Self {
        Self { path, frontend, inputs: None, files: Cache::default(), keys: Keys::default() }
    }

    fn read(&mut self, disk: &mut Disk, state: &ProviderState) -> Result<ProviderState, Failure> {
        let newer =
            match disk.find(&self.path).map_err(|failure| failure.reading("backend list", &self.path))? {
                Found::Folder => self.read_folder(disk, state)?,
                _ => {
                    let answer = read_list(disk, &mut self.keys, &self.path, &self.frontend)?;
                    ProviderState { answer: Some(answer), ..ProviderState::default() }
                }
            };
        self.files.drop_unused();
        self.keys.drop_unused();
        Ok(newer)
    }

    /// A broken file holds back only itself.
    fn read_folder(&mut self, disk: &mut Disk, state: &ProviderState) -> Result<ProviderState, Failure> {
        let files = lists_in(disk, &self.path)
            .map_err(|failure| failure.reading("folder of backend lists", &self.path))?;
        if files.iter().map(|file| file.size).filter(|size| *size <= MAX_TEXT).sum::<u64>() > MAX_TEXT {
            for file in &files {
                disk.depend_on(&file.path);
            }
            return Err(Failure::broken(format!(
                "the backend lists in {} are together over the limit of {} KiB; check that it is the right folder",
                self.path.display(),
                MAX_TEXT / 1024
            )));
        }
        let mut lists = Vec::with_capacity(files.len());
        let mut faults = Vec::new();
        for file in &files {
            let read = |disk: &mut Disk| read_in_folder(disk, &mut self.keys, file, &self.frontend);
            let list = match self.files.get(disk, &file.path, read) {
                Ok(list) => Some(list),
                // It may be read in a moment, and a first answer without it would be a worse one.
                Err(failure) if failure.cause != Cause::Broken && state.answer.is_none() => {
                    return Err(failure);
                }
                // A new file joins when it is finished, and does not hold back the others until then.
                Err(failure) if failure.cause == Cause::BeingWritten => None,
                Err(failure) => {
                    let last = self.files.last(&file.path);
                    let effect = if last.is_some() { "keeps its last good contents" } else { "is skipped" };
                    faults.push(format!("{} (that file {effect})", failure.message));
                    last
                }
            };
            lists.extend(list.map(|list| (file.path.as_path(), list)));
        }
        Ok(ProviderState {
            answer: Some(join(&lists)),
            trouble: summarize(faults),
            ..ProviderState::default()
        })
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

/// Reads nothing that is too large to be a list.
fn read_in_folder(
    disk: &mut Disk,
    keys: &mut Keys,
    file: &ListFile,
    frontend: &OnionAddress,
) -> Result<Arc<Answer>, Failure> {
    if file.size > MAX_TEXT {
        disk.depend_on(&file.path);
        let why = format!("it is over the limit of {} KiB; move it out of the folder", MAX_TEXT / 1024);
        return Err(Failure::broken(why).reading("backend list", &file.path));
    }
    read_list(disk, keys, &file.path, frontend).map(Arc::new)
}

fn join(lists: &[(&Path, Arc<Answer>)]) -> Answer {
    let lends_name = |list: &Answer| matches!(&list.backends[..], [only] if only.backend.name.is_none());
    let lenders: Vec<_> = lists.iter().filter(|(_, list)| lends_name(list)).map(|(path, _)| *path).collect();
    let mut names = names_lent_by(&lenders).into_iter();
    let mut answer = Answer::default();
    for (_, list) in lists {
        answer.backends.extend_from_slice(&list.backends);
        answer.warnings.extend(&list.warnings);
        if lends_name(list)
            && let Some(only) = answer.backends.last_mut()
        {
            only.backend.name = names.next();
        }
    }
    answer
}

fn summarize(mut faults: Vec<String>) -> Option<String> {
    if faults.len() > MAX_FAULTS {
        let more = faults.split_off(MAX_FAULTS).len();
        faults.push(format!("{more} more in that folder"));
    }
    (!faults.is_empty()).then(|| faults.join("; and "))
}

const MAX_FAULTS: usize = 5;
