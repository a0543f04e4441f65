//! The text of a backend list: one address a line, or YAML or JSON.

use std::path::Path;

use super::address::parse_address;
use super::files::KeyFiles;
use super::instance::{Context, parse_backend_address, parse_instances};
use super::parsed::Candidate;
use super::problems::{ConfigError, Warnings};
use super::schema::{Instance, KeyedList, ListFile};
use super::scope::Scope;
use super::values::clean_name;
use super::wanted::WantedBackend;
use super::yaml::{Document, Value};
use crate::crypto::OnionAddress;

/// The result may hold an address twice.
pub fn parse_list(
    path: &Path,
    text: &str,
    frontend: &OnionAddress,
    key_files: &mut dyn KeyFiles,
    warnings: &mut Warnings,
) -> Result<Vec<Candidate>, ConfigError> {
    if text.lines().find_map(content).is_some_and(starts_yaml) {
        let mut document = Document::new(path.display().to_string(), text);
        let mut context = Context { folder: path.parent().unwrap_or(path), key_files, warnings };
        return parse_yaml_list(&mut document, frontend, &mut context);
    }
    let mut candidates = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let Some(line) = content(line) else { continue };
        let backend = parse_plain_line(line, frontend)
            .map_err(|why| ConfigError(format!("{}, line {number}: {why}", path.display())))?;
        candidates.push(backend.into());
    }
    Ok(candidates)
}

fn parse_yaml_list(
    document: &mut Document<'_>,
    frontend: &OnionAddress,
    context: &mut Context<'_>,
) -> Result<Vec<Candidate>, ConfigError> {
    let root = document.parse::<ListFile>()?;
    if let Value::Given(ListFile::Keyed(mapping)) = &root.value
        && mapping.keys.unknown.get("address").is_some_and(|key| !key.is_merged)
    {
        let only = document.parse::<Instance>()?;
        return parse_instances(&Scope::top(document), &[only], frontend, context);
    }
    let mut top = Scope::top(document);
    let mapping = match top.untagged(&root)? {
        Value::Absent | Value::Null => return Ok(Vec::new()),
        Value::Misshapen => return Err(top.expected_mapping::<KeyedList>(root.line)),
        Value::Given(ListFile::Bare(instances)) => {
            return parse_instances(&top, instances, frontend, context);
        }
        Value::Given(ListFile::Keyed(mapping)) => mapping,
    };
    let list = top.open_mapping(mapping, root.line, context.warnings)?;
    if list.instances.is_absent() {
        return Err(top.missing("instances", &list.instances, "list the backends under it"));
    }
    parse_instances(&top, top.list("instances", &list.instances)?, frontend, context)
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
fn parse_plain_line(line: &str, frontend: &OnionAddress) -> Result<WantedBackend, String> {
    const SEPARATORS: [char; 4] = [' ', '\t', ',', ';'];
    let is_placeholder = line.starts_with('<');
    let (address, name) = line.split_once(SEPARATORS).filter(|_| !is_placeholder).unwrap_or((line, ""));
    let address = parse_backend_address(address.trim_matches('"'), frontend)?;
    let name = name.trim_matches(|c| c == '"' || SEPARATORS.contains(&c));
    if name.split(SEPARATORS).any(|word| parse_address(word.trim_matches('"')).is_ok()) {
        return Err("there is more than one address on this line; give each a line of its own".to_owned());
    }
    Ok(WantedBackend { name: (!name.is_empty()).then(|| clean_name(name)), ..address.into() })
}
