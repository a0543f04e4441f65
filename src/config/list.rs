//! Backend lists: what `instances-from` names.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::files::MAX_TEXT;
use super::instance::parse_backend;
use super::section::Section;
use super::tree::{Document, Value};
use super::values::parse_name;
use super::{ConfigError, Reading, WantedBackend};
use crate::crypto::OnionAddress;

impl Reading {
    /// Reads a list file, or every list in a folder. The result may hold an address twice.
    pub fn backend_list(
        &mut self,
        path: &Path,
        frontend: &OnionAddress,
    ) -> Result<Vec<WantedBackend>, ConfigError> {
        if !path.is_dir() {
            return self.list_file(path, frontend);
        }
        let (files, mut backends) = (self.files_in(path)?, Vec::new());
        let sizes = files.iter().filter_map(|file| Some(file.metadata().ok()?.len()));
        if sizes.fold(0, u64::saturating_add) > MAX_TEXT {
            files.iter().for_each(|file| self.note(file));
            return Err(ConfigError(format!(
                "the backend lists in {} are together over the limit of {} KiB; check that it is the right folder",
                path.display(),
                MAX_TEXT / 1024
            )));
        }
        for file in files {
            let mut found = self.list_file(&file, frontend)?;
            // A file for a single backend lends it its name.
            if let [WantedBackend { name: name @ None, .. }] = &mut found[..] {
                let named_by = if file.ends_with(HOSTNAME) { file.parent() } else { Some(file.as_path()) };
                *name = named_by
                    .and_then(Path::file_stem)
                    .and_then(|stem| parse_name(&stem.to_string_lossy()).ok());
            }
            backends.extend(found);
        }
        Ok(backends)
    }

    fn files_in(&mut self, folder: &Path) -> Result<Vec<PathBuf>, ConfigError> {
        self.note(folder);
        // In a HiddenServiceDir the other files are keys.
        if folder.join("hs_ed25519_public_key").exists() {
            return Ok(vec![folder.join(HOSTNAME)]);
        }
        let entries = self.entries(folder).map_err(|why| {
            ConfigError(format!("cannot read the folder of backend lists {}: {why}", folder.display()))
        })?;
        let mut files = Vec::new();
        // A list may name a client key that lies beside it.
        for path in
            entries.into_iter().filter(|path| path.extension().is_none_or(|ending| ending != "auth_private"))
        {
            let file = if path.is_dir() { path.join(HOSTNAME) } else { path };
            // Not there yet, or a link that is being swapped. An unreadable one goes on to give its error.
            if file.try_exists().unwrap_or(true) {
                files.push(file);
            } else {
                self.note(&file);
            }
        }
        Ok(files)
    }

    fn list_file(&mut self, path: &Path, frontend: &OnionAddress) -> Result<Vec<WantedBackend>, ConfigError> {
        let text = self.text("backend list", path)?;
        let mut lines =
            (1..).zip(text.lines()).filter_map(|(number, line)| Some((number, content(line)?))).peekable();
        if lines.peek().is_some_and(|(_, first)| starts_yaml(first)) {
            let document = Document::parse(path.display().to_string(), &text)?;
            let nodes = match &document.root.value {
                Value::Null => &[],
                Value::List(nodes) => &nodes[..],
                Value::Map(entries) if entries.iter().any(|(key, _)| key.text() == Some("address")) => {
                    std::slice::from_ref(&document.root)
                }
                _ => {
                    let top = Section::new(&document, &document.root, String::new(), &["instances"], self)?;
                    top.get("instances")
                        .ok_or_else(|| top.missing("instances", "list the backends under it"))?;
                    top.list("instances")?
                }
            };
            return self.instances(&document, nodes, "", frontend, path.parent().unwrap_or(path));
        }
        let at = |number: u32, why| ConfigError(format!("{}, line {number}: {why}", path.display()));
        lines.map(|(number, line)| plain_line(line, frontend).map_err(|why| at(number, why))).collect()
    }
}

/// A line without its comment, if anything is left.
fn content(line: &str) -> Option<&str> {
    let end =
        line.match_indices('#').map(|(at, _)| at).find(|&at| at == 0 || line[..at].ends_with([' ', '\t']));
    Some(line[..end.unwrap_or(line.len())].trim()).filter(|line| !line.is_empty())
}

fn starts_yaml(line: &str) -> bool {
    line.starts_with(['-', '[', '{', '%']) || line.ends_with(':') || line.contains(": ")
}

/// An address, and perhaps a name after it.
fn plain_line(line: &str, frontend: &OnionAddress) -> Result<WantedBackend, String> {
    const SEPARATORS: [char; 4] = [' ', '\t', ',', ';'];
    let (address, name) =
        line.split_once(SEPARATORS).filter(|_| !line.starts_with('<')).unwrap_or((line, ""));
    let (address, name) =
        (address.trim_matches('"'), name.trim_matches(|c| c == '"' || SEPARATORS.contains(&c)));
    let address = parse_backend(address, frontend)?;
    if name.split(SEPARATORS).any(|word| super::parse_address(word.trim_matches('"')).is_ok()) {
        return Err("there is more than one address on this line; give each a line of its own".to_owned());
    }
    Ok(WantedBackend { name: (!name.is_empty()).then(|| parse_name(name)).transpose()?, ..address.into() })
}

/// Hidden files (Kubernetes' `..data` among them), and what editors and package managers leave behind.
pub fn is_litter(name: &OsStr) -> bool {
    const ENDINGS: &[&str] = &["~", ".bak", ".md", ".old", ".orig", ".rpmnew", ".rpmsave", ".swp", ".tmp"];
    let name = name.to_string_lossy();
    name.starts_with(['.', '#'])
        || name.starts_with("README")
        || name.contains(".dpkg-")
        || ENDINGS.iter().any(|end| name.ends_with(end))
}

const HOSTNAME: &str = "hostname";
