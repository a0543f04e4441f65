//! Bytes to text, however an editor has saved them.

/// UTF-8, or UTF-16 as Windows tools write it, with LF line ends. Bytes of other encodings can only be in
/// comments and names, where a replacement character does no harm.
pub(super) fn decode(bytes: &[u8]) -> String {
    let utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&body.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, body @ ..] => utf16(body, u16::from_le_bytes),
        [0xfe, 0xff, body @ ..] => utf16(body, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // Word processors and web pages slip in no-break spaces; DOS tools end a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    join_surrogates(text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
}

/// JSON writers spell an emoji as two escapes, which YAML does not allow.
fn join_surrogates(text: String) -> String {
    let (mut joined, mut done) = (String::new(), 0);
    let unit_at = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    for (at, _) in text.match_indices("\\u") {
        let halves = unit_at(at).filter(|high| (0xd800..0xdc00).contains(high)).zip(unit_at(at + 6));
        let read = halves.and_then(|(high, low)| char::decode_utf16([high, low]).next()?.ok());
        if let Some(character) = read {
            joined.push_str(&text[done..at]);
            joined.push(character);
            done = at + 12;
        }
    }
    if done == 0 { text } else { joined + &text[done..] }
}
