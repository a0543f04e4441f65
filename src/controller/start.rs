//! Starts the controller's tasks, and gives the daemon its ends of them.

use std::collections::BTreeSet;

use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::lease::Candidate;
use super::mirror::mirror;
use super::objects::{Deployment, Pod, Secret};
use super::owner::{self, Ownership};
use super::reconciler::Reconciler;
use super::service::Service;
use super::template::Template;
use super::world::World;
use super::writes::Writer;
use crate::discovery::Feed;
use crate::discovery::api_server::{EVERYWHERE, connect};
use crate::discovery::kubernetes::feed_of;
use crate::report::{ControllerState, Observer};

/// What the administrator has chosen.
#[derive(Default)]
pub struct Options {
    /// Where the keys, the backends and the Lease are.
    pub namespace: String,
    /// This replica's name in the Lease.
    pub identity: String,
    /// The ConfigMap with which the backends are to be deleted.
    pub owner: Option<String>,
    pub backend_image: String,
    pub backend_torrc: Option<String>,
    pub template: Template,
    pub initial_backends: i32,
    pub limits: Limits,
}

#[derive(Default)]
pub struct Limits {
    /// Empty to allow all.
    pub namespaces: BTreeSet<String>,
    pub services: Option<usize>,
    pub services_per_namespace: Option<usize>,
    pub keys_per_namespace: Option<usize>,
}

impl Limits {
    pub(super) fn allows(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }
}

pub struct Controller {
    pub feed: Feed,
    pub observer: Observer,
    pub state: watch::Receiver<ControllerState>,
    pub lease: Candidacy,
}

/// This replica's part in the election.
pub struct Candidacy {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Candidacy {
    pub async fn give_up(self) {
        _ = self.stop.send(());
        _ = self.task.await;
    }
}

/// It does not wait for the API server, and fails only if it is not told of one.
pub async fn start(options: Options) -> Result<Controller, String> {
    let client = connect().await?;
    let namespace = options.namespace.clone();
    let world = watch::Sender::new(World::default());
    if let Some(name) = &options.owner {
        world.send_modify(|world| world.ownership = Ownership::NotYetKnown);
        tokio::spawn(owner::follow(client.clone(), namespace.clone(), name.clone(), world.clone()));
    }
    let mut served = options.limits.namespaces.clone();
    if served.is_empty() {
        served.insert(EVERYWHERE.to_owned());
    }
    world.send_modify(|world| {
        world.services = served.iter().map(|it| (it.clone(), Default::default())).collect()
    });
    for namespace in served {
        tokio::spawn(mirror::<Service>(client.clone(), namespace, world.clone()));
    }
    tokio::spawn(mirror::<Secret>(client.clone(), namespace.clone(), world.clone()));
    tokio::spawn(mirror::<Deployment>(client.clone(), namespace.clone(), world.clone()));
    tokio::spawn(mirror::<Pod>(client.clone(), namespace.clone(), world.clone()));

    let has_tor = watch::Sender::new(false);
    let (candidate, mandate) =
        Candidate::new(client.clone(), &namespace, options.identity.clone(), has_tor.subscribe());
    let (stop, stopped) = oneshot::channel();
    let lease = Candidacy { stop, task: tokio::spawn(candidate.run(stopped)) };

    let frontends = watch::Sender::default();
    let feed = feed_of(frontends.subscribe(), namespace.clone());
    let (state_sender, state) = watch::channel(ControllerState::default());
    let reconciler = Reconciler {
        options,
        writer: Writer { client, namespace, world, mandate },
        standings: feed.standings.subscribe(),
        frontends,
        state: state_sender,
        has_tor,
    };
    let observer: Observer =
        Box::new(|reporter, changes| _ = tokio::spawn(reconciler.run(reporter, changes)));
    Ok(Controller { feed, observer, state, lease })
}
