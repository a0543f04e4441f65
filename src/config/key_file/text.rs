//! Bytes that are written as text. Line ends, indentation and wrapping are not held against them.
//!
//! Every buffer here is sized up front, since growing would leave copies of a key behind.

use data_encoding::{BASE64_NOPAD, Encoding, HEXLOWER_PERMISSIVE};
use memchr::memmem;
use zeroize::Zeroizing;

use super::error::KeyFileError;

type Bytes = Zeroizing<Vec<u8>>;

/// What stands between the two PEM lines with this label. `None` if there is no such first line.
pub(super) fn armored(text: &[u8], label: &str) -> Option<Result<Bytes, KeyFileError>> {
    let body = after(text, &format!("-----BEGIN {label}-----"))?;
    let end = memmem::find(body, format!("-----END {label}-----").as_bytes());
    Some(end.and_then(|end| base64(&squeezed(&body[..end]))).ok_or(KeyFileError::Damaged))
}

/// `None` unless the whole of `text` is hex or base64.
pub(super) fn encoded(text: &[u8]) -> Option<Bytes> {
    let digits = squeezed(text);
    // Hex is valid base64 too, and what is left of a truncated key must not be read as that.
    if digits.iter().all(u8::is_ascii_hexdigit) {
        decode(&HEXLOWER_PERMISSIVE, &digits)
    } else {
        base64(&digits)
    }
}

/// The `length` bytes with whose base64 `text` starts. Other text may follow.
pub(super) fn leading_base64(text: &[u8], length: usize) -> Result<Bytes, KeyFileError> {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    let count = BASE64_NOPAD.encode_len(length);
    let places = text.iter().enumerate().filter(|(_, byte)| !byte.is_ascii_whitespace());
    let (last, _) =
        places.take_while(|(_, byte)| is_digit(byte)).nth(count - 1).ok_or(KeyFileError::Damaged)?;
    if text.get(last + 1).is_some_and(is_digit) {
        return Err(KeyFileError::Damaged);
    }
    base64(&squeezed(&text[..=last])).ok_or(KeyFileError::Damaged)
}

/// What follows the first `marker`.
pub(super) fn after<'a>(text: &'a [u8], marker: &str) -> Option<&'a [u8]> {
    memmem::find(text, marker.as_bytes()).map(|start| &text[start + marker.len()..])
}

/// Without white space, and without the `\n` and `\r` that stand for line ends in a variable or in JSON.
fn squeezed(mut text: &[u8]) -> Bytes {
    let mut digits = Zeroizing::new(Vec::with_capacity(text.len()));
    loop {
        text = match text {
            [] => return digits,
            [b'\\', b'n' | b'r', rest @ ..] => rest,
            [byte, rest @ ..] => {
                digits.extend(Some(*byte).filter(|byte| !byte.is_ascii_whitespace()));
                rest
            }
        };
    }
}

fn base64(digits: &[u8]) -> Option<Bytes> {
    let unpadded = digits.strip_suffix(b"==").or(digits.strip_suffix(b"=")).unwrap_or(digits);
    decode(&BASE64_NOPAD, unpadded)
}

fn decode(encoding: &Encoding, digits: &[u8]) -> Option<Bytes> {
    let mut bytes = Zeroizing::new(vec![0; encoding.decode_len(digits.len()).ok()?]);
    encoding.decode_mut(digits, &mut bytes).ok()?;
    Some(bytes).filter(|bytes| !bytes.is_empty())
}
