use crate::crypto::OnionAddress;

/// Reads an address as people paste it: in any case, with or without `.onion`, as a URL, or with white space
/// around it. The error says what is wrong and what to do.
pub fn parse_address(text: &str) -> Result<OnionAddress, String> {
    parse_address_from(text, "copy the address from the `hostname` file in the backend's HiddenServiceDir")
}

/// `cure` says where the right address is found.
pub fn parse_address_from(text: &str, cure: &str) -> Result<OnionAddress, String> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    if text.starts_with('<') && text.ends_with('>') && !text.contains(".onion") {
        return Err(format!("the address is still the placeholder {text:?}; {cure}"));
    }
    let host = text.split_once("://").map_or(text, |(_scheme, rest)| rest);
    // Only a port, a path, a query or a fragment may follow; anything else could be a second address.
    let end =
        host.find([':', '/', '?', '#']).filter(|&end| !host[end..].contains([' ', ',', ';', '\n', '\t']));
    let host = host[..end.unwrap_or(host.len())].trim_end_matches('.');
    host.strip_prefix("www.").unwrap_or(host).parse().map_err(|error| {
        let shown: String = text.chars().take(100).collect();
        format!("{shown:?} is not an onion address: {error}; {cure}")
    })
}
