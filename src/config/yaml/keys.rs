//! Guessing what an unknown key was meant to be.

use serde::de::MapAccess;

use super::setting::{Shape, Value};

/// The one key that is never merely ignored when it is mistyped or misplaced: the service would be public.
pub const RESTRICTION: &str = "authorized-clients";

pub fn is_near(typed: &str, known: &str) -> bool {
    let tolerance = known.len().div_ceil(4).min(3);
    let typed = typed.trim();
    if typed.chars().count().abs_diff(known.len()) > tolerance {
        return false;
    }
    let typed = typed.to_lowercase().replace(['_', ' '], "-");
    let foreign_letters = typed.chars().filter(|letter| !known.contains(*letter)).count();
    foreign_letters <= tolerance && strsim::damerau_levenshtein(&typed, known) <= tolerance
}

/// Whether a key looks meant to keep visitors out.
pub fn seems_to_restrict(key: &str) -> bool {
    const TERMS: [&str; 3] = ["authorized-client", "client-auth", "restricted-discovery"];
    let words = key.to_lowercase().replace('_', "-");
    [RESTRICTION, "private", "restricted"].iter().any(|known| is_near(key, known))
        || words.trim() == "public"
        || TERMS.iter().any(|term| words.contains(term))
}

/// A mapping that has, at any depth, a key that [`seems_to_restrict`]. Every other value is misshapen.
pub struct HasRestriction;

impl Shape for HasRestriction {
    fn from_mapping<'de, A: MapAccess<'de>>(mut mapping: A) -> Result<Option<Self>, A::Error> {
        let mut found = None;
        while let Some((key, value)) = mapping.next_entry::<Option<String>, Value<Self>>()? {
            if key.as_deref().is_some_and(seems_to_restrict) || matches!(value, Value::Given(_)) {
                found = Some(Self);
            }
        }
        Ok(found)
    }
}
