//! The backend's own identity key, in its HiddenServiceDir.
//!
//! tor replaces a key that it cannot read with a new one, so it is given only a key that it can.

use std::path::Path;

use crate::config::read_secret;
use crate::crypto::{IdentityKey, OnionAddress, generate_tors_file, is_tors_file};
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
    if frontends.contains(&address) {
        return Err(format!(
            "{shown} is the key of the frontend {address}, which belongs on the balancer only; give this backend \
             a folder of its own with --tor-data"
        ));
    }
    if !is_tors_file(&read_secret(&path)?) {
        return Err(format!(
            "{shown} has the key of {address}, but not in the 96 bytes that tor wrote, so tor would replace it; \
             restore tor's file, or give this backend a new address with an empty --tor-data"
        ));
    }
    Ok(key)
}
