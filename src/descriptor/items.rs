//! The syntax that all three layers share: keyword lines, each with an optional base64 block.

use super::DescriptorError;
use crate::encoding;
use crate::encoding::{take_line, take_word, words};

/// A keyword line, with the block that follows it.
pub(super) struct Item<'a> {
    pub keyword: &'a [u8],
    /// The rest of the line.
    arguments: &'a [u8],
    block: Option<Block<'a>>,
}

/// What stands between a BEGIN line and its END line, decoded.
struct Block<'a> {
    label: &'a [u8],
    bytes: Vec<u8>,
}

impl<'a> Item<'a> {
    pub fn args(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        words(self.arguments)
    }

    pub fn arg(&self, index: usize) -> Option<&'a [u8]> {
        self.args().nth(index)
    }

    pub fn is(&self, keyword: &str) -> bool {
        self.keyword == keyword.as_bytes()
    }

    pub fn block(&self, label: &str) -> Option<&[u8]> {
        let block = self.block.as_ref()?;
        (block.label == label.as_bytes()).then_some(&block.bytes)
    }
}

pub(super) fn parse(mut text: &[u8]) -> Result<Vec<Item<'_>>, DescriptorError> {
    let mut items = Vec::new();
    while !text.is_empty() {
        let mut line = take_line(&mut text);
        let Some(keyword) = take_word(&mut line) else { continue };
        let block = if text.starts_with(BEGIN) {
            Some(take_block(&mut text).ok_or(DescriptorError::BrokenBlock)?)
        } else {
            None
        };
        items.push(Item { keyword, arguments: line, block });
    }
    Ok(items)
}

/// The certificate under the first line that is just `keyword`. Nothing else of the text is looked at.
pub(super) fn find_cert(text: &[u8], keyword: &str) -> Option<Vec<u8>> {
    let line = format!("\n{keyword}\n");
    let mut rest = &text[memchr::memmem::find(text, line.as_bytes())? + line.len()..];
    take_block(&mut rest).filter(|block| block.label == CERT_LABEL.as_bytes()).map(|block| block.bytes)
}

/// Reads the item that must occur exactly once.
pub(super) fn one<'i, 'a, T>(
    items: &'i [Item<'a>],
    keyword: &'static str,
    read: impl FnOnce(&'i Item<'a>) -> Option<T>,
) -> Result<T, DescriptorError> {
    optional(items, keyword)?.and_then(read).ok_or(DescriptorError::Field(keyword))
}

/// The encrypted layer in the item that must occur exactly once.
pub(super) fn message(items: &[Item<'_>], keyword: &'static str) -> Result<Vec<u8>, DescriptorError> {
    one(items, keyword, |item| item.block(MESSAGE_LABEL)).map(Vec::from)
}

/// The item that may occur at most once.
pub(super) fn optional<'i, 'a>(
    items: &'i [Item<'a>],
    keyword: &'static str,
) -> Result<Option<&'i Item<'a>>, DescriptorError> {
    let mut found = items.iter().filter(|item| item.is(keyword));
    let first = found.next();
    if found.next().is_some() {
        return Err(DescriptorError::Field(keyword));
    }
    Ok(first)
}

/// A block, without the LF after its END line.
pub(super) fn block(label: &str, bytes: &[u8]) -> String {
    let base64 = encoding::padded(bytes);
    let mut text = String::with_capacity(base64.len() + base64.len() / LINE_LENGTH + 64);
    text.extend(["-----BEGIN ", label, "-----\n"]);
    for start in (0..base64.len()).step_by(LINE_LENGTH) {
        text.push_str(&base64[start..base64.len().min(start + LINE_LENGTH)]);
        text.push('\n');
    }
    text + "-----END " + label + "-----"
}

fn take_block<'a>(text: &mut &'a [u8]) -> Option<Block<'a>> {
    let label = take_line(text).strip_prefix(BEGIN)?.strip_suffix(DASHES)?;
    let (mut body, rest) = text.split_at(memchr::memchr(b'-', text)?);
    *text = rest;
    if take_line(text).strip_prefix(b"-----END ")?.strip_suffix(DASHES)? != label {
        return None;
    }
    let mut base64 = Vec::with_capacity(body.len());
    while !body.is_empty() {
        base64.extend_from_slice(take_line(&mut body));
    }
    Some(Block { label, bytes: encoding::decode(&base64)? })
}

pub(super) const CERT_LABEL: &str = "ED25519 CERT";
pub(super) const MESSAGE_LABEL: &str = "MESSAGE";
const LINE_LENGTH: usize = 64;
const BEGIN: &[u8] = b"-----BEGIN ";
const DASHES: &[u8] = b"-----";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_reads_the_same_with_lines_of_any_length() {
        let bytes = Vec::from_iter(0..=255);
        let encoded = encoding::padded(&bytes);
        for line_length in 1..=encoded.len() {
            let mut text = b"encrypted\n-----BEGIN MESSAGE-----\n".to_vec();
            for line in encoded.as_bytes().chunks(line_length) {
                text.extend([line, b"\n"].concat());
            }
            text.extend(b"-----END MESSAGE-----\n");
            let items = parse(&text).unwrap();
            assert_eq!(items[0].block(MESSAGE_LABEL), Some(&bytes[..]), "lines of {line_length}");
        }
    }
}
