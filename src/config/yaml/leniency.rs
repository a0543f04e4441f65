//! What libyaml takes and the parser refuses, rewritten so that it means the same to both. Lines keep their numbers.

use std::borrow::Cow;

use serde_saphyr::granit_parser::{ErrorKind, ScanError, Scanner, StrInput, TokenType};
use serde_saphyr::{Error, ExternalMessageSource};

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

/// `text` without the cause of `error`, if that is one that libyaml overlooks.
pub fn amend(text: &str, error: &Error) -> Option<String> {
    let position = error.location()?.span().offset() as usize;
    let at = text.char_indices().nth(position).map_or(text.len(), |(at, _)| at);
    let (before, after) = text.split_at(at);
    if is_about_a_tag(error) {
        // A standard tag that does not fit its value, or that the parser cannot give as text: `!!timestamp`.
        let (before_tag, tag) = before.rsplit_once("!!")?;
        let after_tag = tag.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        return Some(format!("{before_tag}{after_tag}{after}"));
    }
    match scan_error(error)?.kind() {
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
    for token in Scanner::new(StrInput::new(&spaced)).map_while(Result::ok) {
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

pub fn is_about_a_tag(error: &Error) -> bool {
    matches!(
        error,
        Error::UnsupportedTag { .. }
            | Error::InvalidScalar { .. }
            | Error::InvalidBooleanStrict { .. }
            | Error::TaggedScalarCannotDeserializeIntoString { .. }
    )
}

pub fn scan_error(error: &Error) -> Option<&ScanError> {
    let Error::ExternalMessage { source, .. } = error else { return None };
    let ExternalMessageSource::Parser(scan_error) = source.as_ref() else { return None };
    Some(scan_error)
}
