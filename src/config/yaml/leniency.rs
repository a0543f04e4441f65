//! What libyaml takes and the parser refuses, rewritten so that it means the same to both. Lines keep their numbers.
//!
//! onionbalance reads such files, and so does every release of ours.

use std::borrow::Cow;

use serde_saphyr::granit_parser::{ErrorKind, Scanner, StrInput, TokenType};

/// Replaces the characters that end a line in YAML 1.1 only, and a byte order mark at the start of a line.
pub fn normalize(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    if text.is_ascii() {
        return text;
    }
    for (odd, usual) in [("\u{85}", "\n"), ("\u{2028}", "\n"), ("\u{2029}", "\n"), ("\n\u{feff}", "\n ")] {
        if text.contains(odd) {
            text = text.replace(odd, usual).into();
        }
    }
    text
}

/// `text` with each such form rewritten. `None` if it has none.
pub fn amend(text: &str) -> Option<String> {
    let mut amended = text.to_owned();
    // The scanner stops at its first error, so each amendment costs another scan.
    for _ in 0..=MAX_BYTES_SCANNED / text.len().max(1) {
        let Some(next) = amend_first_error(&amended) else { break };
        amended = next;
    }
    amended = without_type_tags(&amended)?;
    (amended != text).then_some(amended)
}

fn amend_first_error(text: &str) -> Option<String> {
    let error = scan(text).find_map(Result::err)?;
    let (before, after) = text.split_at_checked(error.marker().byte_offset()?)?;
    match error.kind() {
        // `"web"# note`
        ErrorKind::CommentNotSeparated => Some(format!("{before} {after}")),
        // `{name: -}`
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => {
            Some(format!("{before}'-'{}", after.strip_prefix('-')?))
        }
        ErrorKind::TabInBlockIndentation | ErrorKind::TabInPlainScalar => untab_within_brackets(text),
        _ => None,
    }
}

/// Between brackets indentation means nothing, so a tab there is as good as a space.
fn untab_within_brackets(text: &str) -> Option<String> {
    let mut spaced = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let content = line.trim_start_matches([' ', '\t']);
        spaced.extend(std::iter::repeat_n(' ', line.len() - content.len()));
        spaced.push_str(content);
    }
    let mut amended = String::with_capacity(text.len());
    let mut depth = 0_usize;
    for token in scan(&spaced).map_while(Result::ok) {
        let (span, token) = token.into_parts();
        let source = if depth > 0 { &spaced } else { text };
        match token {
            TokenType::FlowSequenceStart | TokenType::FlowMappingStart => depth += 1,
            TokenType::FlowSequenceEnd | TokenType::FlowMappingEnd => depth = depth.saturating_sub(1),
            _ => continue,
        }
        amended.push_str(source.get(amended.len()..span.start.byte_offset()?)?);
    }
    amended.push_str(if depth > 0 { &spaced } else { text }.get(amended.len()..)?);
    (amended != text).then_some(amended)
}

/// The parser refuses a standard tag that does not fit its value, or that it cannot give as text: `!!timestamp`.
/// Each setting knows its own type, so only the two that tell text from no value are needed.
fn without_type_tags(text: &str) -> Option<String> {
    let mut amended = String::with_capacity(text.len());
    let mut copied = 0;
    for token in scan(text).map_while(Result::ok) {
        let (span, token) = token.into_parts();
        let TokenType::Tag(handle, suffix) = token else { continue };
        let standard_type =
            if handle == "!!" { Some(&*suffix) } else { suffix.strip_prefix("tag:yaml.org,2002:") };
        if standard_type.is_some_and(|name| !matches!(name, "str" | "null")) {
            let tag = span.byte_range()?;
            amended.push_str(text.get(copied..tag.start)?);
            // What follows takes the tag's column, which matters if it is a key.
            copied = text.len() - text.get(tag.end..)?.trim_start_matches(' ').len();
        }
    }
    amended.push_str(text.get(copied..)?);
    Some(amended)
}

fn scan(text: &str) -> Scanner<'_, StrInput<'_>> {
    Scanner::new(StrInput::new(text))
}

/// This keeps the refusal of a hostile file within a second.
const MAX_BYTES_SCANNED: usize = 4 << 20;
