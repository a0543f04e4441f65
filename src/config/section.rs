//! One mapping of a document, checked against the keys that belong there.

use std::collections::BTreeMap;
use std::fmt;

use super::tree::{Document, Node, Value};
use super::{ConfigError, Reading};

/// The one key that is never merely ignored when it is mistyped or misplaced: the service would be public.
pub(super) const RESTRICTION: &str = "authorized-clients";

pub(super) struct Section<'d> {
    document: &'d Document<'d>,
    node: &'d Node,
    /// Where it is, in words: "service 2, instance 1".
    pub place: String,
    known: &'static [&'static str],
    entries: BTreeMap<&'d str, (&'d Node, &'d Node)>,
}

impl<'d> Section<'d> {
    /// Warns of each key that is not in `known`.
    pub fn new(
        document: &'d Document<'d>,
        node: &'d Node,
        place: String,
        known: &'static [&'static str],
        reading: &mut Reading,
    ) -> Result<Self, ConfigError> {
        let mut section = Self { document, node, place, known, entries: BTreeMap::new() };
        section.collect(node, reading)?;
        for (name, (key, value)) in &section.entries {
            // By custom, keys that only hold anchors start with `x-` or a dot.
            if known.contains(name) || name.starts_with("x-") || name.starts_with('.') {
                continue;
            }
            if seems_to_restrict(name, value) {
                let cure =
                    format!("to restrict a service, write `{RESTRICTION}` as one of that service's own keys");
                return Err(section.error(key, format!("`{name}` would have no effect here; {cure}")));
            }
            reading.warn(|| section.at(key, section.unknown(name)));
        }
        Ok(section)
    }

    /// Later keys win over earlier ones, and a mapping's own keys over those merged in with `<<`.
    fn collect(&mut self, node: &'d Node, reading: &mut Reading) -> Result<(), ConfigError> {
        let Value::Map(entries) = &node.value else {
            return Err(
                self.error(node, format!("expected settings here, starting with `{}:`", self.known[0]))
            );
        };
        let (merges, own): (Vec<_>, Vec<_>) = entries.iter().partition(|(key, _)| key.text() == Some("<<"));
        for (_, merged) in merges {
            match &merged.value {
                Value::List(maps) => maps.iter().rev().try_for_each(|map| self.collect(map, reading))?,
                _ => self.collect(merged, reading)?,
            }
        }
        let mut seen = BTreeMap::new();
        for (key, value) in own {
            let name = key.text().unwrap_or_default();
            if seen.insert(name, (key, value)).is_some() {
                reading.warn(|| {
                    self.at(
                        key,
                        format!("`{name}` is given twice, and only this one counts; is a `-` missing?"),
                    )
                });
            }
        }
        self.entries.extend(seen);
        Ok(())
    }

    fn unknown(&self, name: &str) -> String {
        if name.chars().all(|c| c.is_ascii_uppercase() || c == '_') {
            return format!(
                "`{name}` has no effect, as in onionbalance 0.2.4: upper-case keys were for v2 services"
            );
        }
        match self.known.iter().find(|known| is_near(name, known)) {
            Some(known) => format!("unknown key `{name}` is ignored; did you mean `{known}`?"),
            None => format!("unknown key `{name}` is ignored; the keys here are {}", self.known.join(", ")),
        }
    }

    pub fn get(&self, name: &str) -> Option<&'d Node> {
        self.entries.get(name).map(|(_, value)| *value)
    }

    /// Reads an optional single value. A null or blank one counts as absent.
    pub fn value<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&'d str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        let Some(node) = self.get(name) else { return Ok(None) };
        match &node.value {
            Value::Null => Ok(None),
            Value::Text(text) if text.trim().is_empty() => Ok(None),
            Value::Text(text) => parse(text.trim()).map(Some).map_err(|why| self.error(node, why)),
            _ => Err(self.error(node, format!("`{name}` takes a single value, not a list or further keys"))),
        }
    }

    /// The mapping under `name`. A null counts as absent.
    pub fn child(
        &self,
        name: &str,
        known: &'static [&'static str],
        reading: &mut Reading,
    ) -> Result<Option<Self>, ConfigError> {
        let place = if self.place.is_empty() { name.to_owned() } else { format!("{}, {name}", self.place) };
        let node = self.get(name).filter(|node| !matches!(node.value, Value::Null));
        node.map(|node| Self::new(self.document, node, place, known, reading)).transpose()
    }

    /// The items under `name`. A null counts as no items.
    pub fn list(&self, name: &str) -> Result<&'d [Node], ConfigError> {
        match self.get(name) {
            None | Some(Node { value: Value::Null, .. }) => Ok(&[]),
            Some(Node { value: Value::List(items), .. }) => Ok(items),
            Some(node) => {
                Err(self.error(node, format!("`{name}` must be a list; start each entry with `- `")))
            }
        }
    }

    pub fn missing(&self, name: &str, cure: &str) -> ConfigError {
        let stray =
            self.entries.iter().find(|(found, _)| !self.known.contains(found) && is_near(found, name));
        match (self.entries.get(name), stray) {
            (Some((key, _)), _) => self.error(key, format!("`{name}` is empty; {cure}")),
            (None, Some((found, (key, _)))) => {
                self.error(key, format!("unknown key `{found}`; did you mean `{name}`?"))
            }
            (None, None) => self.error(self.node, format!("`{name}` is missing; {cure}")),
        }
    }

    pub fn error(&self, node: &Node, message: impl fmt::Display) -> ConfigError {
        ConfigError(self.at(node, message))
    }

    fn at(&self, node: &Node, message: impl fmt::Display) -> String {
        match self.place.as_str() {
            "" => self.document.at(node, message),
            place => self.document.at(node, format_args!("{place}: {message}")),
        }
    }
}

fn is_near(typed: &str, known: &str) -> bool {
    let typed = typed.trim().to_lowercase().replace(['_', ' '], "-");
    typed.len() < 64 && strsim::damerau_levenshtein(&typed, known) <= known.len().div_ceil(4).min(3)
}

/// Whether an unknown key, or one under it, looks meant to keep visitors out.
fn seems_to_restrict(name: &str, value: &Node) -> bool {
    let words = name.to_lowercase().replace('_', "-");
    let inner = if let Value::Map(entries) = &value.value { &entries[..] } else { &[] };
    is_near(name, RESTRICTION)
        || ["authorized-client", "client-auth", "restricted-discovery"]
            .iter()
            .any(|term| words.contains(term))
        || inner.iter().any(|(key, value)| seems_to_restrict(key.text().unwrap_or_default(), value))
}
