//! A YAML mapping read into a struct that derives `Deserialize`.
//!
//! A derived struct refuses a repeated key and says nothing of an unknown one, so it is shown only its own keys,
//! each once. At a repeated key another struct begins, and is laid over the first. Mappings that are merged in with
//! `<<` are laid under it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::de::value::{self, MapDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::keys::{HasRestriction, seems_to_restrict};
use super::setting::{Setting, Shape, Value};

/// A struct whose fields are all [`Setting`]s.
pub trait Overlay: Default + DeserializeOwned {
    /// Each of its own settings, and `under`'s where it has none.
    fn over(self, under: Self) -> Self;
}

/// Implements [`Overlay`], which must be in scope. The compiler sees to it that every field is named.
macro_rules! overlay {
    ($type:ident { $($field:ident),* }) => {
        impl Overlay for $type {
            fn over(self, under: Self) -> Self {
                Self { $($field: self.$field.or(under.$field)),* }
            }
        }
    };
}
pub(crate) use overlay;

pub struct Mapping<T> {
    pub settings: Box<T>,
    pub keys: Box<Keys>,
}

/// What there is to say about a mapping's keys.
#[derive(Default)]
pub struct Keys {
    /// The struct's fields.
    pub known: &'static [&'static str],
    pub unknown: BTreeMap<String, UnknownKey>,
    pub repeated: Vec<Key>,
    /// The line of a `<<` value that is no mapping.
    pub bad_merge: Option<u32>,
}

pub struct UnknownKey {
    pub line: u32,
    pub meaning: Meaning,
    pub is_merged: bool,
}

#[derive(PartialEq, Eq)]
pub enum Meaning {
    /// By custom, keys that only hold anchors start with `x-` or a dot.
    HoldsAnchors,
    /// It, or a key under it, looks meant to keep visitors out.
    SeemsToRestrict,
    Unclear,
}

pub struct Key {
    pub name: String,
    pub line: u32,
}

fn next_key<'de, A: MapAccess<'de>>(mapping: &mut A) -> Result<Option<Key>, A::Error> {
    let key = mapping.next_key::<Spanned<Option<String>>>()?;
    Ok(key.map(|key| Key { name: key.value.unwrap_or_default(), line: key.defined.line() as u32 }))
}

impl<T: Overlay> Mapping<T> {
    /// The key that such a mapping usually starts with.
    pub fn first_key() -> &'static str {
        let nothing = MapDeserializer::<_, value::Error>::new(std::iter::empty::<((), ())>());
        let empty = Self::from_mapping(nothing).ok().flatten();
        empty.and_then(|empty| empty.keys.known.first().copied()).unwrap_or_default()
    }

    fn merge(&mut self, merged: Setting<Merged<T>>) {
        match merged.value {
            Value::Given(Merged::One(under)) => self.lay_over(under),
            Value::Given(Merged::Several(list)) => {
                for item in list {
                    self.merge(item);
                }
            }
            _ => self.keys.bad_merge = Some(merged.line),
        }
    }

    fn lay_over(&mut self, under: Self) {
        *self.settings = std::mem::take(&mut *self.settings).over(*under.settings);
        for (name, key) in under.keys.unknown {
            self.keys.unknown.entry(name).or_insert(UnknownKey { is_merged: true, ..key });
        }
        self.keys.repeated.extend(under.keys.repeated);
        self.keys.bad_merge = self.keys.bad_merge.or(under.keys.bad_merge);
    }
}

impl<T: Overlay> Shape for Mapping<T> {
    fn from_mapping<'de, A: MapAccess<'de>>(mapping: A) -> Result<Option<Self>, A::Error> {
        let mut fields = Fields {
            mapping,
            keys: Box::default(),
            merged: Vec::new(),
            in_mapping: Vec::new(),
            in_struct: Vec::new(),
            held_back: None,
        };
        let mut settings = Box::new(T::deserialize(&mut fields)?);
        while fields.held_back.is_some() {
            *settings = T::deserialize(&mut fields)?.over(*settings);
        }
        let mut mapping = Self { settings, keys: fields.keys };
        // Of several `<<` keys the last wins, and in a list under one of them the first.
        for merged in fields.merged.into_iter().rev() {
            mapping.merge(merged);
        }
        Ok(Some(mapping))
    }
}

/// The value of a `<<` key.
enum Merged<T> {
    One(Mapping<T>),
    Several(Vec<Setting<Merged<T>>>),
}

impl<T: Overlay> Shape for Merged<T> {
    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Option<Self>, A::Error> {
        Ok(Vec::from_list(list)?.map(Self::Several))
    }

    fn from_mapping<'de, A: MapAccess<'de>>(mapping: A) -> Result<Option<Self>, A::Error> {
        Ok(Mapping::from_mapping(mapping)?.map(Self::One))
    }
}

/// The mapping as the derived struct sees it.
struct Fields<A, T> {
    mapping: A,
    keys: Box<Keys>,
    merged: Vec<Setting<Merged<T>>>,
    /// The known keys that the mapping has had so far.
    in_mapping: Vec<&'static str>,
    /// Those that the current struct has been shown.
    in_struct: Vec<&'static str>,
    /// A repeated key, which the next struct begins with.
    held_back: Option<&'static str>,
}

impl<'de, A: MapAccess<'de>, T: Overlay> Fields<A, T> {
    fn next_known_key(&mut self) -> Result<Option<&'static str>, A::Error> {
        while let Some(key) = next_key(&mut self.mapping)? {
            if let Some(&known) = self.keys.known.iter().find(|known| **known == key.name) {
                if self.in_mapping.contains(&known) {
                    self.keys.repeated.push(key);
                } else {
                    self.in_mapping.push(known);
                }
                return Ok(Some(known));
            } else if key.name == "<<" {
                self.merged.push(self.mapping.next_value()?);
            } else {
                self.pass_over(key)?;
            }
        }
        Ok(None)
    }

    fn pass_over(&mut self, key: Key) -> Result<(), A::Error> {
        let meaning = if key.name.starts_with("x-") || key.name.starts_with('.') {
            self.mapping.next_value::<IgnoredAny>()?;
            Meaning::HoldsAnchors
        } else if matches!(self.mapping.next_value()?, Value::Given(HasRestriction))
            || seems_to_restrict(&key.name)
        {
            Meaning::SeemsToRestrict
        } else {
            Meaning::Unclear
        };
        let unknown = UnknownKey { line: key.line, meaning, is_merged: false };
        match self.keys.unknown.entry(key.name) {
            Entry::Vacant(first) => _ = first.insert(unknown),
            Entry::Occupied(mut earlier) => {
                self.keys.repeated.push(Key { name: earlier.key().clone(), line: key.line });
                earlier.insert(unknown);
            }
        }
        Ok(())
    }
}

impl<'de, A: MapAccess<'de>, T: Overlay> MapAccess<'de> for Fields<A, T> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        let key = match self.held_back.take() {
            Some(key) => Some(key),
            None => self.next_known_key()?,
        };
        let Some(key) = key else { return Ok(None) };
        if self.in_struct.contains(&key) {
            self.in_struct.clear();
            self.held_back = Some(key);
            return Ok(None);
        }
        self.in_struct.push(key);
        seed.deserialize(StrDeserializer::new(key)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.mapping.next_value_seed(seed)
    }
}

impl<'de, A: MapAccess<'de>, T: Overlay> Deserializer<'de> for &mut Fields<A, T> {
    type Error = A::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        self.keys.known = fields;
        visitor.visit_map(self)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, A::Error> {
        visitor.visit_map(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// A mapping whose keys are the operator's own names.
pub struct Entries<T>(pub Vec<(Key, Setting<T>)>);

impl<T: Shape> Shape for Entries<T> {
    fn from_mapping<'de, A: MapAccess<'de>>(mut mapping: A) -> Result<Option<Self>, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = next_key(&mut mapping)? {
            entries.push((key, mapping.next_value()?));
        }
        Ok(Some(Self(entries)))
    }
}
