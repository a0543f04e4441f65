//! What the HSDirs held of a service when this daemon took it on.
//!
//! An earlier run, a replica or onionbalance may have published it, on this machine or another. It shows which
//! backends visitors were being sent to, so a restart needs no memory on disk. It does not say whose each
//! introduction point is: that shows only when a backend's own descriptor arrives with the same point.

use std::collections::BTreeSet;

use super::context::Context;
use super::inherited_lookup::InheritedLookup;
use super::known_descriptor::STALE_AFTER;
use super::phase::InheritedState;
use super::plan::Published;
use super::requests::Fetch;
use super::selection::ServiceBackends;
use super::service_backend::ServiceBackend;
use super::status::BackendState;
use crate::config::WantedService;
use crate::crypto::{BlindedId, OnionAddress};
use crate::descriptor::Listing;
use crate::directory::Ring;
use crate::time::Moment;

pub(super) enum Inheritance {
    NotSought,
    Sought(Box<InheritedLookup>),
    Found(Box<Inherited>),
    /// Our own descriptors have taken its place, and it has nothing more to tell.
    Spent,
}

pub(super) struct Inherited {
    /// One for each distinct descriptor. There is none if nothing was published.
    listings: Vec<Listing>,
    /// The auth keys of those of its points that no backend's descriptor has shown.
    unclaimed: BTreeSet<[u8; 32]>,
    /// The backends that were wanted at the start, and that any of those points may still stand in for: no HSDir
    /// has said anything of them since, or they wait for their checks. The published points of those need not be
    /// the ones that they have now, since a backend has others for each period.
    unaccounted_for: BTreeSet<OnionAddress>,
    /// They are waited for only as long as a descriptor that is not renewed is believed.
    expires: Moment,
}

impl Inheritance {
    /// Starts the lookup, or starts it again if the period or its HSDirs have changed.
    pub fn seek(&mut self, service: &WantedService, blinded: BlindedId, ring: &Ring, cx: &mut Context) {
        let is_due = match self {
            Self::NotSought => true,
            Self::Sought(lookup) => lookup.blinded != blinded || lookup.hsdirs != ring.fetch_set(&blinded),
            Self::Found(_) | Self::Spent => false,
        };
        if is_due && !ring.is_empty() {
            let lookup = InheritedLookup::start(service, blinded, ring.fetch_set(&blinded), cx);
            *self = Self::Sought(Box::new(lookup));
        }
    }

    pub fn next_request_at(&self) -> Option<Moment> {
        let Self::Sought(lookup) = self else { return None };
        lookup.next_request_at()
    }

    pub fn send_request(&mut self, frontend: OnionAddress, cx: &mut Context) {
        if let Self::Sought(lookup) = self {
            lookup.ask_next_hsdir(frontend, cx);
        }
    }

    /// `None` unless that fetch is part of a lookup under way.
    pub fn lookup_of(&mut self, fetch: &Fetch) -> Option<&mut InheritedLookup> {
        let Self::Sought(lookup) = self else { return None };
        (lookup.blinded == fetch.blinded).then_some(lookup)
    }

    /// Their answers will never come.
    pub fn forget_open_fetches(&mut self) {
        if let Self::Sought(_) = self {
            *self = Self::NotSought;
        }
    }

    /// Ends the lookup, with what it has found.
    pub fn conclude(&mut self, service: &WantedService, listings: Vec<Listing>, now: Moment) {
        let points = listings.iter().flat_map(|listing| &listing.points);
        let active = service.backends.iter().filter(|backend| backend.is_active());
        *self = Self::Found(Box::new(Inherited {
            unclaimed: points.map(|point| point.auth_key).collect(),
            unaccounted_for: active.map(|backend| backend.address).collect(),
            listings,
            expires: now + STALE_AFTER,
        }));
    }

    /// Takes note of the backends that have answered, or are no longer wanted.
    pub fn follow(&mut self, backends: ServiceBackends<'_>, now: Moment) {
        let Self::Found(inherited) = self else { return };
        // Any point that is unclaimed may be one of theirs.
        if !backends.service.barred.is_empty() {
            inherited.unclaimed.clear();
        }
        let listings = backends.all().filter_map(|each| each.backend.listing());
        for point in listings.flat_map(|listing| &listing.points) {
            inherited.unclaimed.remove(&point.auth_key);
        }
        let is_unaccounted_for = |each: &ServiceBackend<'_>| {
            !each.backend.has_answer || each.status.state() == BackendState::Pending
        };
        let unaccounted_for: BTreeSet<_> =
            backends.active().filter(is_unaccounted_for).map(|each| each.wanted.address).collect();
        let is_expired = now >= inherited.expires;
        inherited.unaccounted_for.retain(|address| unaccounted_for.contains(address) && !is_expired);
    }

    pub fn next_wake_at(&self) -> Option<Moment> {
        self.with_points_to_carry().map(|inherited| inherited.expires)
    }

    pub fn state(&self) -> InheritedState {
        match self {
            Self::NotSought | Self::Sought(_) => InheritedState::BeingFetched,
            _ if self.with_points_to_carry().is_some() => InheritedState::HasPointsToCarry,
            Self::Found(_) | Self::Spent => InheritedState::NothingToCarry,
        }
    }

    /// What was found, if some of its points may be those of a backend that is unaccounted for.
    fn with_points_to_carry(&self) -> Option<&Inherited> {
        let Self::Found(inherited) = self else { return None };
        (!inherited.unaccounted_for.is_empty() && !inherited.unclaimed.is_empty()).then_some(inherited)
    }

    pub fn to_carry(&self, frontend: OnionAddress) -> Option<Published<'_>> {
        let Inherited { listings, unclaimed, .. } = self.with_points_to_carry()?;
        Some(Published { frontend, listings, unclaimed })
    }

    /// Whether it has one of the points in a backend's own descriptor.
    pub fn lists(&self, backend: &Listing) -> bool {
        let Self::Found(inherited) = self else { return false };
        let mut points = inherited.listings.iter().flat_map(|listing| &listing.points);
        points.any(|point| backend.points.contains(point))
    }

    /// Call this when a plan of our own has been made.
    pub fn end_if_spent(&mut self) {
        if self.with_points_to_carry().is_none() {
            *self = Self::Spent;
        }
    }
}
