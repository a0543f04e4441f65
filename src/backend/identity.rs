//! The backend's own identity key, in its HiddenServiceDir.
//!
//! tor replaces a key that it cannot read with a new one, so it is given only a key that it can.

use std::path::Path;

use tracing::warn;

use crate::config::key_file::{generate_tors_file, is_tors_file, with_new_nonce_prefix};
use crate::config::read_secret;
use crate::crypto::{IdentityKey, OnionAddress};
use crate::discovery::IdentityFile;
use crate::save::{Existing, save};

const SECRET_KEY: &str = "hs_ed25519_secret_key";
const MADE_FROM_THE_KEY: [&str; 2] = ["hostname", "hs_ed25519_public_key"];

/// Returns the key in `service_dir`, and makes one if there has never been one.
pub(super) fn keep_or_make(service_dir: &Path, frontends: &[OnionAddress]) -> Result<IdentityKey, String> {
    let path = service_dir.join(SECRET_KEY);
    let shown = path.display();
    let is_there = |name: &str| service_dir.join(name).symlink_metadata().is_ok();
    if !is_there(SECRET_KEY) {
        if let Some(trace) = MADE_FROM_THE_KEY.into_iter().find(|name| is_there(name)) {
            return Err(format!(
                "{shown} is missing, though `{trace}` is there; restore the key, or give this backend a new address \
                 with an empty --tor-data"
            ));
        }
        save(&path, &generate_tors_file(&mut rand::rng()), 0o600, Existing::Keep)?;
    }

    let key = IdentityFile::read(&path)?.key;
    let address = key.address();
    if frontends.iter().any(|&frontend| frontend == address || key.has_as_second_half(frontend)) {
        return Err(format!(
            "{shown} is the key of the frontend, which belongs on the balancer only; give this backend \
             a folder of its own with --tor-data"
        ));
    }
    let file = read_secret(&path)?;
    if !is_tors_file(&file) {
        return Err(format!(
            "{shown} has the key of {address}, but not in the 96 bytes that tor wrote, so tor would replace it; \
             restore tor's file, or give this backend a new address with an empty --tor-data"
        ));
    }
    // tor signs with this key too, and its signatures would give a weak one away.
    if let Some(weakness) = key.weakness()
        && let Some(mended) = with_new_nonce_prefix(&file, &mut rand::rng())
    {
        save(&path, &mended, 0o600, Existing::Replace)?;
        warn!(
            "the key file {shown} was weak: {weakness}. That half is now random, and the address is the same; for \
             a new one, give this backend an empty --tor-data"
        );
    }
    Ok(key)
}
