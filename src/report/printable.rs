//! Text from outside, made safe to show.

use std::fmt;

use crate::encoding::is_disruptive;

/// Escapes control characters, so that text from outside can forge no line and steer no terminal.
pub struct Printable<T>(pub T);

impl<T: fmt::Display> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        let mut rest = text.as_str();
        while let Some((place, character)) = rest.char_indices().find(|&(_, it)| is_disruptive(it)) {
            write!(f, "{}{}", &rest[..place], character.escape_default())?;
            rest = &rest[place + character.len_utf8()..];
        }
        f.write_str(rest)
    }
}
