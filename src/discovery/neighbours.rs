//! The files that tor and Arti write beside an identity key, and whether the key agrees with them.

use std::path::{Path, PathBuf};

use super::disk::{Cause, Disk, Failure};
use crate::config::key_file::address_of_public_key;
use crate::config::{decode_text, parse_address};
use crate::crypto::{IdentityKey, OnionAddress, Weakness};

const TORS_KEY: &str = "hs_ed25519_secret_key";
const TORS_NEIGHBOURS: [&str; 2] = ["hostname", "hs_ed25519_public_key"];
const ARTIS_KEY: &str = "ks_hs_id.ed25519_expanded_private";
const ARTIS_NEIGHBOUR: &str = "ks_hs_id.ed25519_public";

/// The key file that `path` stands for, which may be a HiddenServiceDir or a service's folder in Arti's keystore.
pub(super) fn key_file_at(path: &Path) -> PathBuf {
    if !path.is_dir() {
        return path.to_owned();
    }
    let tors = path.join(TORS_KEY);
    let artis = path.join(ARTIS_KEY);
    if artis.exists() && !tors.exists() { artis } else { tors }
}

/// Fails if the key of `address`, which was read from `bytes` at `path`, is not the one that was meant. It may
/// return a warning.
pub(super) fn compare(
    disk: &mut Disk,
    path: &Path,
    bytes: &[u8],
    address: OnionAddress,
) -> Result<Option<String>, Failure> {
    let shown = path.display();
    let refusal = |why: String| Failure::broken(format!("cannot use the key file {shown}: {why}"));
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // These have the identity key's format and folder.
    if name.starts_with("ks_hs_blind_id") || name.starts_with("ks_hs_desc_sign") {
        return Err(refusal(format!("it is Arti's key for one time period; name {ARTIS_KEY}")));
    }

    let key = IdentityKey::from_file_bytes(bytes).ok();
    let own = own_neighbours(&name);
    let is_seed = key.as_ref().and_then(IdentityKey::weakness) == Some(Weakness::MisplacedSeed);
    let telling = TORS_NEIGHBOURS.into_iter().filter(|_| is_seed).chain(own.iter().map(String::as_str));
    for name in telling {
        let neighbour = path.with_file_name(name);
        let Some(stated) = stated_address(disk, &neighbour)?.filter(|stated| *stated != address) else {
            continue;
        };
        if key.as_ref().is_some_and(|key| key.has_as_second_half(stated)) {
            return Err(refusal(format!(
                "tor's format makes {address} of it, but {} has another address, as happens if the key file holds \
                 a seed where an expanded key belongs; {SEED_CURE}",
                neighbour.display()
            )));
        } else if own.iter().any(|own| own == name) {
            return Err(refusal(format!(
                "it is the key of {address}, but {} says {stated}; keep both files, and name the key of {stated}, \
                 or, if {address} is the right address, move that other file away",
                neighbour.display()
            )));
        }
    }
    let mut warning =
        key.and_then(|key| key.weakness()).map(|why| format!("the key file {shown} is weak: {why}"));
    if let Some(warning) = warning.as_mut().filter(|_| is_seed) {
        *warning += &format!(
            ". It holds a seed where an expanded key belongs, and stands for {address}, as in tor; for the seed's \
             own address, {SEED_CURE}"
        );
    }
    Ok(warning)
}

const SEED_CURE: &str = "name a file that holds only its 64 key bytes, as from `tail -c 64 OLD > NEW` for a file \
     with tor's header";

/// Only the name that a tool gave to a key ties other files to it. A `hostname` beside `shop.key` may be any
/// service's, such as a backend's.
fn own_neighbours(key: &str) -> Vec<String> {
    if key.contains(TORS_KEY) {
        TORS_NEIGHBOURS.map(|neighbour| key.replace(TORS_KEY, neighbour)).into()
    } else if key == ARTIS_KEY {
        vec![ARTIS_NEIGHBOUR.to_owned()]
    } else {
        Vec::new()
    }
}

/// `None` if the file is missing or names no address.
fn stated_address(disk: &mut Disk, path: &Path) -> Result<Option<OnionAddress>, Failure> {
    match disk.secret(path) {
        Ok(bytes) => Ok(address_of_public_key(&bytes).or_else(|| parse_address(&decode_text(&bytes)).ok())),
        Err(failure) if failure.cause == Cause::Broken => Ok(None),
        Err(failure) => Err(failure.reading("file", path)),
    }
}
