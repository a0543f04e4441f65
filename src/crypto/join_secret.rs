//! The secret by which a balancer and its backends know each other.

use std::fmt;

use data_encoding::HEXLOWER_PERMISSIVE as HEX;
use rand::CryptoRng;
use zeroize::Zeroizing;

use super::primitives::looks_random;
use crate::encoding;

/// One secret, or two while one replaces the other.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinSecrets(Vec<JoinSecret>);

#[derive(Clone, PartialEq, Eq)]
pub struct JoinSecret(Zeroizing<[u8; 32]>);

/// None of these quotes the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinSecretError {
    #[error("it has no secret; {MAKE}")]
    Empty,
    #[error(
        "line {0} is not one secret of 32 random bytes in base64 or hex, and a password is too weak; {MAKE}"
    )]
    Malformed(usize),
    #[error("line {0} is not random, and so could be guessed; {MAKE}")]
    Weak(usize),
    #[error("it has more than two secrets; keep only the one in use and its replacement")]
    TooMany,
}

const MAKE: &str = "make one with `onionbraid init --join-secret FILE`";

impl JoinSecrets {
    pub const MOST: usize = 2;

    /// The text of a file with a new secret.
    pub fn generate_text(rng: &mut impl CryptoRng) -> Zeroizing<String> {
        let mut bytes = Zeroizing::new([0; 32]);
        rng.fill_bytes(bytes.as_mut());
        let line = Zeroizing::new(encoding::padded(bytes.as_ref()));
        Zeroizing::new([line.as_str(), "\n"].concat())
    }

    /// Takes a secret from each line, but for blank lines and comments.
    pub fn parse(text: &str) -> Result<Self, JoinSecretError> {
        let mut secrets = Vec::with_capacity(Self::MOST);
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.split('#').next().unwrap_or_default();
            // Files that are put together may each have begun with a byte order mark.
            let line = line.trim_start_matches('\u{feff}').trim();
            if line.is_empty() {
                continue;
            }
            let secret = JoinSecret::decode(line.as_bytes()).ok_or(JoinSecretError::Malformed(number))?;
            if !looks_random(&secret.0) {
                return Err(JoinSecretError::Weak(number));
            }
            if secrets.contains(&secret) {
                continue;
            }
            if secrets.len() == Self::MOST {
                return Err(JoinSecretError::TooMany);
            }
            secrets.push(secret);
        }
        if secrets.is_empty() { Err(JoinSecretError::Empty) } else { Ok(Self(secrets)) }
    }

    /// It is never empty.
    pub fn all(&self) -> &[JoinSecret] {
        &self.0
    }
}

impl JoinSecret {
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    fn decode(line: &[u8]) -> Option<Self> {
        let mut bytes = Zeroizing::new([0; 32]);
        if line.len() == 64 {
            HEX.decode_mut(line, bytes.as_mut()).ok()?;
        } else {
            *bytes = encoding::decode_array(line)?;
        }
        Some(Self(bytes))
    }
}

impl fmt::Debug for JoinSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinSecrets({})", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_line() -> String {
        JoinSecrets::generate_text(&mut rand::rng()).to_string()
    }

    #[test]
    fn a_secret_is_the_same_however_it_is_written() {
        let line = new_line();
        let secrets = JoinSecrets::parse(&line).unwrap();
        let hex = HEX.encode(secrets.all()[0].as_bytes());
        let unpadded = line.trim().trim_end_matches('=');
        for text in [
            &hex,
            &hex.to_uppercase(),
            unpadded,
            &format!("{line}\u{feff}{line}"),
            &format!("# ours\n\n {hex} # new\n{line}"),
        ] {
            assert_eq!(JoinSecrets::parse(text).as_ref(), Ok(&secrets), "{text}");
        }
    }

    #[test]
    fn what_people_make_up_is_refused() {
        let counting = Vec::from_iter(200..232_u8);
        for (text, error) in [
            (" \n# none\n".to_owned(), JoinSecretError::Empty),
            ("\nchangeme".to_owned(), JoinSecretError::Malformed(2)),
            ("0".repeat(64), JoinSecretError::Weak(1)),
            ("deadbeef".repeat(8), JoinSecretError::Weak(1)),
            ("0123456789abcdef".repeat(4), JoinSecretError::Weak(1)),
            (HEX.encode(&counting), JoinSecretError::Weak(1)),
            (encoding::padded(b"The quick brown fox jumps over a"), JoinSecretError::Weak(1)),
            ([new_line(), new_line(), new_line()].concat(), JoinSecretError::TooMany),
        ] {
            assert_eq!(JoinSecrets::parse(&text), Err(error), "{text}");
        }
    }
}
