//! From the world to what each Service should have. Every replica works this out for itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use zeroize::Zeroizing;

use super::admission::{Admission, admit, node_ports_warning};
use super::closure::closure;
use super::keys::{KeyState, KeyWrite, existing_key_state, key_state};
use super::names::ServiceId;
use super::objects::{KeySecret, Pod, Record};
use super::ports::{self, Target};
use super::service::Service;
use super::settings::{Settings, clients_in};
use super::start::Limits;
use super::tenure::Tenure;
use super::verdict::{Reason, Verdict};
use super::world::World;
use crate::config::Publicity;
use crate::crypto::{JoinSecrets, OnionAddress};
use crate::descriptor::Audience;
use crate::discovery::kubernetes::{Fault, Frontend};

/// A Service that asks for an address.
pub struct Exposure {
    pub service: Arc<Service>,
    pub tenure: Tenure,
    pub backends: Backends,
    /// As it should be.
    pub record: Option<Record>,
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
        is_private: bool,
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
    /// It has had a record since it was last served. Whoever deletes that gives the address up.
    is_on_record: bool,
}

impl Memory {
    /// `world` must have been listed. `services` ask for an address, and are not another controller's.
    pub fn exposures(
        &mut self,
        services: Vec<(&Arc<Service>, Tenure)>,
        world: &World,
        limits: &Limits,
    ) -> BTreeMap<ServiceId, Exposure> {
        let mut pods = world.pods_by_service();
        let mut exposures = Vec::new();
        for admission in admit(services, world, limits) {
            let id = &admission.service.id;
            let mut exposure = Exposure::new(&admission, pods.remove(id).unwrap_or_default());
            self.services.entry(id.clone()).or_default().fill(&mut exposure, admission, world);
            exposures.push(exposure);
        }
        refuse_shared_keys(&mut exposures, world);
        let exposures: BTreeMap<_, _> =
            exposures.into_iter().map(|exposure| (exposure.service.id.clone(), exposure)).collect();
        self.services.retain(|id, remembered| {
            let is_in_use = exposures.contains_key(id) || world.deployment(id).is_some();
            let was_on_record = remembered.is_on_record;
            remembered.is_on_record = !is_in_use && world.record(id).is_some();
            let is_given_up = was_on_record && !remembered.is_on_record;
            is_in_use || (remembered.has_only_copy(id, world) && !is_given_up)
        });
        exposures
    }

    /// The keys that are in no Secret any more, even those of Services that have gone.
    pub fn endangered_keys(&self, world: &World) -> BTreeMap<ServiceId, KeyState> {
        let held = |id| self.services.get(id).and_then(|remembered| remembered.key.clone());
        let in_memory = self.services.keys().filter(|id| held(*id).is_some());
        let endangered = in_memory.chain(world.recorded_services()).filter(|id| !world.has_usable_key(id));
        endangered.map(|id| (id.clone(), existing_key_state(id, world, held(id)))).collect()
    }
}

impl Exposure {
    pub fn address(&self) -> Option<OnionAddress> {
        match self.backends {
            Backends::Wanted { frontend, .. } => Some(frontend),
            Backends::LeftAlone | Backends::Unwanted => None,
        }
    }

    /// Whether its backends forward to a cluster IP that it no longer has, and that another Service may get.
    pub fn has_strayed_backends(&self, world: &World) -> bool {
        let target = world.deployment(&self.service.id).and_then(|deployment| deployment.target.as_ref());
        target.is_some_and(|target| Ok(target.cluster_ip) != self.service.cluster_ip)
    }

    /// Without their key, the only way to close a site that has been public is to stop its backends.
    fn leave_backends_alone(&mut self, is_private: bool, world: &World) {
        let is_too_open = is_private && world.deployment(&self.service.id).is_some_and(|it| !it.is_private);
        let must_go = is_too_open || self.has_strayed_backends(world);
        self.backends = if must_go { Backends::Unwanted } else { Backends::LeftAlone };
    }

    fn new(admission: &Admission<'_>, pods: Vec<Arc<Pod>>) -> Self {
        Self {
            service: admission.service.clone(),
            tenure: admission.tenure,
            record: admission.before.clone(),
            backends: Backends::Unwanted,
            pods,
            key_write: None,
            join_secret: None,
            frontend: None,
            problem: None,
            faults: Vec::new(),
        }
    }

    /// The first is the problem, and any other is a warning.
    fn report(&mut self, verdict: Option<Verdict>) {
        match (verdict, &self.problem) {
            (Some(Verdict { reason, message }), Some(_)) => {
                self.faults.push(Fault { reason: reason.name(), message })
            }
            (verdict, None) => self.problem = verdict,
            (None, Some(_)) => {}
        }
    }
}

impl Remembered {
    fn has_only_copy(&self, id: &ServiceId, world: &World) -> bool {
        self.key.is_some() && !world.has_usable_key(id)
    }

    fn fill(&mut self, exposure: &mut Exposure, admission: Admission<'_>, world: &World) {
        let Admission { service, before, outcome, .. } = admission;
        let id = &service.id;
        let key = key_state(service, world, self.key.take(), before.as_ref());
        self.key = key.held;
        let (cluster_ip, choice) = match outcome {
            Ok(what) => what,
            Err(refusal) => {
                exposure.key_write = key.write.filter(|write| matches!(write, KeyWrite::Restore { .. }));
                exposure.faults = Vec::from_iter(service.slips().map(invalid_config));
                exposure.report(key.alarm.filter(|alarm| alarm.reason.is_alarm()));
                exposure.report(Some(refusal));
                return;
            }
        };
        if self.uid != service.uid {
            self.uid = service.uid.clone();
            self.settings = Settings::default();
        }
        self.settings.read(&service.config.text);
        if let Some(text) = world.join_secret(id).and_then(|secret| secret.text.clone()) {
            self.join_secret = Some(text);
        }
        exposure.key_write = key.write;
        exposure.join_secret = self.join_secret.clone();

        let secrets = self.key.iter().chain(world.key_secret(id)).map(Arc::as_ref);
        let closure = closure(service, &self.settings, secrets, before.as_ref());
        let mut warnings = self.settings.warnings.clone();
        let audience =
            if closure.is_some() { Audience::nobody() } else { self.audience(id, world, &mut warnings) };
        let is_private = audience != Audience::Everyone;
        exposure.report(key.alarm);
        exposure.report(closure);
        exposure.faults.extend(faults_of(service, &choice.forwarded));
        exposure.faults.extend(self.key.as_ref().and_then(|held| weak_key(held, id)));
        let invalid = self.settings.error.iter().chain(&warnings).chain(service.slips());
        exposure.faults.extend(invalid.chain(&service.near_misses).map(invalid_config));

        let is_asked_for = |address: &OnionAddress| service.pinned().is_none_or(|pinned| pinned == *address);
        let Some(frontend) = self.key.as_ref().and_then(|held| held.address()).filter(is_asked_for) else {
            if world.deployment(id).and_then(|it| it.address).as_ref().is_none_or(is_asked_for) {
                exposure.leave_backends_alone(is_private, world);
            }
            exposure.record.iter_mut().for_each(|record| record.is_private |= is_private);
            return;
        };
        let target = Target { cluster_ip, ports: choice.forwarded.clone() };
        exposure.backends = Backends::Wanted { frontend, target, is_private };
        exposure.record = Some(Record { address: Some(frontend), ports: choice, is_private });
        exposure.frontend = self.frontend(exposure, audience, world);
    }

    fn audience(&self, id: &ServiceId, world: &World, warnings: &mut Vec<String>) -> Audience {
        if self.settings.in_force.clients_from.is_none() {
            return Audience::Everyone;
        }
        // A client that has been removed is out, even while the key beside it is unreadable.
        let current = world.key_secret(id).filter(|secret| !secret.asks_for_restore);
        current.or(self.key.as_ref()).map_or_else(Audience::nobody, |secret| clients_in(secret, warnings))
    }

    fn frontend(&self, exposure: &Exposure, audience: Audience, world: &World) -> Option<Frontend> {
        let id = &exposure.service.id;
        let mut options = self.settings.in_force.clone();
        // A tenant's name must not pass for another's in the status or the log.
        options.name =
            Some(format!("{}/{}", id.namespace, options.name.as_deref().unwrap_or(&id.name)).into());
        if audience != Audience::Everyone {
            options.publicity = Publicity::Unstated;
        }
        let pods = if exposure.has_strayed_backends(world) { &[][..] } else { &exposure.pods };
        Some(Frontend {
            key: self.key.as_ref()?.key.clone().ok()?,
            options,
            audience,
            join_secrets: JoinSecrets::parse(self.join_secret.as_ref()?).ok()?,
            backends: pods.iter().filter_map(|pod| pod.join_address).collect(),
            guard_secret: exposure.service.id.guard_secret(),
        })
    }
}

fn weak_key(secret: &KeySecret, id: &ServiceId) -> Option<Fault> {
    let why = secret.key.as_ref().ok()?.weakness()?;
    Some(Fault {
        reason: "KeyWeak",
        message: format!("the key in the Secret {} is weak: {why}", id.key_secret()),
    })
}

fn invalid_config(message: impl Into<String>) -> Fault {
    Fault { reason: Reason::InvalidConfig.name(), message: message.into() }
}

fn faults_of(service: &Service, forwarded: &ports::PortMap) -> Vec<Fault> {
    let mut faults = Vec::new();
    if service.has_node_ports {
        faults.push(Fault { reason: Reason::NodePortsOpen.name(), message: node_ports_warning() });
    }
    if !matches!(service.named_ports, Some(Ok(_))) {
        let held_back = ports::held_back(&service.tcp_ports, forwarded);
        faults.extend(held_back.map(|message| Fault { reason: Reason::PortsUnnamed.name(), message }));
        if service.has_other_protocols {
            let message = "Tor carries only TCP, so the Service's other ports are not forwarded";
            faults.push(Fault { reason: "PortsSkipped", message: message.to_owned() });
        }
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
            exposure.leave_backends_alone(exposure.record.as_ref().is_some_and(|it| it.is_private), world);
            exposure.record = world.record_or_backends(&exposure.service.id);
            exposure.frontend = None;
            exposure.problem = Some(Reason::KeyInUse.because(format!(
                "another Service is served with the key in the Secret {}; each needs a key of its own",
                exposure.service.id.key_secret()
            )));
        }
    }
}
