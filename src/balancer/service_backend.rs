//! A backend as one service sees it, gathered from the tables that each hold one fact about it.

use super::backend::Backend;
use super::backends::Backends;
use super::health::{Health, HealthChecks};
use super::newcomers::{Checks, Newcomer, ServiceNewcomers};
use super::ob_config::{ObConfigChecks, ObConfigState};
use super::status::{BackendStatus, DescriptorState, HealthState};
use crate::config::{JoinState, Via, WantedBackend, WantedService};

#[derive(Clone, Copy)]
pub(super) struct ServiceBackend<'a> {
    pub wanted: &'a WantedBackend,
    pub backend: &'a Backend,
    pub health: Option<&'a Health>,
    pub ob_config: ObConfigState,
    pub newcomer: Option<Newcomer>,
    pub status: BackendStatus,
}

/// Where the facts about one service's backends are kept.
pub(super) struct BackendTables<'a> {
    pub service: &'a WantedService,
    pub backends: &'a Backends,
    pub checks: &'a HealthChecks,
    pub ob_config: &'a ObConfigChecks,
    pub newcomers: Option<&'a ServiceNewcomers>,
}

impl<'a> BackendTables<'a> {
    /// In the order of the wanted state.
    pub fn gather(&self) -> Vec<ServiceBackend<'a>> {
        self.service.backends.iter().filter_map(|wanted| self.gather_one(wanted)).collect()
    }

    fn gather_one(&self, wanted: &'a WantedBackend) -> Option<ServiceBackend<'a>> {
        let frontend = self.service.key.address();
        let backend = self.backends.get(wanted.address)?;
        let health = self.checks.health(frontend, wanted.address);
        let ob_config = self.ob_config.state(frontend, wanted.address);
        let newcomer = self.newcomers.and_then(|newcomers| newcomers.get(&wanted.address)).copied();
        let mut status = BackendStatus {
            descriptor: backend.descriptor_state(),
            health: ob_config.applied_to(health.map_or(HealthState::Unchecked, Health::state)),
            admin: wanted.effective_admin(),
            tier: wanted.tier,
        };
        if matches!(wanted.join_state(), Some(JoinState::Unwell(_) | JoinState::Lost)) {
            status.health = HealthState::Failing;
        }
        // HSDirs can be attacked, and a visit says more than they do.
        let has_passed =
            health.is_some_and(|health| health.has_passed) && status.health != HealthState::Failing;
        if backend.is_only_gone_from_hsdirs() && self.is_checked_through_tor() && has_passed {
            status.descriptor = DescriptorState::Fresh;
        }
        if newcomer.is_some_and(|newcomer| newcomer.awaits_lookup)
            && status.descriptor == DescriptorState::Fresh
        {
            status.descriptor = DescriptorState::Pending;
        }
        let awaits_checks = newcomer.is_some_and(|newcomer| newcomer.awaits != Checks::None);
        if awaits_checks && matches!(status.health, HealthState::Unknown | HealthState::Passing) {
            status.health = HealthState::Awaited;
        }
        Some(ServiceBackend { wanted, backend, health, ob_config, newcomer, status })
    }

    fn is_checked_through_tor(&self) -> bool {
        self.service.health_check.as_ref().is_some_and(|check| check.via == Via::Tor)
    }
}
