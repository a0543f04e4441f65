//! The text of a backend list: one address a line, or YAML or JSON.

use std::path::Path;

use super::files::KeyFiles;
use super::instance::{Context, parse_instances};
use super::key_file::KeyFileError;
use super::parsed::Candidate;
use super::plain_list::{content, parse_plain_list, starts_with_address};
use super::problems::{ConfigError, Warnings};
use super::schema::{Instance, KeyedList, ListFile};
use super::scope::Scope;
use super::yaml::{Document, Value};
use crate::crypto::{IdentityKey, OnionAddress};

/// The result may hold an address twice.
pub fn parse_list(
    path: &Path,
    text: &str,
    frontend: &OnionAddress,
    key_files: &mut dyn KeyFiles,
    warnings: &mut Warnings,
) -> Result<Vec<Candidate>, ConfigError> {
    let name = path.display().to_string();
    let mut context = Context { folder: path.parent().unwrap_or(path), key_files, warnings };
    let outcome = if text.lines().find_map(content).is_some_and(starts_yaml) {
        parse_yaml_list(&mut Document::new(name, text), frontend, &mut context)
    } else {
        parse_plain_list(name.into(), text, frontend, &mut context)
    };
    // The usual errors quote the file.
    if outcome.is_err() && holds_secret_key(text) {
        return Err(ConfigError(format!(
            "{} holds a secret key, not a list of backends; move it",
            path.display()
        )));
    }
    outcome
}

/// Decoding has spoiled a key in tor's binary form, but not its header.
fn holds_secret_key(text: &str) -> bool {
    use KeyFileError::{Damaged, Several, TorLength};
    matches!(IdentityKey::from_file_bytes(text.as_bytes()), Ok(_) | Err(TorLength(_) | Damaged | Several))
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

fn starts_yaml(line: &str) -> bool {
    let has_marks = line.starts_with(['-', '[', '{', '%']) || line.ends_with(':') || line.contains(": ");
    has_marks && !starts_with_address(line)
}
