//! Lists and watches one kind of object into the [`World`], whatever the API server does.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::{apps, core};
use kube::api::{ApiResource, DynamicObject, ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::names::{MANAGED_BY, MANAGER};
use super::objects::{Deployment, Pod, Secret};
use super::service::Service;
use super::world::{Collection, Versioned, World};
use crate::discovery::kubernetes::{ApiError, bounded};
use crate::time::{Backoff, Jitter};

/// A kind of object that the world holds.
pub trait Mirrored: PartialEq + Sized + Send + Sync + 'static {
    fn resource() -> ApiResource;
    fn parse(object: &Value) -> Option<Self>;
    fn collection(world: &mut World) -> &mut Collection<Self>;

    fn key(_namespace: &str, name: &str) -> String {
        name.to_owned()
    }

    fn selectors() -> ListParams {
        ListParams::default()
    }
}

impl Mirrored for Service {
    fn resource() -> ApiResource {
        ApiResource::erase::<core::v1::Service>(&())
    }

    fn parse(object: &Value) -> Option<Self> {
        Self::parse(object)
    }

    fn collection(world: &mut World) -> &mut Collection<Self> {
        &mut world.services
    }

    fn key(namespace: &str, name: &str) -> String {
        format!("{namespace}/{name}")
    }
}

impl Mirrored for Secret {
    fn resource() -> ApiResource {
        ApiResource::erase::<core::v1::Secret>(&())
    }

    fn parse(object: &Value) -> Option<Self> {
        Self::parse(object)
    }

    fn collection(world: &mut World) -> &mut Collection<Self> {
        &mut world.secrets
    }

    /// A key that an administrator has put there has no label of ours. Helm's records are large.
    fn selectors() -> ListParams {
        ListParams::default().fields("type!=helm.sh/release.v1")
    }
}

impl Mirrored for Deployment {
    fn resource() -> ApiResource {
        ApiResource::erase::<apps::v1::Deployment>(&())
    }

    fn parse(object: &Value) -> Option<Self> {
        Self::parse(object)
    }

    fn collection(world: &mut World) -> &mut Collection<Self> {
        &mut world.deployments
    }
}

impl Mirrored for Pod {
    fn resource() -> ApiResource {
        ApiResource::erase::<core::v1::Pod>(&())
    }

    fn parse(object: &Value) -> Option<Self> {
        Self::parse(object)
    }

    fn collection(world: &mut World) -> &mut Collection<Self> {
        &mut world.pods
    }

    fn selectors() -> ListParams {
        ListParams::default().labels(&format!("{MANAGED_BY}={MANAGER}"))
    }
}

/// Follows the objects of one namespace, or of all.
pub async fn mirror<T: Mirrored>(client: Client, namespace: Option<String>, world: watch::Sender<World>) {
    let api = match &namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &T::resource()),
        None => Api::all_with(client, &T::resource()),
    };
    let mut failures = 0;
    let mut last_watch = Ok(());
    loop {
        let began = Instant::now();
        let outcome = match list::<T>(&api, &world).await {
            Ok(version) => {
                // A list does not show that the right to watch has been given.
                if last_watch.is_ok() {
                    set_trouble::<T>(&world, None);
                }
                last_watch = follow::<T>(&api, version, &world).await;
                last_watch.as_ref().copied().map_err(ToString::to_string)
            }
            Err(error) => Err(error.to_string()),
        };
        if let Err(why) = outcome {
            set_trouble::<T>(&world, Some(format!("cannot follow {}: {why}", T::resource().plural)));
        }
        if began.elapsed() > RETRY.longest {
            failures = 0;
        }
        failures += 1;
        let wait = RETRY.after(failures, Jitter::draw(&mut rand::rng()));
        sleep(wait).await;
    }
}

fn set_trouble<T: Mirrored>(world: &watch::Sender<World>, trouble: Option<String>) {
    world.send_if_modified(|world| {
        let earlier = std::mem::replace(&mut T::collection(world).trouble, trouble.clone());
        earlier != trouble
    });
}

/// Replaces the collection, and returns the version to watch from.
async fn list<T: Mirrored>(
    api: &Api<DynamicObject>,
    world: &watch::Sender<World>,
) -> Result<String, ApiError> {
    let mut before = BTreeMap::new();
    world.send_if_modified(|world| {
        before.extend(T::collection(world).objects.iter().map(|(key, entry)| (key.clone(), entry.version)));
        false
    });
    let mut params = T::selectors().limit(PAGE);
    let mut listed = BTreeMap::new();
    let version = loop {
        let page = bounded(api.list(&params)).await?;
        for object in &page.items {
            listed.extend(read::<T>(object).map(|entry| (key::<T>(object), entry)));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            break page.metadata.resource_version.unwrap_or_default();
        }
    };
    world.send_modify(|world| {
        let collection = T::collection(world);
        collection.position = version.parse().unwrap_or_default();
        // What we have written meanwhile may be too new for the list.
        for (key, entry) in std::mem::take(&mut collection.objects) {
            let was_written = before.get(&key) != Some(&entry.version);
            if was_written && entry.version > collection.position {
                listed.insert(key, entry);
            }
        }
        collection.objects = listed;
        collection.has_been_listed = true;
    });
    Ok(version)
}

/// Returns `Ok` when it is time for a new list. A watch can go silent without failing, so each is short.
async fn follow<T: Mirrored>(
    api: &Api<DynamicObject>,
    mut version: String,
    world: &watch::Sender<World>,
) -> Result<(), ApiError> {
    let ListParams { label_selector, field_selector, .. } = T::selectors();
    let params = WatchParams { label_selector, field_selector, ..WatchParams::default() };
    let params = params.timeout(WATCH.as_secs() as u32);
    for _ in 0..WATCHES_PER_LIST {
        let began = Instant::now();
        let from = version.clone();
        let mut events = pin!(bounded(api.watch(&params, &from)).await?);
        // A refusal comes as the first event.
        let mut patience = SETTLING;
        while began.elapsed() < WATCH + SETTLING {
            let Ok(event) = timeout(patience, events.next()).await else {
                set_trouble::<T>(world, None);
                patience = (WATCH + SETTLING).saturating_sub(began.elapsed());
                continue;
            };
            match event.transpose() {
                Ok(Some(WatchEvent::Added(object) | WatchEvent::Modified(object))) => {
                    version = object.resource_version().unwrap_or_default();
                    put::<T>(world, &object);
                    advance::<T>(world, version_of(&object));
                }
                Ok(Some(WatchEvent::Deleted(object))) => {
                    version = object.resource_version().unwrap_or_default();
                    remove::<T>(world, &key::<T>(&object), version_of(&object));
                    advance::<T>(world, version_of(&object));
                }
                Ok(Some(WatchEvent::Bookmark(bookmark))) => version = bookmark.metadata.resource_version,
                Ok(Some(WatchEvent::Error(status))) | Err(kube::Error::Api(status)) if status.code == 403 => {
                    return Err(ApiError::Failed(kube::Error::Api(status)));
                }
                Ok(None) if began.elapsed() > WATCH / 2 => break,
                // The version has expired, or the server is going away. A list settles both.
                _ => return Ok(()),
            }
            set_trouble::<T>(world, None);
        }
        if began.elapsed() >= WATCH + SETTLING {
            return Ok(());
        }
    }
    Ok(())
}

fn advance<T: Mirrored>(world: &watch::Sender<World>, position: u64) {
    world.send_if_modified(|world| {
        T::collection(world).position = position;
        false
    });
}

/// Takes in the answer to a write, so that the next decision need not wait for the watch. If the watch has been
/// quicker, the object may have been deleted since.
pub fn note_written<T: Mirrored>(world: &watch::Sender<World>, object: &DynamicObject) {
    let mut is_news = false;
    world.send_if_modified(|world| {
        is_news = version_of(object) > T::collection(world).position;
        false
    });
    if is_news {
        put::<T>(world, object);
    }
}

/// Takes in an object, unless a later version is known.
fn put<T: Mirrored>(world: &watch::Sender<World>, object: &DynamicObject) {
    let key = key::<T>(object);
    let Some(entry) = read::<T>(object) else { return remove::<T>(world, &key, version_of(object)) };
    world.send_if_modified(|world| {
        let objects = &mut T::collection(world).objects;
        if objects.get(&key).is_some_and(|known| known.version > entry.version) {
            return false;
        }
        let object = entry.object.clone();
        objects.insert(key, entry).is_none_or(|earlier| earlier.object != object)
    });
}

/// Forgets an object, unless a version later than `up_to` is known.
fn remove<T: Mirrored>(world: &watch::Sender<World>, key: &str, up_to: u64) {
    world.send_if_modified(|world| {
        let objects = &mut T::collection(world).objects;
        objects.get(key).is_some_and(|known| known.version <= up_to) && objects.remove(key).is_some()
    });
}

fn read<T: Mirrored>(object: &DynamicObject) -> Option<Versioned<T>> {
    let parsed = T::parse(&serde_json::to_value(object).ok()?)?;
    Some(Versioned { version: version_of(object), object: Arc::new(parsed) })
}

fn key<T: Mirrored>(object: &DynamicObject) -> String {
    T::key(&object.namespace().unwrap_or_default(), &object.name_any())
}

fn version_of(object: &DynamicObject) -> u64 {
    object.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default()
}

const PAGE: u32 = 100;
const WATCH: Duration = Duration::from_secs(30);
const WATCHES_PER_LIST: usize = 20;
/// How long the server may take to refuse a watch, or to end one.
const SETTLING: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(8) };
