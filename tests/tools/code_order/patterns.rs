//! Turns symbols of Rust's v0 mangling into linker patterns that still match after other code has changed.

use std::collections::BTreeSet;

pub struct Function {
    pub symbol: String,
    pub size: usize,
}

struct Candidate {
    pieces: Vec<String>,
    size: usize,
    is_wanted: bool,
}

/// The bytes of unwanted code that one pattern may bring along, for the sake of fewer and shorter patterns.
const SLACK: usize = 256;

/// Patterns that match each of the `wanted` symbols, and little else of `functions`.
pub fn covering(wanted: &BTreeSet<String>, functions: &[Function]) -> Vec<String> {
    let candidate = |Function { symbol, size }: &Function| Candidate {
        pieces: pieces(symbol),
        size: *size,
        is_wanted: wanted.contains(symbol),
    };
    let mut candidates: Vec<_> = functions.iter().map(candidate).collect();
    candidates.sort_by(|one, other| one.pieces.cmp(&other.pieces));
    let mut patterns = Vec::new();
    cover(&candidates, 0, &mut patterns);
    patterns
}

/// All of `group` have the same first `shared` pieces.
fn cover(group: &[Candidate], shared: usize, patterns: &mut Vec<String>) {
    for group in group.chunk_by(|one, other| one.pieces.get(shared) == other.pieces.get(shared)) {
        if !group.iter().any(|candidate| candidate.is_wanted) {
            continue;
        }
        let unwanted: usize =
            group.iter().filter(|candidate| !candidate.is_wanted).map(|candidate| candidate.size).sum();
        match group[0].pieces.get(..=shared) {
            None => patterns.push(group[0].pieces.concat()),
            Some(prefix) if unwanted <= SLACK => patterns.push(prefix.concat() + "*"),
            Some(_) => cover(group, shared + 1, patterns),
        }
    }
}

/// Cuts a symbol after each identifier. A crate's hash and the offset of a back reference change from build to build,
/// and become `*`. So does the number that LLVM appends to tell two copies apart.
fn pieces(symbol: &str) -> Vec<String> {
    let (mut rest, suffix) = symbol.split_once('.').map_or((symbol, ""), |(name, _)| (name, ".*"));
    let mut pieces = Vec::new();
    let mut piece = String::new();
    while !rest.is_empty() {
        if let Some(number) = tagged_number(rest, "Cs") {
            piece += "Cs*_";
            rest = &rest[number.len()..];
        } else if let Some(number) = tagged_number(rest, "B") {
            piece += "B*_";
            rest = &rest[number.len()..];
        } else if let Some(literal) = disambiguator(rest).or_else(|| constant(rest)) {
            // Their digits are not the length of an identifier.
            piece += literal;
            rest = &rest[literal.len()..];
        } else if let Some(identifier) = identifier(rest) {
            pieces.push(std::mem::take(&mut piece) + identifier);
            rest = &rest[identifier.len()..];
        } else {
            piece += &rest[..1];
            rest = &rest[1..];
        }
    }
    pieces.push(piece + suffix);
    pieces
}

/// `tag`, a number in base 62 and `_`, if `text` starts with those.
fn tagged_number<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let digits = text.strip_prefix(tag)?.find('_').filter(|digits| *digits <= 11)?;
    Some(&text[..tag.len() + digits + 1])
}

/// What tells two `impl` blocks or closures of one parent apart.
fn disambiguator(text: &str) -> Option<&str> {
    tagged_number(text, "s")
}

/// An array's length or a const parameter: a letter for `usize` or `bool`, hex digits and `_`.
fn constant(text: &str) -> Option<&str> {
    let (digits, _rest) = text.strip_prefix(['j', 'b'])?.split_once('_')?;
    let is_hex = digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    is_hex.then(|| &text[..digits.len() + 2])
}

/// A length and a name of that length, if `text` starts with those. A `_` may stand between them.
fn identifier(text: &str) -> Option<&str> {
    if text.starts_with('0') {
        return Some("0");
    }
    let digits = text.find(|c: char| !c.is_ascii_digit())?;
    let length: usize = text[..digits].parse().ok()?;
    let separator = usize::from(text[digits..].starts_with('_'));
    text.get(..digits + separator + length)
}
