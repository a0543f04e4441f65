//! What a service is kept from although the settings would allow it, because they may have lost something.
//!
//! A setting can be deleted and a file can go missing, and neither may open a site. The daemon keeps nothing on disk,
//! so its memory across a restart or a move is what it has published. A private service has a restricted descriptor
//! there, and what the overrides withhold has a [mark](Marks) in it.

use std::sync::Arc;

use super::condition::{Secrecy, ServiceCondition};
use crate::config::{BackendOverrides, Publicity, WantedService};
use crate::descriptor::{Audience, Marks, ServedDescriptor};

pub(super) struct Precautions {
    /// What the settings say.
    pub asked: Arc<WantedService>,
    secrecy: Option<Secrecy>,
    /// Those that were published, until a whole overrides file has the last word.
    marks: Option<Marks>,
}

impl Precautions {
    pub fn new(asked: Arc<WantedService>) -> Self {
        let mut precautions = Self { asked: asked.clone(), secrecy: None, marks: None };
        precautions.ask(asked);
        precautions
    }

    pub fn ask(&mut self, asked: Arc<WantedService>) {
        if asked.audience.clients().is_some() {
            self.secrecy = Some(Secrecy::HadClients);
        } else if asked.publicity == Publicity::Declared {
            self.secrecy = None;
        }
        self.marks.take_if(|_| !asked.may_lack_overrides);
        self.asked = asked;
    }

    /// Takes the newest descriptor that was published before this daemon took the service on.
    pub fn inherit(&mut self, newest: Option<&ServedDescriptor>) {
        match (newest, self.asked.stray_client.clone()) {
            (Some(served), _) if served.is_restricted => self.note(Secrecy::Published),
            (None, Some(file)) => self.note(Secrecy::StrayClient(file)),
            _ => {}
        }
        self.marks = newest.and_then(|served| served.marks.clone()).filter(|_| self.asked.may_lack_overrides);
    }

    pub fn note(&mut self, secrecy: Secrecy) {
        if self.asked.publicity != Publicity::Declared {
            self.secrecy.get_or_insert(secrecy);
        }
    }

    /// Why nobody may read its descriptors, although the settings let everyone.
    pub fn closure(&self) -> Option<&Secrecy> {
        self.secrecy.as_ref().filter(|_| self.asked.audience == Audience::Everyone)
    }

    /// What is asked, less what may not be.
    pub fn allowed(&self) -> Arc<WantedService> {
        let mut service = self.asked.clone();
        if self.closure().is_some() {
            Arc::make_mut(&mut service).audience = Audience::nobody();
        }
        if !service.barred.is_empty() {
            Arc::make_mut(&mut service)
                .backends
                .retain(|backend| !self.asked.barred.contains(&backend.address));
        }
        let Some(marks) = &self.marks else { return service };
        if !service.is_withdrawn && marks.has(service.key.address()) {
            Arc::make_mut(&mut service).is_withdrawn = true;
        }
        for (index, backend) in service.clone().backends.iter().enumerate() {
            if backend.overrides().drain.is_none() && marks.has(backend.address) {
                let overrides = BackendOverrides { drain: Some(true), ..backend.overrides() };
                Arc::make_mut(&mut service).backends[index].set_overrides(overrides);
            }
        }
        service
    }

    /// `in_force` is what [`Self::allowed`] has given.
    pub fn conditions(&self, in_force: &WantedService) -> Vec<ServiceCondition> {
        let mut conditions = Vec::new();
        match self.closure() {
            Some(secrecy) => conditions.push(ServiceCondition::Closed(secrecy.clone())),
            None if in_force.audience.is_nobody() => conditions.push(ServiceCondition::NoClients),
            None => {}
        }
        if self.marks.is_some() && in_force.withheld().iter().any(|it| !self.asked.withheld().contains(it)) {
            conditions.push(ServiceCondition::OverridesLost);
        }
        conditions.extend(in_force.barred.first().copied().map(ServiceCondition::SharedBackend));
        conditions
    }
}
