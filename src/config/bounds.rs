//! Limits on YAML text, checked before it is parsed.
//!
//! serde_yaml holds every token before it gives the first, takes quadratic time over open brackets, and copies a
//! `%TAG` prefix for each use. Its own limits come too late.

/// What `text` has too much of, if anything.
pub(super) fn excess(text: &str) -> Option<String> {
    // Every entry needs one of these.
    let marks = text.bytes().filter(|byte| matches!(byte, b'[' | b'{' | b',' | b':' | b'?' | b'-')).count();
    if nests_deeper(text, MAX_OPEN) {
        Some(format!("over {MAX_OPEN} open brackets"))
    } else if marks > MAX_MARKS {
        Some(format!("over {MAX_MARKS} colons, commas, dashes and brackets"))
    } else {
        (tag_line_bytes(text) > MAX_TAG_BYTES).then(|| format!("over {MAX_TAG_BYTES} bytes of %TAG lines"))
    }
}

fn tag_line_bytes(text: &str) -> usize {
    let starts_a_line = |at: &usize| text[..*at].chars().rfind(|c| *c != BOM).is_none_or(is_break);
    let starts = text.match_indices("%TAG").map(|(at, _)| at).filter(starts_a_line);
    starts.map(|at| text[at..].find(is_break).unwrap_or(text.len() - at)).sum()
}

/// A bracket in quotes or a comment closes nothing, so counting is not enough. Whether a bracket opens a collection
/// depends on indentation, so each is taken to; from there on the syntax is simple, and is followed.
fn nests_deeper(text: &str, limit: usize) -> bool {
    // For each place that the parser could be at, the greatest depth with which it could be there.
    let mut guesses = Vec::<(Place, usize)>::new();
    for c in text.chars() {
        guesses.retain_mut(|(place, depth)| {
            *place = place.after(c);
            match (*place, c) {
                (Place::BetweenTokens, '[' | '{') => *depth += 1,
                (Place::BetweenTokens, ']' | '}') => *depth -= 1,
                _ => {}
            }
            *depth > 0
        });
        if matches!(c, '[' | '{') {
            guesses.push((Place::BetweenTokens, 1));
            guesses.sort_unstable_by(|one, other| other.cmp(one));
            guesses.dedup_by_key(|(place, _)| *place);
            if guesses.iter().any(|(_, depth)| *depth > limit) {
                return true;
            }
        }
    }
    false
}

/// Where libyaml's scanner is, inside brackets. What it would refuse may lead anywhere, since it stops there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    BetweenTokens,
    LineStart,
    Comment,
    Plain,
    PlainAfterBlank,
    PlainAfterColon,
    SingleQuoted,
    DoubleQuoted,
    Escape,
    Anchor,
    TagStart,
    Tag,
    VerbatimTag,
}

impl Place {
    fn after(self, c: char) -> Self {
        use Place::*;
        let is_blank = c == ' ' || c == '\t' || is_break(c);
        match (self, c) {
            (SingleQuoted, '\'') | (DoubleQuoted, '"') | (VerbatimTag, '>') => BetweenTokens,
            (DoubleQuoted, '\\') => Escape,
            (Escape, _) => DoubleQuoted,
            (SingleQuoted | DoubleQuoted | VerbatimTag, _) => self,
            (Plain | PlainAfterBlank, _) if is_blank => PlainAfterBlank,
            _ if is_break(c) => LineStart,
            (Comment, _) => Comment,
            (_, ' ' | '\t' | ',' | '[' | ']' | '{' | '}') | (LineStart, BOM) => BetweenTokens,
            (PlainAfterBlank, '#') => Comment,
            (Plain | PlainAfterBlank | PlainAfterColon, ':') => PlainAfterColon,
            (Plain | PlainAfterBlank | PlainAfterColon, _) => Plain,
            (TagStart, '<') => VerbatimTag,
            (TagStart | Tag, _) => Tag,
            (_, '?' | ':') => BetweenTokens,
            (Anchor, _) | (_, '&' | '*') => Anchor,
            (_, '#') => Comment,
            (_, '\'') => SingleQuoted,
            (_, '"') => DoubleQuoted,
            (_, '!') => TagStart,
            _ => Plain,
        }
    }
}

fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

const BOM: char = '\u{feff}';
/// Over three times what 10,000 services of three named backends have.
const MAX_MARKS: usize = 500_000;
const MAX_OPEN: usize = 128;
const MAX_TAG_BYTES: usize = 256;

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;

    use super::*;

    /// The judge is the parser itself, which gives up at a depth of 128.
    #[test]
    fn no_quote_comment_anchor_or_tag_hides_depth() {
        let pieces = [
            "[", "[", "[", "{", "]", "]", "}", ",", ",", " ", ": ", ":", "?", "a", "'", "\"", "\\", "#",
            "\n", "\u{85}", "\u{feff}", "&a", "!", "!<]>", "']'", "\"]\"", " #]\n",
        ];
        let (mut rng, mut deep) = (StdRng::seed_from_u64(1), 0);
        for length in (1..8).cycle().take(15_000) {
            let unit: String = (0..length).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            let text = format!("[{unit}").repeat(130);
            let error = serde_yaml::from_str::<serde_yaml::Value>(&text).err();
            if error.is_some_and(|error| error.to_string().contains("recursion limit")) {
                deep += 1;
                // A pair in a list, or a tag, is one more level without a bracket.
                assert!(nests_deeper(&text, 128 / 4), "{unit:?}");
            }
        }
        assert!(deep > 1000, "{deep}");
    }

    #[test]
    fn tag_lines_count_together() {
        let line = "%TAG !e! tag:example.com,2000:app/\n";
        assert_eq!(excess(&format!("{line}---\nservices: []\n")), None);
        assert_eq!(excess(&line.repeat(8)).unwrap(), "over 256 bytes of %TAG lines");
    }

    #[test]
    fn brackets_in_names_and_comments_do_not_add_up() {
        for entry in [
            "- {address: a, name: \"web [1]\"} # it's [fine]\n",
            "- name: 'o''brien {2}' # see [\"notes\"]\n",
            "{\"name\": \"a \\\" ] \", \"list\": [\"[x]\", \" \"]},",
            "- {name: it's, check-address: '[::1]:80'}\n",
        ] {
            assert_eq!(excess(&entry.repeat(1000)), None, "{entry}");
        }
    }
}
