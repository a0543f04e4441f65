//! The state of the whole daemon, and the conditions that concern no single service.

use std::path::PathBuf;

use super::controller::ControllerState;
use crate::balancer::{Backlog, ServiceSnapshot, Snapshot, TorStatus};
use crate::config::Digest;
use crate::crypto::OnionAddress;

#[derive(Clone, Debug)]
pub struct Report {
    pub balancer: Snapshot,
    /// That of the wanted state in force.
    pub digest: Digest,
    pub overrides_file: Option<PathBuf>,
    /// Why some of what the operator wrote could not be read.
    pub settings_problem: Option<String>,
    /// Why some backends cannot be joined.
    pub join_problem: Option<String>,
    /// Why the HTTP port is not where the settings want it.
    pub listen_problem: Option<String>,
    pub controller: Option<ControllerState>,
}

/// Each is a problem, for which `onionbraid status` exits 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DaemonCondition {
    TorDisconnected,
    ConsensusUnusable,
    SettingsUnusable(String),
    CannotListen(String),
    CannotJoin(String),
    NoServices,
    Backlog(Backlog),
}

impl Report {
    /// Clients can find a current descriptor of every service that has backends and is not withdrawn, and there is
    /// such a service.
    ///
    /// A controller is ready once it can publish, so that no tenant's Service can make it unready.
    pub fn is_ready(&self) -> bool {
        if let Some(controller) = &self.controller {
            return controller.has_read_cluster && self.balancer.tor == TorStatus::Ready;
        }
        let is_to_be_found =
            |service: &&ServiceSnapshot| !service.backends.is_empty() && !service.is_withdrawn;
        let to_be_found = || self.balancer.services.iter().filter(is_to_be_found);
        to_be_found().next().is_some() && to_be_found().all(|service| service.ready)
    }

    pub fn service(&self, frontend: OnionAddress) -> Option<&ServiceSnapshot> {
        self.balancer.services.iter().find(|service| service.frontend.address == frontend)
    }

    /// Why some of what the operator wrote is not in force.
    pub fn config_error(&self) -> Option<&str> {
        self.settings_problem.as_deref().or(self.listen_problem.as_deref())
    }

    pub fn conditions(&self) -> Vec<DaemonCondition> {
        let mut conditions = Vec::new();
        match self.balancer.tor {
            TorStatus::Ready => {}
            TorStatus::Disconnected => conditions.push(DaemonCondition::TorDisconnected),
            TorStatus::Outdated => conditions.push(DaemonCondition::ConsensusUnusable),
        }
        if let Some(why) = &self.settings_problem {
            conditions.push(DaemonCondition::SettingsUnusable(why.clone()));
        }
        if let Some(why) = &self.listen_problem {
            conditions.push(DaemonCondition::CannotListen(why.clone()));
        }
        if let Some(why) = &self.join_problem {
            conditions.push(DaemonCondition::CannotJoin(why.clone()));
        }
        if self.balancer.services.is_empty() && self.controller.is_none() {
            conditions.push(DaemonCondition::NoServices);
        }
        conditions.extend(self.balancer.load.backlogs.iter().copied().map(DaemonCondition::Backlog));
        conditions
    }
}
