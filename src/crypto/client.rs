//! Restricted discovery (rend-spec, section 3.4): a cookie that opens the inner layer, encrypted for each client.

use std::fmt;
use std::sync::LazyLock;

use ctr::cipher::{KeyIvInit, StreamCipher};
use curve25519_dalek::MontgomeryPoint;
use data_encoding::{BASE32_NOPAD, Encoding};
use rand::{CryptoRng, RngExt};
use shake::{ExtendableOutput, Shake256, Update, XofReader};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::blinding::Subcredential;
use super::curve::is_sound_x25519;
use super::primitives::Aes256Ctr;
use crate::encoding;

/// An authorized client's public key (`KP_hsc_desc_enc`), known not to be of low order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub(super) [u8; 32]);

/// An authorized client's secret key (`KS_hsc_desc_enc`).
pub struct ClientKey(Zeroizing<[u8; 32]>);

/// `N_hs_desc_enc`. The specification gives it 32 bytes, and tor 16.
#[derive(Clone)]
pub struct Cookie(pub(super) Zeroizing<[u8; 16]>);

/// The service's half of the exchange with each client (`KS_hss_desc_enc`).
pub struct EphemeralKey(Zeroizing<[u8; 32]>);

/// The fields of an `auth-client` line.
#[derive(Clone, Copy)]
pub struct ClientLine {
    pub id: [u8; 8],
    pub iv: [u8; 16],
    pub encrypted_cookie: [u8; 16],
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientFileError {
    #[error("it is not one line of the form `descriptor:x25519:<public key>`")]
    NotPublicForm,
    #[error("it is not one line of the form `<address>:descriptor:x25519:<secret key>`")]
    NotSecretForm,
    #[error("it holds a client's secret key, which belongs with that client alone")]
    IsSecret,
    #[error("it holds a public key, and the secret one is in the matching .auth_private file")]
    IsPublic,
    #[error("its key is not 52 characters of base32")]
    Encoding,
    #[error("its key is one of the few that anyone could use")]
    LowOrder,
}

impl ClientId {
    /// Reads one of tor's `.auth` files.
    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, ClientFileError> {
        let key = match fields(&Zeroizing::new(encoding::text(bytes)))[..] {
            [b"descriptor", b"x25519", key] => decode(key)?,
            [_, b"descriptor", b"x25519", _] => return Err(ClientFileError::IsSecret),
            _ => return Err(ClientFileError::NotPublicForm),
        };
        if !is_sound_x25519(&key) {
            return Err(ClientFileError::LowOrder);
        }
        Ok(Self(*key))
    }

    pub fn file_text(&self) -> String {
        format!("descriptor:x25519:{}\n", BASE32_NOPAD.encode(&self.0))
    }
}

impl ClientKey {
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        Self(Zeroizing::new(curve25519_dalek::scalar::clamp_integer(rng.random())))
    }

    /// Reads one of tor's `.auth_private` files.
    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, ClientFileError> {
        match fields(&Zeroizing::new(encoding::text(bytes)))[..] {
            [_address, b"descriptor", b"x25519", key] => decode(key).map(Self),
            [b"descriptor", b"x25519", _] => Err(ClientFileError::IsPublic),
            _ => Err(ClientFileError::NotSecretForm),
        }
    }

    /// `address` goes in as it is, and tor wants it without `.onion`.
    pub fn file_text(&self, address: &str) -> Zeroizing<String> {
        let key = Zeroizing::new(BASE32_NOPAD.encode(&*self.0));
        Zeroizing::new([address, ":descriptor:x25519:", &key, "\n"].concat())
    }

    /// The form in which tor's control port takes it.
    pub fn base64(&self) -> Zeroizing<String> {
        Zeroizing::new(encoding::padded(&*self.0))
    }

    pub fn id(&self) -> ClientId {
        ClientId(public_key(&self.0))
    }

    /// Returns `None` if no line is meant for this client.
    pub fn decrypt_cookie(
        &self,
        ephemeral: &[u8; 32],
        subcredential: &Subcredential,
        lines: &[ClientLine],
    ) -> Option<Cookie> {
        let keys = LineKeys::derive(subcredential, &exchange(&self.0, ephemeral));
        let line = lines.iter().find(|line| line.id.ct_eq(&keys.client_id).into())?;
        Some(Cookie(apply_cipher(&keys.cookie_key, &line.iv, &line.encrypted_cookie)))
    }
}

impl PartialEq for ClientKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&*other.0).into()
    }
}

impl fmt::Debug for ClientKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClientKey")
    }
}

impl EphemeralKey {
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        Self(Zeroizing::new(rng.random()))
    }

    pub fn public(&self) -> [u8; 32] {
        public_key(&self.0)
    }

    pub fn encrypt_cookie(
        &self,
        cookie: &Cookie,
        client: &ClientId,
        subcredential: &Subcredential,
        rng: &mut impl CryptoRng,
    ) -> ClientLine {
        let keys = LineKeys::derive(subcredential, &exchange(&self.0, &client.0));
        let iv = rng.random();
        ClientLine {
            id: keys.client_id,
            iv,
            encrypted_cookie: *apply_cipher(&keys.cookie_key, &iv, &cookie.0),
        }
    }
}

impl ClientLine {
    /// tor pads with these, so that the number of clients stays hidden.
    pub fn decoy(rng: &mut impl CryptoRng) -> Self {
        Self { id: rng.random(), iv: rng.random(), encrypted_cookie: rng.random() }
    }
}

fn public_key(secret: &[u8; 32]) -> [u8; 32] {
    MontgomeryPoint::mul_base_clamped(*secret).0
}

fn exchange(secret: &[u8; 32], public: &[u8; 32]) -> Zeroizing<[u8; 32]> {
    Zeroizing::new(MontgomeryPoint(*public).mul_clamped(*secret).0)
}

/// The specification's `CLIENT-ID` and `COOKIE-KEY`.
struct LineKeys {
    client_id: [u8; 8],
    cookie_key: Zeroizing<[u8; 32]>,
}

impl LineKeys {
    fn derive(subcredential: &Subcredential, shared: &[u8; 32]) -> Self {
        let mut output = Shake256::default().chain(subcredential.0).chain(shared).finalize_xof();
        let mut keys = Self { client_id: [0; 8], cookie_key: Zeroizing::new([0; 32]) };
        output.read(&mut keys.client_id);
        output.read(&mut *keys.cookie_key);
        keys
    }
}

fn apply_cipher(key: &[u8; 32], iv: &[u8; 16], input: &[u8; 16]) -> Zeroizing<[u8; 16]> {
    let mut output = Zeroizing::new(*input);
    Aes256Ctr::new(key.into(), iv.into()).apply_keystream(&mut *output);
    output
}

fn fields(text: &str) -> Vec<&[u8]> {
    text.as_bytes().split(|&byte| byte == b':').map(<[u8]>::trim_ascii).collect()
}

/// In either case, and with or without the padding that the `base32` tool leaves.
fn decode(text: &[u8]) -> Result<Zeroizing<[u8; 32]>, ClientFileError> {
    // The last character has four bits to spare, and tor takes any value of them.
    static BASE32: LazyLock<Encoding> = LazyLock::new(|| {
        let mut specification = BASE32_NOPAD.specification();
        specification.check_trailing_bits = false;
        specification.encoding().expect("it is a valid encoding with one check less")
    });
    let upper = Zeroizing::new(text.strip_suffix(b"====").unwrap_or(text).to_ascii_uppercase());
    let mut key = Zeroizing::new([0; 32]);
    if upper.len() != 52 || BASE32.decode_mut(&upper, &mut *key).is_err() {
        return Err(ClientFileError::Encoding);
    }
    Ok(key)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn files_are_read_as_people_save_them_and_not_mixed_up() {
        let key = ClientKey::generate(&mut rand::rngs::StdRng::seed_from_u64(1));
        let public = key.id().file_text();
        let secret = key.file_text("unknown");
        let read = |text: &str| ClientId::from_file_bytes(text.as_bytes());
        for text in [public.to_lowercase(), format!("\u{feff}{}====\r\n\r\n", public.trim())] {
            assert_eq!(read(&text), Ok(key.id()));
        }
        let by_powershell =
            Vec::from_iter(format!("\u{feff}{public}").encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(ClientId::from_file_bytes(&by_powershell), Ok(key.id()));
        assert_eq!(read(&secret), Err(ClientFileError::IsSecret));
        assert_eq!(read(&public[..60]), Err(ClientFileError::Encoding));
        assert_eq!(read(&public.repeat(2)), Err(ClientFileError::NotPublicForm));
        assert_eq!(ClientKey::from_file_bytes(public.as_bytes()), Err(ClientFileError::IsPublic));
        assert_eq!(ClientKey::from_file_bytes(secret.as_bytes()), Ok(key));
    }

    #[test]
    fn a_key_that_would_let_everyone_in_is_refused() {
        for point in curve25519_dalek::constants::EIGHT_TORSION {
            let text = ClientId(point.to_montgomery().0).file_text();
            assert_eq!(ClientId::from_file_bytes(text.as_bytes()), Err(ClientFileError::LowOrder));
        }
    }
}
