//! One value of a document, with its line.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Spanned, Tagged};

pub struct Setting<T> {
    pub value: Value<T>,
    pub line: u32,
    /// Whether it has a tag such as `!include` or `!ENV`, which some other program was meant to act on.
    pub has_local_tag: bool,
    /// Its bytes in the document.
    span: Range<u32>,
}

pub enum Value<T> {
    /// Its key is not there.
    Absent,
    Null,
    Given(T),
    /// A list where a single value belongs, or the like.
    Misshapen,
}

impl<T> Setting<T> {
    pub fn is_absent(&self) -> bool {
        matches!(self.value, Value::Absent)
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_absent() { other } else { self }
    }

    /// Its spelling in `document`.
    pub fn as_typed<'t>(&self, document: &'t str) -> &'t str {
        document.get(self.span.start as usize..self.span.end as usize).unwrap_or_default()
    }
}

impl<T> Default for Setting<T> {
    fn default() -> Self {
        Self { value: Value::Absent, line: 0, has_local_tag: false, span: 0..0 }
    }
}

impl<'de, T: Shape> Deserialize<'de> for Setting<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Spanned { value: Tagged(value, tag), defined, .. } =
            Spanned::<Tagged<Value<T>>>::deserialize(input)?;
        let start = defined.span().byte_offset().unwrap_or(0) as u32;
        let length = defined.span().byte_len().unwrap_or(0) as u32;
        Ok(Self {
            value,
            line: defined.line() as u32,
            has_local_tag: tag
                .is_some_and(|tag| tag.len() > 1 && tag.starts_with('!') && !tag.starts_with("!!")),
            span: start..start + length,
        })
    }
}

/// What a setting can be made from. For any other of the three kinds of YAML node it gives `None`.
pub trait Shape: Sized {
    fn from_scalar(_: Scalar) -> Option<Self> {
        None
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Option<Self>, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| None)
    }

    fn from_mapping<'de, A: MapAccess<'de>>(mapping: A) -> Result<Option<Self>, A::Error> {
        IgnoredAny.visit_map(mapping).map(|_| None)
    }
}

pub enum Scalar {
    Text(Box<str>),
    /// A number or a boolean in its usual spelling: `16` for `0x10`.
    Resolved(Box<str>),
}

/// A single value that stays as it was typed, even if it looks like a number: `2025.10` is not `2025.1`.
pub struct Text(Scalar);

/// A single value that may be a number or a boolean in any of YAML's spellings, or text such as `5m`.
pub struct Number(Scalar);

pub trait Single {
    fn text<'a>(&'a self, as_typed: &'a str) -> &'a str;
}

impl Single for Text {
    fn text<'a>(&'a self, as_typed: &'a str) -> &'a str {
        match &self.0 {
            Scalar::Text(text) => text,
            // It has quotes if a tag such as `!!int` made it a number.
            Scalar::Resolved(_) => as_typed.trim_matches(['"', '\'']),
        }
    }
}

impl Single for Number {
    fn text<'a>(&'a self, _: &'a str) -> &'a str {
        let (Scalar::Text(text) | Scalar::Resolved(text)) = &self.0;
        text
    }
}

impl Shape for Text {
    fn from_scalar(scalar: Scalar) -> Option<Self> {
        Some(Self(scalar))
    }
}

impl Shape for Number {
    fn from_scalar(scalar: Scalar) -> Option<Self> {
        Some(Self(scalar))
    }
}

impl<T: Shape> Shape for Vec<Setting<T>> {
    fn from_list<'de, A: SeqAccess<'de>>(mut list: A) -> Result<Option<Self>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Some(items))
    }
}

impl<'de, T: Shape> Deserialize<'de> for Value<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ValueVisitor(PhantomData))
    }
}

struct ValueVisitor<T>(PhantomData<T>);

fn shaped<T>(value: Option<T>) -> Value<T> {
    value.map_or(Value::Misshapen, Value::Given)
}

fn resolved<T: Shape>(scalar: impl ToString) -> Value<T> {
    shaped(T::from_scalar(Scalar::Resolved(scalar.to_string().into())))
}

impl<'de, T: Shape> Visitor<'de> for ValueVisitor<T> {
    type Value = Value<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value<T>, E> {
        Ok(Value::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value<T>, E> {
        Ok(shaped(T::from_scalar(Scalar::Text(text.into()))))
    }

    fn visit_bool<E: de::Error>(self, scalar: bool) -> Result<Value<T>, E> {
        Ok(resolved(scalar))
    }

    fn visit_i64<E: de::Error>(self, scalar: i64) -> Result<Value<T>, E> {
        Ok(resolved(scalar))
    }

    fn visit_u64<E: de::Error>(self, scalar: u64) -> Result<Value<T>, E> {
        Ok(resolved(scalar))
    }

    fn visit_f64<E: de::Error>(self, scalar: f64) -> Result<Value<T>, E> {
        Ok(resolved(scalar))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Value<T>, A::Error> {
        T::from_list(list).map(shaped)
    }

    fn visit_map<A: MapAccess<'de>>(self, mapping: A) -> Result<Value<T>, A::Error> {
        T::from_mapping(mapping).map(shaped)
    }
}
