//! Whom a service lists, given the status of its backends, and the conditions that follow from that.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::condition::ServiceCondition;
use super::ob_config::ObConfigState;
use super::plan::{Limits, Offer, Plan, Published};
use super::service_backend::ServiceBackend;
use super::status::{BackendState, Class, class_to_list, is_worth_waiting};
use crate::config::{AdminState, JoinState, Tier, WantedBackend, WantedService};
use crate::descriptor::{Listing, points_that_fit};
use crate::directory::NetworkView;
use crate::time::UnixTime;

/// How long each turn lasts when not all backends can be listed. Turns follow the wall clock, so replicas agree.
pub(super) const ROTATION: Duration = Duration::from_mins(10);

/// All that is known of one service's backends.
#[derive(Clone, Copy)]
pub(super) struct ServiceBackends<'a> {
    pub service: &'a WantedService,
    pub gathered: &'a [ServiceBackend<'a>],
}

/// What a service lists.
#[derive(Default)]
pub(super) enum Selection {
    /// Nothing has been selected since the service was added.
    #[default]
    NotMade,
    Points {
        plan: Arc<Plan>,
        /// The number of backends that deserve to be listed. The plan may have room for fewer.
        usable: usize,
    },
    /// No backend has a point to give. What HSDirs already hold is left to run out.
    NoPoints,
    /// Not even one point fits under the consensus's size limit.
    TooLarge { limit: usize },
    /// It is withdrawn, or for nobody. Its plan lists nothing, and replaces what HSDirs hold.
    Empty(Arc<Plan>),
}

impl Selection {
    pub fn plan(&self) -> Option<&Arc<Plan>> {
        match self {
            Self::Points { plan, .. } | Self::Empty(plan) => Some(plan),
            _ => None,
        }
    }

    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::TooLarge { .. })
    }

    pub fn takes_turns(&self) -> bool {
        matches!(self, Self::Points { plan, usable } if plan.listed.len() < *usable)
    }
}

pub(super) fn has_active_backend(service: &WantedService) -> bool {
    service.backends.iter().any(|backend| backend.is_active())
}

impl<'a> ServiceBackends<'a> {
    pub fn all(self) -> impl Iterator<Item = ServiceBackend<'a>> + Clone {
        self.gathered.iter().copied()
    }

    /// Those that are not drained.
    pub fn active(self) -> impl Iterator<Item = ServiceBackend<'a>> {
        self.all().filter(|each| each.status.admin == AdminState::Active)
    }

    pub fn are_all_looked_up(self) -> bool {
        self.active().all(|each| each.backend.is_looked_up)
    }

    /// None waits for a lookup or for its first checks.
    pub fn are_all_settled(self) -> bool {
        self.active().all(|each| each.backend.is_looked_up && each.status.state() != BackendState::Pending)
    }

    pub fn is_best_class_pending(self) -> bool {
        is_worth_waiting(self.all().map(|each| each.status))
    }

    fn class_to_list(self) -> Option<Class> {
        class_to_list(self.all().map(|each| each.status))
    }

    /// The introduction points of the backends that their status says to list.
    fn offers(self, previous: Option<&Plan>) -> Vec<Offer<'a>> {
        let Some(class) = self.class_to_list() else { return Vec::new() };
        // When all fail together, the last to get its verdict must not get every visitor meanwhile.
        let is_failing_too =
            |each: ServiceBackend<'_>| each.health.is_some_and(|health| matches!(health.last, Some(Err(_))));
        let are_all_failing = class.state == BackendState::Up
            && self.all().filter(|each| each.status.class() == class).all(is_failing_too);
        let stays_for_now = |each: &ServiceBackend<'_>| {
            let is_listed = previous.is_some_and(|plan| plan.listed.contains_key(&each.wanted.address));
            are_all_failing && is_listed && each.status.state() == BackendState::Unhealthy
        };
        let mut offers = Vec::new();
        for each in self.all().filter(|each| each.status.class() == class || stays_for_now(each)) {
            if let Some(listing) = each.backend.listing() {
                offers.push(Offer { address: each.wanted.address, weight: each.wanted.weight, listing });
            }
        }
        offers
    }

    /// What the other backends have in their descriptors.
    fn left_out(self) -> Vec<&'a Listing> {
        let class = self.class_to_list();
        let others = self.all().filter(|each| Some(each.status.class()) != class);
        others.filter_map(|each| each.backend.listing()).collect()
    }

    /// `None` if there is nothing to list yet, but a lookup or a first check may change that. Until it ends, the
    /// last selection is better than an empty one.
    pub fn select(
        self,
        network: &NetworkView,
        previous: Option<&Plan>,
        to_carry: Option<Published<'_>>,
        now: UnixTime,
    ) -> Option<Selection> {
        // Points that visitors were being sent to are a better guess than a backup, or a backend that is not up.
        let is_any_primary_up =
            self.class_to_list() == Some(Class { state: BackendState::Up, tier: Tier::Primary });
        let offers = if is_any_primary_up || to_carry.is_none() { self.offers(previous) } else { Vec::new() };
        let usable = offers.len();
        let size_limit = network.params.size_limit;
        let carried = to_carry.iter().flat_map(|published| published.listings);
        let listings = offers.iter().map(|offer| offer.listing).chain(carried);
        let points = listings.flat_map(|listing| &listing.points);
        let points_that_fit = points_that_fit(points, &self.service.audience, size_limit);
        let limits = Limits {
            hsdirs: network.current_ring().fetch_size(),
            max_points: points_that_fit.min(self.service.max_points),
            increment: network.params.flow_control,
            turn: now.0 / ROTATION.as_secs(),
        };
        let plan = match &to_carry {
            Some(published) => Plan::carrying(offers, published, limits),
            None => Plan::new(offers, &self.left_out(), limits, previous),
        };
        match plan {
            Some(plan) => Some(Selection::Points { plan: Arc::new(plan), usable }),
            None if points_that_fit == 0 => Some(Selection::TooLarge { limit: size_limit }),
            None if self.are_all_settled() => Some(Selection::NoPoints),
            None => None,
        }
    }

    /// Whether another publisher's descriptor does as well as ours: its points are live ones of backends that we
    /// would list, and unless it is one of several distinct descriptors, it leaves out nobody.
    pub fn is_as_good(self, theirs: &Listing, ours: &Plan) -> bool {
        let offers = self.offers(Some(ours));
        let mut owners = BTreeSet::new();
        for point in &theirs.points {
            // A point that one backend has copied from another may stand for either.
            let mut claimants = offers.iter().filter(|offer| offer.listing.points.contains(point)).peekable();
            if claimants.peek().is_none() {
                return false;
            }
            owners.extend(claimants.map(|offer| offer.address));
        }
        let lists_everyone = owners.iter().eq(ours.listed.keys());
        !owners.is_empty() && (ours.is_distinct() || lists_everyone)
    }

    /// Whether a plan sends visitors to a backend that does not work, or to a point that its backend has closed.
    pub fn has_dead_point_in(self, plan: &Plan) -> bool {
        self.all().filter(|each| plan.listed.contains_key(&each.wanted.address)).any(|each| {
            let is_down = !matches!(each.status.state_if_active(), BackendState::Up | BackendState::Pending);
            let known = each.backend.known.as_ref().filter(|known| !known.follows_other_period);
            let mut listed = plan.points_of(each.wanted.address);
            is_down
                || known
                    .is_some_and(|known| listed.any(|point| !known.descriptor.listing.points.contains(point)))
        })
    }

    /// Whether a descriptor has a point that one of these backends is known to have.
    pub fn have_a_point_in(self, theirs: &Listing) -> bool {
        let mut listings = self.all().filter_map(|each| each.backend.listing());
        listings.any(|listing| listing.points.iter().any(|point| theirs.points.contains(point)))
    }

    /// The conditions that concern who is listed.
    pub fn conditions(self, selection: &Selection) -> Vec<ServiceCondition> {
        let mut conditions = Vec::new();
        let backends = self.active().filter(|each| each.ob_config == ObConfigState::Failed).count();
        conditions.extend((backends > 0).then_some(ServiceCondition::WrongObConfig { backends }));
        conditions.extend(self.supply_condition(selection));
        let obstacles = self.active().filter_map(|each| each.health?.obstacle);
        conditions.extend(obstacles.min().map(ServiceCondition::ChecksImpossible));
        conditions.extend(self.lists_a_backup(selection).then_some(ServiceCondition::OnBackups));
        conditions.extend(self.share_condition(selection));
        if self.service.audience.clients().is_some() {
            let mut descriptors = self.all().filter_map(|each| each.backend.known.as_ref());
            if descriptors.any(|known| !known.descriptor.restricted) {
                conditions.push(ServiceCondition::PublicBackends);
            }
        }
        conditions
    }

    /// Why no working backend is listed, if none is.
    fn supply_condition(self, selection: &Selection) -> Option<ServiceCondition> {
        if self.service.is_withdrawn {
            return Some(ServiceCondition::Withdrawn);
        }
        if self.service.backends.is_empty() {
            return self.service.barred.is_empty().then_some(ServiceCondition::NoBackends);
        }
        if !has_active_backend(self.service) {
            let is_starting = |backend: &WantedBackend| {
                matches!(backend.join_state(), Some(JoinState::Starting | JoinState::Undecided))
            };
            let is_any_starting = self.service.backends.iter().any(is_starting);
            return Some(if is_any_starting {
                ServiceCondition::BackendsStarting
            } else {
                ServiceCondition::AllDrained
            });
        }
        match selection {
            Selection::NotMade | Selection::Empty(_) => None,
            Selection::TooLarge { limit } => Some(ServiceCondition::TooLarge { limit: *limit }),
            Selection::NoPoints => self.are_all_looked_up().then_some(ServiceCondition::NothingToList),
            Selection::Points { .. } => match self.class_to_list()?.state {
                BackendState::Unhealthy => Some(ServiceCondition::AllUnhealthy),
                BackendState::Stale => Some(ServiceCondition::AllStale),
                _ => None,
            },
        }
    }

    fn lists_a_backup(self, selection: &Selection) -> bool {
        let mut backups = self.service.backends.iter().filter(|backend| backend.tier == Tier::Backup);
        selection.plan().is_some_and(|plan| backups.any(|backup| plan.listed.contains_key(&backup.address)))
    }

    fn share_condition(self, selection: &Selection) -> Option<ServiceCondition> {
        let Selection::Points { plan, usable } = selection else { return None };
        // With turns another backend would be off its share each time, and there is a larger matter to mend first.
        if selection.takes_turns() {
            return Some(ServiceCondition::TakingTurns { listed: plan.listed.len(), usable: *usable });
        }
        let (address, remedy) = plan.misfit?;
        let backend = self.service.backends.iter().find(|backend| backend.address == address)?;
        let allotment = plan.listed.get(&address)?;
        let thousandths = |share: f64| (share * 1000.0).round() as u16;
        Some(ServiceCondition::Uneven {
            backend: backend.named(),
            share: thousandths(allotment.share),
            target: thousandths(allotment.target),
            remedy,
        })
    }
}
