//! The controller's settings: one frontend for each Service, each with backends that join.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Notify, watch};

use crate::config::{
    Config, Discovered, Overrides, ServiceConfig, ServiceOptions, Source, WantedState, resolve,
};
use crate::crypto::{FrontendKey, JoinSecrets, OnionAddress};
use crate::descriptor::Audience;
use crate::discovery::disk::Disk;
use crate::discovery::feed::{Feed, Links, Outlet, Update};
use crate::discovery::join::{Addresses, JoinProvider, Lender};
use crate::discovery::providers::{Provider, ProviderState};
use crate::discovery::resolver::Resolved;

#[derive(Clone)]
pub struct Frontend {
    pub key: Arc<FrontendKey>,
    /// Its `clients_from` is not read.
    pub options: ServiceOptions,
    pub audience: Audience,
    pub join_secrets: JoinSecrets,
    /// Where its backends listen for a balancer.
    pub backends: BTreeSet<SocketAddr>,
    /// The name of the Secret that keeps their guards.
    pub guard_secret: String,
}

#[derive(Default)]
pub struct Frontends {
    /// `None` until the cluster has been read. No two have the same address.
    pub known: Option<Vec<Frontend>>,
    /// Those that only the administrator can mend.
    pub troubles: Vec<String>,
}

/// The Secrets and the backends' pods are in `namespace`.
pub fn feed_of(frontends: watch::Receiver<Frontends>, namespace: String) -> Feed {
    let (feed, outlet) = Feed::new(Update::default());
    let links = feed.links(Arc::new(Notify::new()));
    tokio::spawn(follow(
        frontends,
        Fleets { links, namespace, by_frontend: BTreeMap::new(), wanted: None },
        outlet,
    ));
    feed
}

async fn follow(mut frontends: watch::Receiver<Frontends>, mut fleets: Fleets, outlet: Outlet) {
    let wake = fleets.links.wake.clone();
    let mut last = Update::default();
    loop {
        let is_asked = tokio::select! {
            Ok(()) = frontends.changed() => false,
            () = wake.notified() => false,
            () = outlet.asked_to_reread() => true,
        };
        let update = fleets.update(&frontends.borrow_and_update());
        if is_asked || update != last {
            last = update.clone();
            outlet.send(update).await;
        }
    }
}

struct Fleets {
    links: Links,
    namespace: String,
    by_frontend: BTreeMap<OnionAddress, Fleet>,
    wanted: Option<WantedState>,
}

/// The backends of one frontend.
struct Fleet {
    addresses: watch::Sender<Addresses>,
    secrets: watch::Sender<JoinSecrets>,
    guard_secret: String,
    provider: JoinProvider,
    state: ProviderState,
}

impl Fleets {
    fn update(&mut self, frontends: &Frontends) -> Update {
        let mut resolved = Resolved::default();
        let Some(known) = &frontends.known else { return resolved.into_update(&frontends.troubles) };
        let mut earlier = std::mem::take(&mut self.by_frontend);
        for frontend in known {
            let address = frontend.key.address();
            let kept = earlier.remove(&address).filter(|fleet| {
                // The Secret differs if the key has moved to another Service.
                fleet.guard_secret == frontend.guard_secret && !fleet.has_lost_every_pod(frontend)
            });
            let mut fleet = kept.unwrap_or_else(|| Fleet::start(frontend, &self.namespace, &self.links));
            fleet.refresh(frontend);
            self.by_frontend.insert(address, fleet);
        }

        let config = Config { services: known.iter().map(service_config).collect(), ..Config::default() };
        let services_before = self.wanted.iter().flat_map(|wanted| &wanted.services);
        let balanced: BTreeSet<_> = services_before.map(|service| service.key.address()).collect();
        let mut discovered = Discovered::default();
        for (service, frontend) in config.services.iter().zip(known) {
            let state = &self.by_frontend[&frontend.key.address()].state;
            let name = service.options.name.as_deref().unwrap_or_default();
            resolved
                .join_troubles
                .extend(state.join_troubles.iter().map(|trouble| format!("{name}: {trouble}")));
            // A new Service waits for its first backend, so that the balancer does not take its start for an outage.
            // One that is not public cannot wait, since a descriptor may be out that anyone can read.
            let is_public = frontend.audience == Audience::Everyone;
            let may_wait = is_public && !balanced.contains(&frontend.key.address());
            if let Some(answer) =
                state.answer.as_ref().filter(|answer| !may_wait || !answer.backends.is_empty())
            {
                discovered
                    .backends
                    .extend(service.sources.iter().map(|source| (source, &answer.backends[..])));
            } else if frontend.audience == Audience::nobody()
                || (!is_public && !state.join_troubles.is_empty())
            {
                discovered.overdue.extend(&service.sources);
            }
            if let Some(folder) = &service.options.clients_from {
                discovered.audiences.insert(folder, &frontend.audience);
            }
        }
        let previous = self.wanted.as_ref();
        self.wanted =
            Some(resolve(&config, &discovered, &Overrides::default(), previous, &mut resolved.warnings));
        resolved.wanted = self.wanted.clone();
        resolved.into_update(&frontends.troubles)
    }
}

fn service_config(Frontend { key, options, audience, .. }: &Frontend) -> ServiceConfig {
    let frontend = key.address();
    // `resolve` finds an audience by the name of its folder, so each gets a name of its own.
    let clients_from = audience.clients().map(|_| PathBuf::from(frontend.to_string()));
    ServiceConfig {
        key: key.clone(),
        options: ServiceOptions { clients_from, ..options.clone() },
        instances: Vec::new(),
        sources: vec![Source::Pods { frontend }],
    }
}

impl Fleet {
    fn start(frontend: &Frontend, namespace: &str, links: &Links) -> Self {
        let addresses = watch::Sender::default();
        let secrets = watch::Sender::new(frontend.join_secrets.clone());
        let guard_secret = frontend.guard_secret.clone();
        let lender = Some(Lender::new(namespace, &guard_secret));
        let provider = JoinProvider::start(
            frontend.key.address(),
            addresses.subscribe(),
            secrets.subscribe(),
            lender,
            links,
        );
        Self { addresses, secrets, guard_secret, provider, state: ProviderState::default() }
    }

    /// A provider that hears none of its backends suspects its own network, and keeps them. Here Kubernetes has said
    /// that they are gone.
    fn has_lost_every_pod(&self, frontend: &Frontend) -> bool {
        let had_pods = self.addresses.borrow().known.as_ref().is_some_and(|known| !known.is_empty());
        had_pods && frontend.backends.is_empty()
    }

    fn refresh(&mut self, frontend: &Frontend) {
        if self.addresses.borrow().known.as_ref() != Some(&frontend.backends) {
            self.addresses.send_replace(Addresses { known: Some(frontend.backends.clone()), trouble: None });
        }
        if *self.secrets.borrow() != frontend.join_secrets {
            self.secrets.send_replace(frontend.join_secrets.clone());
        }
        self.provider.refresh(&mut Disk::new(None), &mut self.state);
    }
}
