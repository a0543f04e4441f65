//! Text from outside, made safe to show.

use std::fmt::{self, Write};

use crate::encoding::is_disruptive;

/// Escapes control characters, so that text from outside can forge no line and steer no terminal.
pub struct Printable<T>(pub T);

impl<T: fmt::Display> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in self.0.to_string().chars() {
            if is_disruptive(character) {
                character.escape_default().fmt(f)?;
            } else {
                f.write_char(character)?;
            }
        }
        Ok(())
    }
}
