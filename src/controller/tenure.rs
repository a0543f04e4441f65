//! Which controller serves a Service, where several may.
//!
//! The first to put its namespace into the Service's status does. Each write of the status names the version that it
//! changes, so only one can be first. One that has no address for the Service gives way to one that has.

use super::names::ServiceId;
use super::service::{CONTROLLER, Service};
use super::verdict::{Reason, Verdict};
use super::world::World;
use crate::crypto::OnionAddress;

/// The reasons in the condition `onionbraid/Controller`.
pub const HAS_ADDRESS: &str = "HasAddress";
pub const NO_ADDRESS_YET: &str = "NoAddressYet";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure {
    Ours,
    /// We may claim it.
    Open,
}

/// Fails if we must neither serve the Service nor write its status. `namespace` is our own.
pub fn tenure(service: &Service, world: &World, namespace: &str) -> Result<Tenure, Verdict> {
    let shown = service.status.recorded_address();
    let foreign = shown.filter(|shown| !our_addresses(&service.id, world).any(|ours| ours == *shown));
    match (&service.status.controller, foreign) {
        (Some(claim), _) if claim.message == namespace => Ok(Tenure::Ours),
        (Some(claim), None) if claim.reason == NO_ADDRESS_YET && has_address(service, world) => Ok(Tenure::Open),
        (Some(claim), _) => Err(Reason::ServedElsewhere.because(format!(
            "the controller in the namespace {:.63} serves it, so this one does not; if that one is gone, copy the \
             Secret {} from it, and remove the condition {CONTROLLER} from the Service's status",
            claim.message,
            service.id.key_secret()
        ))),
        (None, Some(address)) => Err(Reason::KeyMissing.because(format!(
            "its status has the address {address}, whose key is not in the Secret {}. Unless another controller \
             serves it, the administrator must restore that key",
            service.id.key_secret()
        ))),
        (None, None) => Ok(Tenure::Open),
    }
}

/// Whether we have, or have had, a key that the Service would take.
pub fn has_address(service: &Service, world: &World) -> bool {
    let id = &service.id;
    match service.pinned() {
        Some(pinned) => our_addresses(id, world).any(|ours| ours == pinned),
        None => world.key_secret(id).is_some() || world.record_or_backends(id).is_some(),
    }
}

fn our_addresses(id: &ServiceId, world: &World) -> impl Iterator<Item = OnionAddress> {
    let of_key = world.key_secret(id).and_then(|secret| secret.address());
    let of_record = world.record(id).and_then(|record| record.address);
    let of_backends = world.deployment(id).and_then(|deployment| deployment.address);
    [of_key, of_record, of_backends].into_iter().flatten()
}
