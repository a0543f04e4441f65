//! The small encodings of tor's documents: base64 (vectorised where the CPU allows), numbers, lines, words.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurposeConfig, PAD_INDIFFERENT, STANDARD_NO_PAD};

const CONFIG: GeneralPurposeConfig = PAD_INDIFFERENT.with_decode_allow_trailing_bits(true);

#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))]
static ENGINE: LazyLock<base64::engine::Simd> = LazyLock::new(|| base64::engine::Simd::standard(CONFIG));
#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon"))))]
static ENGINE: LazyLock<base64::engine::GeneralPurpose> =
    LazyLock::new(|| base64::engine::GeneralPurpose::new(&base64::alphabet::STANDARD, CONFIG));

/// Base64 that ends in `=` where need be.
pub fn padded(bytes: &[u8]) -> String {
    ENGINE.encode(bytes)
}

/// Base64 with no `=` at its end.
pub fn unpadded(bytes: &[u8]) -> String {
    STANDARD_NO_PAD.encode(bytes)
}

/// Takes text with or without padding.
pub fn decode(text: &[u8]) -> Option<Vec<u8>> {
    ENGINE.decode(text).ok()
}

/// Takes only text that stands for exactly `N` bytes.
pub fn decode_array<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (ENGINE.decode_slice(text, &mut bytes).ok()? == N).then_some(bytes)
}

/// A decimal number in ASCII.
pub fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// Whether a list of protocol versions such as `1-2,4` includes `version`.
pub fn versions_include(ranges: &[u8], version: u32) -> bool {
    ranges.split(|&byte| byte == b',').any(|range| {
        let mut ends = range.splitn(2, |&byte| byte == b'-').map(number::<u32>);
        let Some(low) = ends.next().flatten() else { return false };
        match ends.next() {
            None => low == version,
            Some(high) => high.is_some_and(|high| (low..=high).contains(&version)),
        }
    })
}

/// The lines of `text` without their LF.
pub fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || (!text.is_empty()).then(|| take_line(&mut text)))
}

/// Cuts the first line off `text` and returns it without its LF.
pub fn take_line<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    let end = memchr::memchr(b'\n', text).unwrap_or(text.len());
    let line = &text[..end];
    *text = text.get(end + 1..).unwrap_or_default();
    line
}

/// The text of a file: UTF-8, or UTF-16 with a byte order mark. Other bytes become replacement characters.
pub fn text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// The words of a line.
pub fn words(mut line: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || take_word(&mut line))
}

/// Cuts the first word off `line`. Spaces and tabs separate words.
pub fn take_word<'a>(line: &mut &'a [u8]) -> Option<&'a [u8]> {
    let start = line.iter().position(|byte| !matches!(byte, b' ' | b'\t'))?;
    let from_word = &line[start..];
    let length = memchr::memchr2(b' ', b'\t', from_word).unwrap_or(from_word.len());
    let (word, rest) = from_word.split_at(length);
    *line = rest;
    Some(word)
}

/// Whether printing it could start a line, steer a terminal or reverse the text around it.
pub fn is_disruptive(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_lists() {
        for (list, expected) in [("2", true), ("1-2", true), ("1,3", false), ("1,2-4", true), ("12", false)] {
            assert_eq!(versions_include(list.as_bytes(), 2), expected, "{list}");
        }
        assert!(!versions_include(b"", 2) && !versions_include(b"2-", 2));
    }

    #[test]
    fn any_run_of_spaces_and_tabs_separates_words() {
        assert_eq!(Vec::from_iter(words(b"\t one\ttwo \t three\r ")), [&b"one"[..], b"two", b"three\r"]);
        assert_eq!(words(b" \t").next(), None);
    }

    #[test]
    fn arrays_need_the_exact_length() {
        assert_eq!(decode_array(b"AAE="), Some([0, 1]));
        assert_eq!(decode_array(b"AAE"), Some([0, 1]));
        assert_eq!(decode_array::<3>(b"AAE="), None);
        assert_eq!(decode_array::<1>(b"AAE="), None);
    }
}
