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
use super::world::{Collection, EVERYWHERE, Versioned, World};
use crate::discovery::kubernetes::{ApiError, bounded};
use crate::time::{Backoff, Jitter};

/// A kind of object that the world holds.
pub trait Mirrored: PartialEq + Sized + Send + Sync + 'static {
    fn resource() -> ApiResource;
    fn parse(object: &Value) -> Option<Self>;
    fn collection<'w>(world: &'w mut World, namespace: &str) -> &'w mut Collection<Self>;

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

    fn collection<'w>(world: &'w mut World, namespace: &str) -> &'w mut Collection<Self> {
        let scope = if world.services.contains_key(EVERYWHERE) { EVERYWHERE } else { namespace };
        world.services.entry(scope.to_owned()).or_default()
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

    fn collection<'w>(world: &'w mut World, _: &str) -> &'w mut Collection<Self> {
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

    fn collection<'w>(world: &'w mut World, _: &str) -> &'w mut Collection<Self> {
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

    fn collection<'w>(world: &'w mut World, _: &str) -> &'w mut Collection<Self> {
        &mut world.pods
    }

    fn selectors() -> ListParams {
        ListParams::default().labels(&format!("{MANAGED_BY}={MANAGER}"))
    }
}

/// Where the objects of one namespace go.
#[derive(Clone, Copy)]
struct Shelf<'a> {
    world: &'a watch::Sender<World>,
    namespace: &'a str,
}

impl Shelf<'_> {
    /// `change` returns whether it is news.
    fn change<T: Mirrored>(self, change: impl FnOnce(&mut Collection<T>) -> bool) {
        self.world.send_if_modified(|world| change(T::collection(world, self.namespace)));
    }
}

/// Follows the objects of one namespace, or those [`EVERYWHERE`].
pub async fn mirror<T: Mirrored>(client: Client, namespace: String, world: watch::Sender<World>) {
    let api = match namespace.as_str() {
        EVERYWHERE => Api::all_with(client, &T::resource()),
        namespace => Api::namespaced_with(client, namespace, &T::resource()),
    };
    let shelf = Shelf { world: &world, namespace: &namespace };
    let mut denied_since = None;
    let mut failures = 0;
    let mut last_watch = Ok(());
    loop {
        let began = Instant::now();
        let listed = list::<T>(&api, shelf).await;
        if namespace == EVERYWHERE || !listed.as_ref().is_err_and(|error| error.code() == Some(403)) {
            denied_since = None;
        } else if denied_since.get_or_insert(began).elapsed() > LASTING_DENIAL {
            world.send_modify(|world| world.note_lasting_denial(&namespace));
        }
        let outcome = match listed {
            Ok(version) => {
                // A list does not show that the right to watch has been given.
                if last_watch.is_ok() {
                    set_trouble::<T>(shelf, None);
                }
                last_watch = follow::<T>(&api, version, shelf).await;
                last_watch.as_ref().copied().map_err(ToString::to_string)
            }
            Err(error) => Err(error.to_string()),
        };
        if let Err(why) = outcome {
            set_trouble::<T>(shelf, Some(format!("cannot follow {}: {why}", T::resource().plural)));
        }
        if began.elapsed() > RETRY.longest {
            failures = 0;
        }
        failures += 1;
        let wait = RETRY.after(failures, Jitter::draw(&mut rand::rng()));
        sleep(wait).await;
    }
}

fn set_trouble<T: Mirrored>(shelf: Shelf<'_>, trouble: Option<String>) {
    shelf.change::<T>(|collection| {
        let earlier = std::mem::replace(&mut collection.trouble, trouble.clone());
        earlier != trouble
    });
}

/// Replaces the collection, and returns the version to watch from.
async fn list<T: Mirrored>(api: &Api<DynamicObject>, shelf: Shelf<'_>) -> Result<String, ApiError> {
    let mut before = BTreeMap::new();
    shelf.change::<T>(|collection| {
        before.extend(collection.objects.iter().map(|(key, entry)| (key.clone(), entry.version)));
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
    shelf.change::<T>(|collection| {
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
        collection.is_denied = false;
        true
    });
    Ok(version)
}

/// Returns `Ok` when it is time for a new list. A watch can go silent without failing, so each is short.
async fn follow<T: Mirrored>(
    api: &Api<DynamicObject>,
    mut version: String,
    shelf: Shelf<'_>,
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
                set_trouble::<T>(shelf, None);
                patience = (WATCH + SETTLING).saturating_sub(began.elapsed());
                continue;
            };
            match event.transpose() {
                Ok(Some(WatchEvent::Added(object) | WatchEvent::Modified(object))) => {
                    version = object.resource_version().unwrap_or_default();
                    put::<T>(shelf, &object);
                    advance::<T>(shelf, version_of(&object));
                }
                Ok(Some(WatchEvent::Deleted(object))) => {
                    version = object.resource_version().unwrap_or_default();
                    remove::<T>(shelf, &key::<T>(&object), version_of(&object));
                    advance::<T>(shelf, version_of(&object));
                }
                Ok(Some(WatchEvent::Bookmark(bookmark))) => version = bookmark.metadata.resource_version,
                Ok(Some(WatchEvent::Error(status))) | Err(kube::Error::Api(status)) if status.code == 403 => {
                    return Err(ApiError::Failed(kube::Error::Api(status)));
                }
                Ok(None) if began.elapsed() > WATCH / 2 => break,
                // The version has expired, or the server is going away. A list settles both.
                _ => return Ok(()),
            }
            set_trouble::<T>(shelf, None);
        }
        if began.elapsed() >= WATCH + SETTLING {
            return Ok(());
        }
    }
    Ok(())
}

fn advance<T: Mirrored>(shelf: Shelf<'_>, position: u64) {
    shelf.change::<T>(|collection| {
        collection.position = position;
        false
    });
}

/// Takes in the answer to a write, so that the next decision need not wait for the watch. If the watch has been
/// quicker, the object may have been deleted since.
pub fn note_written<T: Mirrored>(world: &watch::Sender<World>, object: &DynamicObject) {
    let shelf = Shelf { world, namespace: object.metadata.namespace.as_deref().unwrap_or_default() };
    let mut is_news = false;
    shelf.change::<T>(|collection| {
        is_news = version_of(object) > collection.position;
        false
    });
    if is_news {
        put::<T>(shelf, object);
    }
}

/// Takes in an object, unless a later version is known.
fn put<T: Mirrored>(shelf: Shelf<'_>, object: &DynamicObject) {
    let key = key::<T>(object);
    let Some(entry) = read::<T>(object) else { return remove::<T>(shelf, &key, version_of(object)) };
    shelf.change::<T>(|collection| {
        let objects = &mut collection.objects;
        if objects.get(&key).is_some_and(|known| known.version > entry.version) {
            return false;
        }
        let object = entry.object.clone();
        objects.insert(key, entry).is_none_or(|earlier| earlier.object != object)
    });
}

/// Forgets an object, unless a version later than `up_to` is known.
fn remove<T: Mirrored>(shelf: Shelf<'_>, key: &str, up_to: u64) {
    shelf.change::<T>(|collection| {
        let objects = &mut collection.objects;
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

/// A page is in memory whole, and one object can have over a megabyte.
const PAGE: u32 = 20;
/// An API server that starts refuses for a moment. By this time, each of our other watches has been renewed too.
const LASTING_DENIAL: Duration = Duration::from_secs(60);
const WATCH: Duration = Duration::from_secs(30);
const WATCHES_PER_LIST: usize = 20;
/// How long the server may take to refuse a watch, or to end one.
const SETTLING: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(8) };
