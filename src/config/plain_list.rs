//! A backend list with one backend a line: `ADDRESS web1 weight=5`.

use std::sync::Arc;

use super::address::parse_address;
use super::instance::{Context, parse_backend_address, parse_backup, parse_drain, parse_weight};
use super::parsed::{BackendOptions, Candidate, Place};
use super::problems::ConfigError;
use super::values::{clean_name, parse_check_address};
use super::wanted::WantedBackend;
use super::yaml::is_near;
use crate::crypto::OnionAddress;

const SEPARATORS: [char; 4] = [' ', '\t', ',', ';'];

/// What a line may set with a word such as `weight=5`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Weight,
    Drain,
    Backup,
    Name,
    CheckAddress,
    ClientKey,
}

impl Field {
    const ALL: [Self; 6] =
        [Self::Weight, Self::Drain, Self::Backup, Self::Name, Self::CheckAddress, Self::ClientKey];

    fn example(self) -> &'static str {
        match self {
            Self::Weight => "weight=5",
            Self::Drain => "drain=true",
            Self::Backup => "backup=true",
            Self::Name => "name=web1",
            Self::CheckAddress => "check-address=10.0.0.5:80",
            Self::ClientKey => "client-key=web1.auth_private",
        }
    }

    fn name(self) -> &'static str {
        self.example().split('=').next().unwrap_or_default()
    }
}

pub(super) fn parse_plain_list(
    document: Arc<str>,
    text: &str,
    frontend: &OnionAddress,
    context: &mut Context<'_>,
) -> Result<Vec<Candidate>, ConfigError> {
    let mut candidates = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let Some(line) = content(line) else { continue };
        if candidates.is_empty() && is_heading(line) {
            continue;
        }
        let place = Place { document: document.clone(), line: number, within: Box::default() };
        let backend = parse_line(line, &place, frontend, context)
            .map_err(|why| ConfigError(format!("{place}: {why}")))?;
        candidates.push(Candidate { backend, place: Some(place) });
    }
    Ok(candidates)
}

/// A line without its comment, if anything is left. A spreadsheet saves an empty row as its separators.
pub(super) fn content(line: &str) -> Option<&str> {
    let end =
        line.match_indices('#').map(|(at, _)| at).find(|&at| at == 0 || line[..at].ends_with([' ', '\t']));
    Some(line[..end.unwrap_or(line.len())].trim()).filter(|line| !bare(line).is_empty())
}

/// Whether the first word is an address, and no key of a YAML mapping.
pub(super) fn starts_with_address(line: &str) -> bool {
    words(line).next().is_some_and(|first| !first.ends_with(':') && parse_address(first).is_ok())
}

/// A spreadsheet's first row. Any other column is refused, since its values would become part of the names.
fn is_heading(line: &str) -> bool {
    let mut columns = words(line);
    columns.next().is_some_and(|first| first.eq_ignore_ascii_case("address"))
        && columns.all(|column| column.eq_ignore_ascii_case("name"))
}

fn parse_line(
    line: &str,
    place: &Place,
    frontend: &OnionAddress,
    context: &mut Context<'_>,
) -> Result<WantedBackend, String> {
    let line = bare(line);
    let is_placeholder = line.starts_with('<');
    let (address, rest) = line.split_once(SEPARATORS).filter(|_| !is_placeholder).unwrap_or((line, ""));
    if address.trim_matches('"').eq_ignore_ascii_case("address") {
        let cure = "remove this heading, and write each setting in its backend's row, like `weight=5`";
        return Err(format!("a list has no columns but `address` and `name`; {cure}"));
    }
    let mut backend = WantedBackend::from(parse_backend_address(address.trim_matches('"'), frontend)?);

    let mut options = BackendOptions::default();
    let mut given = Vec::new();
    let mut name = String::new();
    for piece in rest.split_inclusive(SEPARATORS) {
        let word = bare(piece);
        if parse_address(word).is_ok() {
            return Err("there is more than one address on this line; give each a line of its own".to_owned());
        }
        let Some((key, value)) = as_setting(word) else {
            if let Some(key) = intended_key(word) {
                context.warnings.push_with(|| {
                    format!(
                        "{place}: `{word:.40}` is taken as part of the name; for the setting, write `{}`, and for a \
                         name, put `name=` before it",
                        key.example()
                    )
                });
            }
            name.push_str(piece);
            continue;
        };
        if given.contains(&key) {
            return Err(format!("`{}` is given twice; remove one", key.name()));
        }
        given.push(key);
        let with_example = |why| format!("{why}; write it like `{}`", key.example());
        match key {
            Field::Weight => options.weight = Some(parse_weight(value)?),
            Field::Drain => options.admin = parse_drain(value).map_err(with_example)?,
            Field::Backup => options.tier = parse_backup(value).map_err(with_example)?,
            Field::Name => name.extend([value, " "]),
            Field::CheckAddress => options.check_address = Some(parse_check_address(value)?),
            Field::ClientKey => {
                options.client_key = Some(context.key_files.client_key(&context.folder.join(value))?);
            }
        }
    }
    backend.name = Some(bare(&name)).filter(|name| !name.is_empty()).map(clean_name);
    options.apply_to(&mut backend);
    Ok(backend)
}

/// The key and the value of a word such as `weight=5`.
fn as_setting(word: &str) -> Option<(Field, &str)> {
    let (typed, value) = word.split_once('=')?;
    let key = Field::ALL.into_iter().find(|key| typed.eq_ignore_ascii_case(key.name()))?;
    Some((key, value.trim_matches(['"', '\''])))
}

/// The setting that a word such as `drain`, `drained`, `weight:5` or `wieght=5` seems meant to be.
fn intended_key(word: &str) -> Option<Field> {
    if let Some((typed, _)) = word.split_once(['=', ':']) {
        return Field::ALL.into_iter().find(|key| is_near(typed, key.name()));
    }
    match word.to_lowercase().as_str() {
        "weight" => Some(Field::Weight),
        "drain" | "drained" | "draining" => Some(Field::Drain),
        "backup" => Some(Field::Backup),
        _ => None,
    }
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(SEPARATORS).map(bare).filter(|word| !word.is_empty())
}

/// Without the quotes and separators around it.
fn bare(text: &str) -> &str {
    text.trim_matches(|c| c == '"' || SEPARATORS.contains(&c))
}
