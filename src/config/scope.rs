//! Takes values out of one mapping of a document, and words what is wrong with them.

use std::fmt::Display;
use std::sync::Arc;

use super::parsed::Place;
use super::problems::{ConfigError, Warnings};
use super::values::clean_name;
use super::yaml::{
    Document, Keys, Mapping, Meaning, Overlay, RESTRICTION, Setting, Single, Text, Value, is_near,
};

pub(super) struct Scope<'d> {
    pub document: &'d Document<'d>,
    /// Where it is, in words: "service 2, instance 1".
    within: String,
    line: u32,
    keys: Option<&'d Keys>,
}

impl<'d> Scope<'d> {
    pub fn top(document: &'d Document<'d>) -> Self {
        Self { document, within: String::new(), line: 1, keys: None }
    }

    /// The scope of something inside this one, such as "instance 1".
    pub fn child(&self, part: impl Display) -> Self {
        let within =
            if self.within.is_empty() { part.to_string() } else { format!("{}, {part}", self.within) };
        Self { document: self.document, within, line: self.line, keys: None }
    }

    /// Takes the mapping that this scope stands for, which `setting` must be.
    pub fn open<T: Overlay>(
        &mut self,
        setting: &'d Setting<Mapping<T>>,
        warnings: &mut Warnings,
    ) -> Result<&'d T, ConfigError> {
        match self.untagged(setting)? {
            Value::Given(mapping) => self.open_mapping(mapping, setting.line, warnings),
            _ => Err(self.expected_mapping::<T>(setting.line)),
        }
    }

    /// Warns of each key in it that is repeated or unknown.
    pub fn open_mapping<T: Overlay>(
        &mut self,
        mapping: &'d Mapping<T>,
        line: u32,
        warnings: &mut Warnings,
    ) -> Result<&'d T, ConfigError> {
        let keys = &*mapping.keys;
        self.line = line;
        self.keys = Some(keys);
        if let Some(line) = keys.bad_merge {
            return Err(self.expected_mapping::<T>(line));
        }
        for key in &keys.repeated {
            warnings.push_with(|| {
                let place = self.place(key.line);
                format!("{place}: `{}` is given twice, and only this one counts; is a `-` missing?", key.name)
            });
        }
        for (name, key) in &keys.unknown {
            match key.meaning {
                Meaning::HoldsAnchors => {}
                Meaning::SeemsToRestrict => {
                    let cure = format!(
                        "to restrict a service, write `{RESTRICTION}` as one of that service's own keys"
                    );
                    return Err(self.error(key.line, format!("`{name}` would have no effect here; {cure}")));
                }
                Meaning::Unclear => {
                    warnings
                        .push_with(|| format!("{}: {}", self.place(key.line), unknown_key(name, keys.known)));
                }
            }
        }
        Ok(&mapping.settings)
    }

    /// Reads an optional single value. A null or blank one counts as absent.
    pub fn value<S: Single, T>(
        &self,
        name: &str,
        setting: &Setting<S>,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        // Configs in use may have any tag on onionbalance's own three keys.
        let takes_any_tag = matches!(name, "key" | "address" | "name");
        let value = if takes_any_tag { &setting.value } else { self.untagged(setting)? };
        let text = match value {
            Value::Absent | Value::Null => "",
            Value::Given(single) => single.text(setting.as_typed(&self.document.text)).trim(),
            Value::Misshapen => {
                let why = format!("`{name}` takes a single value, not a list or further keys");
                return Err(self.error(setting.line, why));
            }
        };
        if text.is_empty() {
            return Ok(None);
        }
        parse(text).map(Some).map_err(|why| self.error(setting.line, why))
    }

    /// Reads an optional `name`. onionbalance ignores that key, so a config that it runs may have anything there.
    pub fn name(
        &self,
        setting: &Setting<Text>,
        warnings: &mut Warnings,
    ) -> Result<Option<Arc<str>>, ConfigError> {
        if let Value::Misshapen = setting.value {
            let why = "`name` is ignored, since it is a list or has further keys; put it in quotes";
            warnings.push_with(|| format!("{}: {why}", self.place(setting.line)));
            return Ok(None);
        }
        self.value("name", setting, |text| Ok(clean_name(text)))
    }

    /// The items under `name`. A null counts as no items.
    pub fn list<T>(&self, name: &str, setting: &'d Setting<Vec<T>>) -> Result<&'d [T], ConfigError> {
        match self.untagged(setting)? {
            Value::Absent | Value::Null => Ok(&[]),
            Value::Given(items) => Ok(items),
            Value::Misshapen => {
                Err(self.error(setting.line, format!("`{name}` must be a list; start each entry with `- `")))
            }
        }
    }

    pub fn untagged<'s, T>(&self, setting: &'s Setting<T>) -> Result<&'s Value<T>, ConfigError> {
        if setting.has_local_tag {
            return Err(self.error(setting.line, "a `!` tag has no effect here; write the value itself"));
        }
        Ok(&setting.value)
    }

    /// The error for a setting that is needed and has no value.
    pub fn missing<T>(&self, name: &str, setting: &Setting<T>, cure: &str) -> ConfigError {
        if !setting.is_absent() {
            return self.error(setting.line, format!("`{name}` is empty; {cure}"));
        }
        let mut unknown = self.keys.iter().flat_map(|keys| &keys.unknown);
        match unknown.find(|(typed, _)| is_near(typed, name)) {
            Some((typed, key)) => {
                self.error(key.line, format!("unknown key `{typed}`; did you mean `{name}`?"))
            }
            None => self.error(self.line, format!("`{name}` is missing; {cure}")),
        }
    }

    pub fn expected_mapping<T: Overlay>(&self, line: u32) -> ConfigError {
        self.error(line, format!("expected settings here, starting with `{}:`", Mapping::<T>::first_key()))
    }

    pub fn error(&self, line: u32, message: impl Display) -> ConfigError {
        ConfigError(format!("{}: {message}", self.place(line)))
    }

    pub fn place(&self, line: u32) -> Place {
        Place { document: self.document.name.clone(), line, within: self.within.as_str().into() }
    }
}

fn unknown_key(name: &str, known: &[&str]) -> String {
    if name.chars().all(|c| c.is_ascii_uppercase() || c == '_') {
        return format!(
            "`{name}` has no effect, as in onionbalance 0.2.4: upper-case keys were for v2 services"
        );
    }
    match known.iter().find(|known| is_near(name, known)) {
        Some(known) => format!("unknown key `{name}` is ignored; did you mean `{known}`?"),
        None => format!("unknown key `{name}` is ignored; the keys here are {}", known.join(", ")),
    }
}
