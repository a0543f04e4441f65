//! The two file formats of an identity key, told apart by content.

use memchr::memmem;
use pkcs8::der::Decode;
use pkcs8::der::asn1::OctetStringRef;
use pkcs8::{ObjectIdentifier, PrivateKeyInfoRef};
use rand::CryptoRng;
use zeroize::Zeroizing;

use super::delegation::Delegation;
use super::keys::{DegenerateKey, IdentityKey};

impl IdentityKey {
    /// Reads tor's `hs_ed25519_secret_key` or a PKCS#8 PEM file.
    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, KeyFileError> {
        if let Some(body) = bytes.strip_prefix(TOR_HEADER) {
            // An editor or `echo` may have added a line end.
            return match body.split_first_chunk() {
                Some((key, b"" | b"\n" | b"\r\n")) => {
                    Self::from_expanded(key).map_err(KeyFileError::Degenerate)
                }
                _ => Err(KeyFileError::TorLength(bytes.len())),
            };
        }
        let has = |marker: &str| memmem::find(bytes, marker.as_bytes()).is_some();
        match memmem::find(bytes, PEM_BEGIN.as_bytes()) {
            Some(start) => from_pem(&bytes[start + PEM_BEGIN.len()..]),
            None if bytes.is_empty() => Err(KeyFileError::Empty),
            None if Delegation::is_in(bytes) => Err(KeyFileError::Delegation),
            None if has("ENCRYPTED") || has("== Boxed Ed25519 key") => Err(KeyFileError::Encrypted),
            None if has("BEGIN RSA PRIVATE KEY") => Err(KeyFileError::Rsa),
            None if has("PUBLIC KEY-----") || has("== ed25519v1-public") => Err(KeyFileError::Public),
            None if has("PRIVATE KEY-----") && has("-----BEGIN") => Err(KeyFileError::OtherKind),
            None if TOR_HEADER.starts_with(bytes) || has("== ed25519v1-secret") => {
                Err(KeyFileError::TorLength(bytes.len()))
            }
            None if bytes.trim_ascii_end().ends_with(b".onion") => Err(KeyFileError::Hostname),
            None => Err(KeyFileError::Unrecognised),
        }
    }
}

/// A new identity key, as the text of a PKCS#8 PEM file.
pub fn generate_pem(rng: &mut impl CryptoRng) -> Zeroizing<String> {
    let mut der = Zeroizing::new([0; 48]);
    der[..16].copy_from_slice(ED25519_DER_HEADER);
    rng.fill_bytes(&mut der[16..]);
    let pem = pkcs8::der::pem::encode_string("PRIVATE KEY", pkcs8::LineEnding::LF, &*der);
    Zeroizing::new(pem.expect("the label and the length are fixed and valid"))
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyFileError {
    #[error("it is empty; restore the key from a backup")]
    Empty,
    #[error("it is a public key; name the secret one, which tor calls hs_ed25519_secret_key")]
    Public,
    #[error("it holds an address, not a key; name the secret key, which tor calls hs_ed25519_secret_key")]
    Hostname,
    #[error("it is a delegation; name the identity key that it was made from")]
    Delegation,
    #[error("it is an RSA key, for a v2 service, which Tor no longer serves; make a new, Ed25519 key")]
    Rsa,
    #[error("it is encrypted; decrypt it first, as with `openssl pkey -in OLD -out NEW`")]
    Encrypted,
    #[error("it is not an Ed25519 key in PKCS#8 form; make one with `openssl genpkey -algorithm ed25519`")]
    OtherKind,
    #[error(
        "it is truncated or altered ({0} bytes, where tor's key files have 96); copy it again, as binary"
    )]
    TorLength(usize),
    #[error("its PEM text is truncated or damaged; restore the key from a backup")]
    DamagedPem,
    #[error(transparent)]
    Degenerate(DegenerateKey),
    #[error("it is neither tor's hs_ed25519_secret_key nor a PKCS#8 PEM key; name one of those")]
    Unrecognised,
}

/// Takes what follows the BEGIN line's dashes. Line ends, indentation and wrapping are not held against it.
fn from_pem(text: &[u8]) -> Result<IdentityKey, KeyFileError> {
    let end = memmem::find(text, PEM_END.as_bytes()).ok_or(KeyFileError::DamagedPem)?;
    // Sized up front, since growing would leave copies of the key behind.
    let mut tidy = Zeroizing::new(Vec::with_capacity(end * 2 + 64));
    tidy.extend_from_slice(PEM_BEGIN.as_bytes());
    for (index, byte) in text[..end].iter().filter(|byte| !byte.is_ascii_whitespace()).enumerate() {
        if index % 64 == 0 {
            tidy.push(b'\n');
        }
        tidy.push(*byte);
    }
    tidy.push(b'\n');
    tidy.extend_from_slice(PEM_END.as_bytes());

    let mut buffer = Zeroizing::new(vec![0; end]);
    let (_, der) = pkcs8::der::pem::decode(&tidy, &mut buffer).map_err(|_| KeyFileError::DamagedPem)?;
    let info = PrivateKeyInfoRef::from_der(der).map_err(|_| KeyFileError::DamagedPem)?;
    match info.algorithm.oid {
        ED25519 => {}
        RSA => return Err(KeyFileError::Rsa),
        _ => return Err(KeyFileError::OtherKind),
    }
    let seed =
        <&OctetStringRef>::from_der(info.private_key.as_bytes()).map_err(|_| KeyFileError::DamagedPem)?;
    Ok(IdentityKey::from_seed(seed.as_bytes().try_into().map_err(|_| KeyFileError::DamagedPem)?))
}

const TOR_HEADER: &[u8] = b"== ed25519v1-secret: type0 ==\0\0\0";
const PEM_BEGIN: &str = "-----BEGIN PRIVATE KEY-----";
const PEM_END: &str = "-----END PRIVATE KEY-----";
/// All that precedes the seed in a version 1 PKCS#8 document (RFC 8410, section 7).
const ED25519_DER_HEADER: &[u8; 16] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");
const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn pem() -> String {
        generate_pem(&mut rand::rngs::StdRng::seed_from_u64(1)).to_string()
    }

    #[test]
    fn pem_survives_editors() {
        let address = IdentityKey::from_file_bytes(pem().as_bytes()).unwrap().address();
        for text in
            [pem().replace('\n', "\r\n"), format!("\u{feff}note\n{}\n\n", pem()), pem().replace('\n', "\n  ")]
        {
            assert_eq!(IdentityKey::from_file_bytes(text.as_bytes()).unwrap().address(), address);
        }
    }

    #[test]
    fn no_truncated_key_is_taken() {
        for whole in [pem().trim_end().as_bytes(), &[TOR_HEADER, &[7; 64]].concat()] {
            assert!(IdentityKey::from_file_bytes(whole).is_ok());
            for length in 0..whole.len() {
                assert!(IdentityKey::from_file_bytes(&whole[..length]).is_err(), "{length}");
            }
        }
    }
}
