//! Tells the forms of an identity key apart by their content.

use memchr::memmem;
use zeroize::Zeroizing;

use super::error::KeyFileError;
use super::secret::{Found, Secret};
use super::{openssh, pkcs, text};
use crate::crypto::{Delegation, OnionAddress};
use crate::encoding;

pub(super) const TOR_HEADER: &[u8] = b"== ed25519v1-secret: type0 ==\0\0\0";
/// How tor's file starts in base64.
const TOR_HEADER_IN_BASE64: &str = "PT0gZWQyNTUxOXYxLXNlY3Jl";
/// What precedes a key in the control protocol's `ADD_ONION`.
const KEY_BLOB: &str = "ED25519-V3:";

pub(super) fn find(bytes: &[u8]) -> Result<Found, KeyFileError> {
    in_binary(bytes).or_else(|| in_text(bytes)).unwrap_or_else(|| Err(diagnose(bytes)))
}

fn in_binary(bytes: &[u8]) -> Option<Result<Found, KeyFileError>> {
    if let Some(body) = bytes.strip_prefix(TOR_HEADER) {
        // An editor or `echo` may have added a line end.
        return Some(match body.split_at_checked(64) {
            Some((key, b"" | b"\n" | b"\r\n")) => Secret::expanded(key).map(Found::from),
            _ => Err(KeyFileError::TorLength(bytes.len())),
        });
    }
    if let Some(container) = bytes.strip_prefix(openssh::MAGIC) {
        return Some(openssh::read(container));
    }
    if Zeroizing::new(encoding::text(bytes)).is_ascii() {
        return None;
    }
    if pkcs::is_in(bytes) {
        return Some(pkcs::read(bytes));
    }
    Secret::from_bare(bytes.try_into().ok()?).map(|secret| Ok(secret.into()))
}

fn in_text(bytes: &[u8]) -> Option<Result<Found, KeyFileError>> {
    let decoded = Zeroizing::new(encoding::text(bytes));
    let text = decoded.as_bytes();
    if let Some(der) = text::armored(text, "PRIVATE KEY") {
        return Some(der.and_then(|der| pkcs::read(&der)));
    }
    // Some Java programs put this label on 64 bare bytes.
    if let Some(body) = text::armored(text, "OPENSSH PRIVATE KEY") {
        return Some(body.and_then(|body| in_binary(&body).unwrap_or(Err(KeyFileError::Damaged))));
    }
    if let Some(inner) = text::encoded(text) {
        return Some(find(&inner));
    }
    among_other_text(text)
}

/// As in tor's reply to `ADD_ONION`, mkp224o's YAML or a file of variables.
fn among_other_text(text: &[u8]) -> Option<Result<Found, KeyFileError>> {
    let marker = [TOR_HEADER_IN_BASE64, KEY_BLOB].into_iter().find(|marker| has(text, marker))?;
    let mut places = memmem::find_iter(text, marker);
    let key = &text[places.next()?..];
    if places.next().is_some() {
        return Some(Err(KeyFileError::Several));
    }
    let found = match key.strip_prefix(KEY_BLOB.as_bytes()) {
        Some(blob) => text::leading_base64(blob, 64).and_then(|key| Secret::expanded(&key)).map(Found::from),
        None => text::leading_base64(key, TOR_HEADER.len() + 64).and_then(|file| find(&file)),
    };
    Some(found.map(|found| Found { stated: stated_address(text), ..found }))
}

fn stated_address(text: &[u8]) -> Option<OnionAddress> {
    ["ServiceID", "hostname"].into_iter().find_map(|label| {
        let mut words = text::after(text, label)?.split(|byte| !byte.is_ascii_alphanumeric());
        str::from_utf8(words.find(|word| !word.is_empty())?).ok()?.parse().ok()
    })
}

/// What a file is, given that no key was found in it.
fn diagnose(bytes: &[u8]) -> KeyFileError {
    const ENCRYPTED: [&str; 6] = [
        "ENCRYPTED",
        "== Boxed Ed25519 key",
        "$ANSIBLE_VAULT",
        "age-encryption.org",
        "PGP MESSAGE",
        "\0GITCRYPT",
    ];
    const PUBLIC: [&str; 3] = ["PUBLIC KEY-----", "== ed25519v1-public", "ssh-ed25519 "];
    let has_any = |markers: &[&str]| markers.iter().any(|marker| has(bytes, marker));
    if bytes.is_empty() {
        KeyFileError::Empty
    } else if Delegation::is_in(bytes) {
        KeyFileError::Delegation
    } else if has_any(&ENCRYPTED) {
        KeyFileError::Encrypted
    } else if has_any(&["BEGIN RSA PRIVATE KEY", "RSA1024:"]) {
        KeyFileError::Rsa
    } else if has_any(&PUBLIC) {
        KeyFileError::Public
    } else if has_any(&["PRIVATE KEY-----", ":x25519:"]) {
        KeyFileError::OtherKind
    } else if TOR_HEADER.starts_with(bytes) || has(bytes, "== ed25519v1-secret") {
        KeyFileError::TorLength(bytes.len())
    } else if bytes.trim_ascii_end().ends_with(b".onion") {
        KeyFileError::Hostname
    } else if bytes.len() == 32 {
        KeyFileError::Ambiguous
    } else {
        KeyFileError::Unrecognised
    }
}

fn has(bytes: &[u8], marker: &str) -> bool {
    memmem::find(bytes, marker.as_bytes()).is_some()
}
