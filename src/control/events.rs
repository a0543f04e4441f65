//! tor's asynchronous events (control-spec, section 4.1), as far as they concern us.

use crate::balancer::{FetchFailure, Input, UploadFailure};
use crate::crypto::{BlindedId, OnionAddress, RelayId};
use crate::encoding;

pub(super) const SUBSCRIPTION: &str = "HS_DESC HS_DESC_CONTENT STATUS_CLIENT";

pub(super) fn announces_consensus(line: &str) -> bool {
    line.starts_with("STATUS_CLIENT ") && line.split(' ').nth(2) == Some("CONSENSUS_ARRIVED")
}

/// What an event may mean to the balancer, which picks out the answers to its own requests.
pub(super) fn inputs(line: &str, block: Vec<u8>) -> Vec<Input> {
    parse(&line.split(' ').collect::<Vec<_>>(), block).unwrap_or_default()
}

fn parse(words: &[&str], block: Vec<u8>) -> Option<Vec<Input>> {
    let key = |address| OnionAddress::key_of(address).ok();
    let blinded = |id: &str| encoding::decode_array(id.as_bytes()).map(BlindedId);
    Some(match *words {
        // After a failure tor sends this event too, with nothing in it.
        ["HS_DESC_CONTENT", address, id, dir, ..] if !block.trim_ascii().is_empty() => {
            vec![Input::Fetched {
                address: key(address)?,
                hsdir: relay(dir)?,
                blinded: blinded(id),
                result: Ok(block),
            }]
        }
        ["HS_DESC", "UPLOADED", address, _, dir, ..] => {
            vec![Input::Uploaded { tag: key(address)?, hsdir: relay(dir)?, result: Ok(()) }]
        }
        ["HS_DESC", "FAILED", address, _, dir, ref rest @ ..] => {
            let address = key(address)?;
            let hsdir = relay(dir)?;
            let blinded = rest.first().and_then(|id| blinded(id));
            let fetch = |failure| Input::Fetched { address, hsdir, blinded, result: Err(failure) };
            let upload = |failure| Input::Uploaded { tag: address, hsdir, result: Err(failure) };
            match rest.iter().find_map(|word| word.strip_prefix("REASON=")) {
                Some("NOT_FOUND") => vec![fetch(FetchFailure::NotFound)],
                Some("BAD_DESC") => vec![fetch(FetchFailure::Garbled)],
                Some("UPLOAD_REJECTED") => vec![upload(UploadFailure::Rejected)],
                // The other reasons do not tell a fetch from an upload, but the address will match only one.
                _ => vec![fetch(FetchFailure::Refused), upload(UploadFailure::Failed)],
            }
        }
        _ => return None,
    })
}

/// From `$FINGERPRINT~nickname`.
pub(super) fn relay(name: &str) -> Option<RelayId> {
    RelayId::from_hex(name.trim_start_matches('$').split(['~', '=']).next()?.as_bytes())
}
