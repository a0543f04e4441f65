//! What the reconciler keeps of one Service from one pass to the next, so that it logs each thing once and waits.

use std::time::Duration;

use tracing::{error, info, warn};

use super::doubt::Doubt;
use super::exposures::Exposure;
use super::names::ServiceId;
use super::pacing::Pacing;
use super::plan::Write;
use super::tenure::Tenure;
use super::verdict::{Reason, Verdict};
use super::world::World;
use crate::crypto::OnionAddress;
use crate::time::Moment;

/// From our claim to a Service until we make its key. Another controller that has a key for it takes over meanwhile.
const TIME_TO_OBJECT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Track {
    pub pacing: Pacing,
    pub doubt: Doubt,
    logged: Option<Reason>,
    /// That of the last key.
    address: Option<OnionAddress>,
    logged_near_misses: Vec<String>,
    /// Since when we would make its key.
    keyless_since: Option<Moment>,
}

impl Track {
    pub fn log_verdict(&mut self, id: &ServiceId, verdict: &Verdict) {
        if self.logged.replace(verdict.reason) != Some(verdict.reason) {
            log(id, verdict);
        }
    }

    pub fn log_replaced_key(&mut self, exposure: &Exposure) {
        let Some(new) = exposure.address() else { return };
        let service = &exposure.service;
        let before = self.address.replace(new).or_else(|| service.status.recorded_address());
        if let Some(old) = before.filter(|old| *old != new) {
            warn!(
                "Service {}: its key has been replaced, so its address changes from {old} to {new}",
                service.id
            );
        }
    }

    pub fn hold_back_new_key(&mut self, exposure: &Exposure, writes: &mut Vec<Write>, now: Moment) {
        let is_creation = |write: &Write| matches!(write, Write::CreateKey(_));
        let would_create = exposure.tenure == Tenure::Ours && writes.iter().any(is_creation);
        self.keyless_since = would_create.then(|| self.keyless_since.unwrap_or(now));
        if self.keyless_since.is_none_or(|since| now < since + TIME_TO_OBJECT) {
            writes.retain(|write| !is_creation(write));
        }
    }

    /// For a Service that is not ours, and so gets no status.
    pub fn log_near_misses(&mut self, id: &ServiceId, world: &World) {
        let service = world.service(id).into_iter();
        let near_misses: Vec<_> =
            service.flat_map(|service| service.near_misses.iter().chain(service.slips())).cloned().collect();
        if !near_misses.is_empty() && near_misses != self.logged_near_misses {
            warn!("Service {id} gets no onion address: {}", near_misses.join("; "));
        }
        self.logged_near_misses = near_misses;
    }
}

fn log(id: &ServiceId, Verdict { reason, message }: &Verdict) {
    if reason.is_alarm() {
        error!("Service {id}: {message}");
    } else if reason.is_normal() {
        info!("Service {id}: {message}");
    } else {
        warn!("Service {id}: {message}");
    }
}
