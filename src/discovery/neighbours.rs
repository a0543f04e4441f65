//! The files that tor and Arti write beside an identity key, and whether the key agrees with them.

use std::path::{Path, PathBuf};

use super::disk::{Cause, Disk, Failure};
use crate::config::{decode_text, parse_address};
use crate::crypto::{OnionAddress, address_of_misplaced_seed, address_of_public_key};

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

    let of_seed = address_of_misplaced_seed(bytes);
    if let Some(of_seed) = of_seed {
        for neighbour in TORS_NEIGHBOURS.map(|name| path.with_file_name(name)) {
            if stated_address(disk, &neighbour)? == Some(of_seed) {
                return Err(refusal(format!(
                    "{} says {of_seed}, but tor's format makes {address} of this file, since it holds a seed where \
                     an expanded key belongs; {SEED_CURE}",
                    neighbour.display()
                )));
            }
        }
    }
    for neighbour in own_neighbours(&name).into_iter().map(|name| path.with_file_name(name)) {
        if let Some(stated) = stated_address(disk, &neighbour)?.filter(|stated| *stated != address) {
            return Err(refusal(format!(
                "it is the key of {address}, but {} says {stated}; keep both files, and name the key of {stated}, \
                 or, if {address} is the right address, move that other file away",
                neighbour.display()
            )));
        }
    }
    Ok(of_seed.map(|of_seed| {
        format!(
            "the key file {shown} holds the seed of {of_seed} where an expanded key belongs, so it stands for \
             {address}, as in tor; if you meant {of_seed}, {SEED_CURE}"
        )
    }))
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
