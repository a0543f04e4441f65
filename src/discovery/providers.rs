//! The interface that every source of backends has, and one provider for each source that the config names.

use std::collections::{BTreeMap, BTreeSet};

use super::disk::Disk;
use super::feed::Links;
use super::join::ConfiguredProvider;
use super::lists::ListProvider;
use crate::config::{Candidate, Config, Source, Warnings};

pub(super) trait Provider: Send {
    /// Records in `state` whatever has changed since the last call.
    ///
    /// It is called whenever anything may have changed, on a thread that may block. So it must return at once when
    /// it has nothing new, and must never wait for the network: a task does that, and wakes `follow`.
    fn refresh(&mut self, disk: &mut Disk, state: &mut ProviderState);
}

#[derive(Default)]
pub(super) struct ProviderState {
    /// The last good answer. `None` means not known yet, which is not the same as no backends.
    pub answer: Option<Answer>,
    /// Why the latest attempt gave no answer, or left a part of it as it was.
    pub trouble: Option<String>,
    /// Why backends cannot be joined, which holds no setting back.
    pub join_troubles: Vec<String>,
}

/// All of a source's backends, in order.
#[derive(Default)]
pub(super) struct Answer {
    pub backends: Vec<Candidate>,
    pub warnings: Warnings,
}

/// `None` for a source whose provider has to be given with [`Providers::insert`].
fn open(source: &Source, links: Option<&Links>) -> Option<Box<dyn Provider>> {
    match source {
        Source::List { frontend, path } => Some(Box::new(ListProvider::new(path.clone(), *frontend))),
        Source::Join { frontend, discover } => {
            Some(Box::new(ConfiguredProvider::new(*frontend, discover.clone(), links.cloned())))
        }
        // The same object holds the config, so it is followed before there is any.
        Source::BalancedService => None,
        // No config file names it.
        Source::Pods { .. } => None,
    }
}

#[derive(Default)]
pub(super) struct Providers {
    /// `None` where no provider may ask the network.
    pub links: Option<Links>,
    by_source: BTreeMap<Source, Running>,
}

struct Running {
    provider: Box<dyn Provider>,
    state: ProviderState,
}

impl Providers {
    pub fn insert(&mut self, source: Source, provider: Box<dyn Provider>) {
        self.by_source.insert(source, Running { provider, state: ProviderState::default() });
    }

    /// Starts a provider for each new source, and ends those that are no longer named.
    pub fn configure(&mut self, config: &Config) {
        let named: BTreeSet<_> = config.services.iter().flat_map(|service| &service.sources).collect();
        self.by_source.retain(|source, _| named.contains(source) || *source == Source::BalancedService);
        for source in named {
            if !self.by_source.contains_key(source)
                && let Some(provider) = open(source, self.links.as_ref())
            {
                self.insert(source.clone(), provider);
            }
        }
    }

    pub fn refresh_one(&mut self, source: &Source, disk: &mut Disk) -> Option<&ProviderState> {
        let running = self.by_source.get_mut(source)?;
        running.provider.refresh(disk, &mut running.state);
        Some(&running.state)
    }

    pub fn refresh(&mut self, disk: &mut Disk) {
        for running in self.by_source.values_mut() {
            running.provider.refresh(disk, &mut running.state);
        }
    }

    pub fn states(&self) -> impl Iterator<Item = (&Source, &ProviderState)> {
        self.by_source.iter().map(|(source, running)| (source, &running.state))
    }
}
