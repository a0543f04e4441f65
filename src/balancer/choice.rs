//! Whom a service lists, given all that is known of its backends, and what the operator should hear of that.

use std::collections::BTreeSet;
use std::time::Duration;

use super::backend::Backend;
use super::checks::Checks;
use super::plan::{Limits, Offer, Plan};
use super::{BackendState, Backends, ServiceNotice};
use crate::config::{WantedBackend, WantedService};
use crate::descriptor::{Listing, points_that_fit};
use crate::directory::NetworkView;
use crate::time::UnixTime;

/// How long each turn lasts when not all backends can be listed. Turns follow the wall clock, so replicas agree.
pub(super) const TURN: Duration = Duration::from_mins(10);

/// What is known of every service's backends.
#[derive(Clone, Copy)]
pub(super) struct Fleet<'a> {
    pub backends: &'a Backends,
    pub checks: &'a Checks,
}

pub(super) struct Member<'a> {
    pub settings: &'a WantedBackend,
    pub backend: &'a Backend,
    /// With its health, but whether or not it is drained.
    pub state: BackendState,
}

pub(super) struct Choice {
    pub plan: Option<Plan>,
    pub conditions: Vec<ServiceNotice>,
    /// Nothing is listed yet, but not every backend has been heard of.
    pub is_premature: bool,
    pub takes_turns: bool,
}

impl<'a> Fleet<'a> {
    pub fn members(self, service: &'a WantedService) -> impl Iterator<Item = Member<'a>> {
        service.backends.iter().filter_map(move |settings| {
            let backend = self.backends.get(&settings.address)?;
            let health = self.checks.health(service.key.address(), settings.address);
            let state = match backend.state() {
                BackendState::Up if health.is_some_and(|health| health.is_failing) => BackendState::Unhealthy,
                state => state,
            };
            Some(Member { settings, backend, state })
        })
    }

    /// Those that are not drained.
    pub fn active(self, service: &'a WantedService) -> impl Iterator<Item = Member<'a>> {
        self.members(service).filter(|member| member.settings.effective_weight() > 0)
    }

    pub fn choose(
        self,
        service: &WantedService,
        network: &NetworkView,
        previous: Option<&Plan>,
        now: UnixTime,
    ) -> Choice {
        let (offers, tier) = self.offers(service);
        let (params, usable) = (network.params, offers.len());
        let fit = points_that_fit(
            offers.iter().flat_map(|offer| &offer.listing.points),
            &service.audience,
            params.size_limit,
        );
        let limits = Limits {
            hsdirs: network.current_ring().fetch_size(),
            max_points: fit.min(service.max_points),
            increment: params.flow_control,
            turn: now.0 / TURN.as_secs(),
        };
        let plan = Plan::new(offers, limits, previous);
        let listed = plan.as_ref().map_or(0, |plan| plan.listed.len());
        let is_premature = listed == 0 && self.active(service).any(|member| !member.backend.settled);
        let mut conditions = Vec::from_iter(match (listed, tier) {
            (0, _) if service.backends.is_empty() => Some(ServiceNotice::NoBackends),
            (0, _) if self.active(service).next().is_none() => Some(ServiceNotice::AllDrained),
            (0, _) if fit == 0 => Some(ServiceNotice::TooLarge { limit: params.size_limit }),
            (0, _) => (!is_premature).then_some(ServiceNotice::NothingToList),
            (_, BackendState::Unhealthy) => Some(ServiceNotice::AllUnhealthy),
            (_, BackendState::Stale) => Some(ServiceNotice::AllStale),
            _ => None,
        });
        let takes_turns = (1..usable).contains(&listed);
        conditions.extend(takes_turns.then_some(ServiceNotice::TakingTurns { listed, usable }));
        // With turns the misfit would be another each time, and there is a larger matter to mend first.
        conditions.extend(plan.as_ref().filter(|_| !takes_turns).and_then(|plan| uneven(plan, service)));
        if let Some(clients) = service.audience.clients() {
            conditions.extend(clients.is_empty().then_some(ServiceNotice::NoClients));
            let is_public = |member: Member<'_>| {
                member.backend.held.as_ref().is_some_and(|held| !held.descriptor.restricted)
            };
            conditions.extend(self.members(service).any(is_public).then_some(ServiceNotice::PublicBackends));
        }
        Choice { plan, conditions, is_premature, takes_turns }
    }

    /// Whether another publisher's page does as well as ours: its points are live ones of backends that we would
    /// list, and unless it is one page of several, it leaves out nobody.
    pub fn approves(self, service: &WantedService, ours: &Plan, theirs: &Listing) -> bool {
        let (offers, _) = self.offers(service);
        let owner = |point| {
            offers.iter().find(|offer| offer.listing.points.contains(point)).map(|offer| offer.address)
        };
        let owners: Option<BTreeSet<_>> = theirs.points.iter().map(owner).collect();
        owners.is_some_and(|owners| {
            !owners.is_empty() && (ours.is_distinct() || owners.iter().eq(ours.listed.keys()))
        })
    }

    /// The backends in the best state that any is in. That fails open: points that may be dead are better than
    /// none, though not than those of a backend that has just been added.
    fn offers(self, service: &'a WantedService) -> (Vec<Offer<'a>>, BackendState) {
        let tiers = [BackendState::Up, BackendState::Pending, BackendState::Unhealthy, BackendState::Stale];
        let tier = tiers.into_iter().find(|tier| self.active(service).any(|member| member.state == *tier));
        let offers = self.active(service).filter(|member| Some(member.state) == tier).filter_map(|member| {
            let listing = &member.backend.held.as_ref()?.descriptor.listing;
            Some(Offer { address: member.settings.address, weight: member.settings.weight, listing })
        });
        (offers.collect(), tier.unwrap_or(BackendState::Missing))
    }
}

fn uneven(plan: &Plan, service: &WantedService) -> Option<ServiceNotice> {
    let (address, remedy) = plan.misfit?;
    let (backend, allotment) =
        (service.backends.iter().find(|backend| backend.address == address)?, plan.listed.get(&address)?);
    let [share, target] = [allotment.share, allotment.target].map(|share| (share * 1000.0).round() as u16);
    Some(ServiceNotice::Uneven { backend: backend.named(), share, target, remedy })
}
