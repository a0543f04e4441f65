//! Keeps the [`World`] in step with the cluster, with one watch for each kind of object.

use std::time::Duration;

use kube::runtime::watcher::{Config, Event};
use kube::{Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::Instant;

use super::names::{MANAGED_BY, MANAGER};
use super::objects::{Deployment, Pod, Secret};
use super::service::Service;
use super::world::World;
use crate::discovery::api_server::{Collection, EVERYWHERE, Essence, News, Unread, Watch};

/// An API server that starts refuses for a moment. By this time, each of our other watches has been renewed too.
const LASTING_DENIAL: Duration = Duration::from_secs(60);
const RELIST: Duration = Duration::from_mins(10);

/// A kind of object that the world holds.
pub trait Mirrored: Essence {
    fn collection<'w>(world: &'w mut World, namespace: &str) -> &'w mut Collection<Self>;

    fn selectors() -> Config {
        Config::default()
    }

    fn note_denial(_: &mut World, _namespace: &str, _is_denied: bool) {}
}

impl Mirrored for Service {
    fn collection<'w>(world: &'w mut World, namespace: &str) -> &'w mut Collection<Self> {
        let scope = if world.services.contains_key(EVERYWHERE) { EVERYWHERE } else { namespace };
        world.services.entry(scope.to_owned()).or_default()
    }

    fn note_denial(world: &mut World, namespace: &str, is_denied: bool) {
        if is_denied { world.note_lasting_denial(namespace) } else { _ = world.denied.remove(namespace) }
    }
}

impl Mirrored for Secret {
    fn collection<'w>(world: &'w mut World, _: &str) -> &'w mut Collection<Self> {
        &mut world.secrets
    }

    /// A key that an administrator has put there has no label of ours. Helm's records are large.
    fn selectors() -> Config {
        Config::default().fields("type!=helm.sh/release.v1")
    }
}

impl Mirrored for Deployment {
    fn collection<'w>(world: &'w mut World, _: &str) -> &'w mut Collection<Self> {
        &mut world.deployments
    }
}

impl Mirrored for Pod {
    fn collection<'w>(world: &'w mut World, _: &str) -> &'w mut Collection<Self> {
        &mut world.pods
    }

    fn selectors() -> Config {
        Config::default().labels(&format!("{MANAGED_BY}={MANAGER}"))
    }
}

/// Follows the objects of one namespace, or those [`EVERYWHERE`].
pub async fn mirror<T: Mirrored>(client: Client, namespace: String, world: watch::Sender<World>) {
    let mut denied_since = None;
    let mut hear = |news| {
        match &news {
            News::Trouble(_, Some(403)) if namespace != EVERYWHERE => {
                if denied_since.get_or_insert_with(Instant::now).elapsed() > LASTING_DENIAL {
                    world.send_modify(|world| T::note_denial(world, &namespace, true));
                }
            }
            News::Trouble(..) => denied_since = None,
            News::Event(event) if matches!(**event, Event::InitDone) => {
                denied_since = None;
                world.send_modify(|world| T::note_denial(world, &namespace, false));
            }
            News::Event(_) | News::Current => {}
        }
        world.send_if_modified(|world| T::collection(world, &namespace).hear(news));
    };
    let subject = <T::Of as k8s_openapi::Resource>::URL_PATH_SEGMENT;
    let watch = Watch { subject, namespace: &namespace, selectors: T::selectors(), relist: RELIST };
    watch.follow::<T::Of>(client, &mut hear).await
}

pub fn note_written<T: Mirrored>(world: &watch::Sender<World>, object: Unread) {
    let Some(namespace) = object.namespace() else { return };
    world.send_if_modified(|world| T::collection(world, &namespace).note_written(object));
}
