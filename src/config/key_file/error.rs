//! Why a file gives no identity key. No cure here may be a new key: that would be a new address.

use crate::crypto::{DegenerateKey, OnionAddress};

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
    #[error(
        "it is an RSA key, as for TLS or for a v2 service, which Tor no longer serves; name the key of the \
         56-character address, which tor calls hs_ed25519_secret_key"
    )]
    Rsa,
    #[error(
        "it is encrypted; decrypt a copy with the tool that encrypted it, as with `openssl pkey -in OLD -out NEW` \
         or `ssh-keygen -p -f COPY`"
    )]
    Encrypted,
    #[error(
        "it is not an Ed25519 key, so no onion address comes from it; name the service's identity key, which tor \
         calls hs_ed25519_secret_key and Arti ks_hs_id.ed25519_expanded_private"
    )]
    OtherKind,
    #[error(
        "it is truncated or altered ({0} bytes, where tor's key files have 96); copy it again, as binary"
    )]
    TorLength(usize),
    #[error("the key in it is truncated or damaged; copy it again, or restore it from a backup")]
    Damaged,
    #[error("it holds several keys; copy the one for this service into a file of its own")]
    Several,
    #[error(
        "it holds 32 bytes, which could be a seed, half of a key or a public key; keep it, and if it is a seed, \
         name a file that holds 302e020100300506032b657004220420 and then the seed, in hex"
    )]
    Ambiguous,
    #[error(
        "its secret is the key of {actual}, but the file says that it belongs to {stated}; keep the file, and copy \
         the key again from where {stated} was served"
    )]
    Inconsistent { actual: OnionAddress, stated: OnionAddress },
    #[error(
        "its secret is the key of {actual}, but the file gives another address, as happens if it holds a seed where \
         an expanded key belongs; keep it, and name a file that holds only its 64 key bytes"
    )]
    MisplacedSeed { actual: OnionAddress },
    #[error(transparent)]
    Degenerate(#[from] DegenerateKey),
    #[error(
        "it is neither tor's hs_ed25519_secret_key nor a key in PEM, OpenSSH or ED25519-V3 form; keep it, and name \
         the service's key in one of those forms"
    )]
    Unrecognised,
}
