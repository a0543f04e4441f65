//! From the world to what each Service should have. Every replica works this out for itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use zeroize::Zeroizing;

use super::admission::{Admission, admit};
use super::keys::{KeyState, KeyWrite, existing_key_state, key_state};
use super::names::ServiceId;
use super::objects::{KeySecret, Pod};
use super::options::Limits;
use super::reason::{Reason, Verdict};
use super::service::{Service, Target};
use super::settings::{Settings, clients_in};
use super::world::World;
use crate::crypto::{JoinSecrets, OnionAddress};
use crate::descriptor::Audience;
use crate::discovery::kubernetes::{Fault, Frontend};

/// A Service that asks for an address.
pub struct Exposure {
    pub service: Arc<Service>,
    pub backends: Backends,
    pub pods: Vec<Arc<Pod>>,
    pub key_write: Option<KeyWrite>,
    /// The last that was usable.
    pub join_secret: Option<Zeroizing<String>>,
    /// What to publish.
    pub frontend: Option<Frontend>,
    /// It outranks whatever the balancer sees.
    pub problem: Option<Verdict>,
    /// Each is worth a warning.
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backends {
    Wanted {
        frontend: OnionAddress,
        target: Target,
    },
    /// There is no key to go by, and what is published may still lead to them.
    LeftAlone,
    Unwanted,
}

/// The last good values of each Service, which outlast a fault.
#[derive(Default)]
pub struct Memory {
    services: BTreeMap<ServiceId, Remembered>,
}

#[derive(Default)]
struct Remembered {
    key: Option<Arc<KeySecret>>,
    join_secret: Option<Zeroizing<String>>,
    /// The Service that the settings are from.
    uid: String,
    settings: Settings,
}

impl Memory {
    /// `world` must have been listed.
    pub fn exposures(&mut self, world: &World, limits: &Limits) -> BTreeMap<ServiceId, Exposure> {
        let mut pods = world.pods_by_service();
        let mut exposures = Vec::new();
        for Admission { service, outcome } in admit(world, limits) {
            let mut exposure = Exposure::new(service, pods.remove(&service.id).unwrap_or_default());
            match outcome {
                Ok(target) => {
                    self.services.entry(service.id.clone()).or_default().fill(&mut exposure, target, world)
                }
                Err(refusal) => exposure.problem = Some(refusal),
            }
            exposures.push(exposure);
        }
        refuse_shared_keys(&mut exposures, world);
        let exposures: BTreeMap<_, _> =
            exposures.into_iter().map(|exposure| (exposure.service.id.clone(), exposure)).collect();
        self.services.retain(|id, remembered| {
            exposures.contains_key(id)
                || world.deployment(id).is_some()
                || remembered.has_only_copy(id, world)
        });
        exposures
    }

    /// The keys that are in no Secret any more, even those of Services that have gone.
    pub fn endangered_keys(&self, world: &World) -> BTreeMap<ServiceId, KeyState> {
        let endangered = self.services.iter().filter(|(id, remembered)| remembered.has_only_copy(id, world));
        endangered
            .map(|(id, remembered)| (id.clone(), existing_key_state(id, world, remembered.key.clone())))
            .collect()
    }
}

impl Exposure {
    pub fn address(&self) -> Option<OnionAddress> {
        match self.backends {
            Backends::Wanted { frontend, .. } => Some(frontend),
            Backends::LeftAlone | Backends::Unwanted => None,
        }
    }

    fn new(service: &Arc<Service>, pods: Vec<Arc<Pod>>) -> Self {
        Self {
            service: service.clone(),
            backends: Backends::Unwanted,
            pods,
            key_write: None,
            join_secret: None,
            frontend: None,
            problem: None,
            faults: Vec::new(),
        }
    }
}

impl Remembered {
    fn has_only_copy(&self, id: &ServiceId, world: &World) -> bool {
        self.key.is_some() && !world.has_usable_key(id)
    }

    fn fill(&mut self, exposure: &mut Exposure, target: &Target, world: &World) {
        let service = exposure.service.clone();
        if self.uid != service.uid {
            self.uid = service.uid.clone();
            self.settings = Settings::default();
        }
        self.settings.read(&service.config);
        if let Some(text) = world.join_secret(&service.id).and_then(|secret| secret.text.clone()) {
            self.join_secret = Some(text);
        }
        let key = key_state(&service, world, self.key.take());
        self.key = key.held;

        exposure.key_write = key.write;
        exposure.join_secret = self.join_secret.clone();
        exposure.problem = key.alarm.or_else(|| self.lack_of_settings());
        exposure.backends = match self.key.as_ref().and_then(|secret| secret.key.as_ref().ok()) {
            Some(key) => Backends::Wanted { frontend: key.address(), target: target.clone() },
            None => Backends::LeftAlone,
        };
        let mut invalid: Vec<_> =
            self.settings.error.iter().chain(&self.settings.warnings).cloned().collect();
        invalid.extend(service.near_misses.iter().cloned());
        if self.would_go_public(&service.id, world) {
            let why = "nothing is published, since the key's Secret has .auth entries and the settings are public; \
                       put `authorized-clients: .` in the annotation onionbraid/config, or have the administrator \
                       remove the entries";
            match exposure.problem {
                Some(_) => invalid.insert(0, why.to_owned()),
                None => exposure.problem = Some(Reason::InvalidConfig.because(why)),
            }
        } else {
            exposure.frontend = self.frontend(exposure, world, &mut invalid);
        }
        exposure.faults = faults_of(&service);
        exposure.faults.extend(invalid.into_iter().map(|message| Fault { reason: "InvalidConfig", message }));
    }

    fn lack_of_settings(&self) -> Option<Verdict> {
        let error = self.settings.error.as_ref().filter(|_| self.settings.in_force.is_none())?;
        Some(Reason::InvalidConfig.because(format!(
            "nothing is published, since the settings look meant to make the service private: {error}"
        )))
    }

    /// An annotation is easily lost, so the clients in the Secret are what marks a service as private. Those that we
    /// hold count too, since a Secret that is being restored is empty.
    fn would_go_public(&self, id: &ServiceId, world: &World) -> bool {
        let is_public = self.settings.in_force.as_ref().is_some_and(|options| options.clients_from.is_none());
        let mut secrets = self.key.iter().chain(world.key_secret(id));
        is_public && secrets.any(|secret| secret.clients().next().is_some())
    }

    fn frontend(&self, exposure: &Exposure, world: &World, warnings: &mut Vec<String>) -> Option<Frontend> {
        let id = &exposure.service.id;
        let held = self.key.as_ref()?;
        let mut options = self.settings.in_force.clone()?;
        // A tenant's name must not pass for another's in the status or the log.
        options.name =
            Some(format!("{}/{}", id.namespace, options.name.as_deref().unwrap_or(&id.name)).into());
        let mut audience = Audience::Everyone;
        if options.clients_from.take().is_some() {
            // A client that has been removed is out, even while the key beside it is unreadable.
            let current = world.key_secret(id).filter(|secret| !secret.asks_for_restore);
            audience = clients_in(current.unwrap_or(held), warnings);
        }
        Some(Frontend {
            key: held.key.clone().ok()?,
            options,
            audience,
            join_secrets: JoinSecrets::parse(self.join_secret.as_ref()?).ok()?,
            backends: exposure.pods.iter().filter_map(|pod| pod.join_address).collect(),
        })
    }
}

fn faults_of(service: &Service) -> Vec<Fault> {
    let mut faults = Vec::new();
    if service.has_node_ports {
        let message = "this Service also opens a port on every node, and whoever finds the site there has located \
                       it; for a LoadBalancer, set `allocateLoadBalancerNodePorts: false` and remove each `nodePort`";
        faults.push(Fault { reason: "NodePortsOpen", message: message.to_owned() });
    }
    if service.has_other_protocols {
        let message = "Tor carries only TCP, so the Service's other ports are not forwarded";
        faults.push(Fault { reason: "PortsSkipped", message: message.to_owned() });
    }
    faults
}

/// Two Services with one key would overwrite each other's descriptors. The one whose backends serve it keeps it.
fn refuse_shared_keys(exposures: &mut [Exposure], world: &World) {
    exposures.sort_by_cached_key(|exposure| {
        let served = world.deployment(&exposure.service.id).and_then(|deployment| deployment.address);
        served != exposure.address()
    });
    let mut taken = BTreeSet::new();
    for exposure in exposures {
        if exposure.address().is_some_and(|address| !taken.insert(address)) {
            exposure.backends = Backends::LeftAlone;
            exposure.frontend = None;
            exposure.problem = Some(Reason::KeyInUse.because(format!(
                "another Service is served with the key in the Secret {}; each needs a key of its own",
                exposure.service.id.key_secret()
            )));
        }
    }
}
