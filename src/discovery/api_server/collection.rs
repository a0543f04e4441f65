//! What matters of the objects that one watch tells of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use kube::runtime::watcher::Event;
use tracing::warn;

use super::objects::{Unread, Unreadable};
use super::watch::News;

/// What is kept of an object. A change to anything else is no news.
pub trait Essence: PartialEq + Sized {
    type Of: k8s_openapi::Resource;

    /// `None` for an object that is nothing to us.
    fn of(object: Unread) -> Result<Option<Self>, Unreadable>;

    fn key(object: &Unread) -> String {
        object.name_any()
    }
}

pub struct Collection<T> {
    objects: BTreeMap<String, Versioned<T>>,
    /// Until then, that an object is not here says nothing.
    pub has_been_listed: bool,
    /// Why it may be out of date.
    pub trouble: Option<String>,
    /// A version up to which every change has been taken in.
    position: u64,
    listing: Option<Listing<T>>,
}

struct Versioned<T> {
    version: u64,
    object: Arc<T>,
}

/// A list that has yet to end.
struct Listing<T> {
    objects: BTreeMap<String, Versioned<T>>,
    /// The latest version in it. kube does not tell that of the list itself.
    position: u64,
    /// What we have written meanwhile, which may be too new for it.
    written: BTreeSet<String>,
}

impl<T: Essence> Collection<T> {
    /// Returns whether anything has changed.
    pub fn hear(&mut self, news: News) -> bool {
        match news {
            News::Event(event) => self.take_in(*event),
            News::Trouble(why, _) => {
                self.listing = None;
                self.trouble.replace(why) != self.trouble
            }
            News::Current => self.trouble.take().is_some(),
        }
    }

    /// Takes in the answer to a write, so that the next decision need not wait for the watch. If the watch has been
    /// quicker, the object may have been deleted since.
    pub fn note_written(&mut self, object: Unread) -> bool {
        if let Some(listing) = &mut self.listing {
            listing.written.insert(T::key(&object));
        }
        version_of(&object) > self.position && self.put(T::key(&object), version_of(&object), read(object))
    }

    fn take_in(&mut self, event: Event<Unread>) -> bool {
        match event {
            Event::Init => {
                self.listing =
                    Some(Listing { objects: BTreeMap::new(), position: 0, written: BTreeSet::new() });
                false
            }
            Event::InitApply(object) => {
                let Some(listing) = &mut self.listing else { return false };
                let (key, version) = (T::key(&object), version_of(&object));
                listing.position = listing.position.max(version);
                listing.objects.extend(read(object).map(|object| (key, Versioned { version, object })));
                false
            }
            Event::InitDone => {
                let Some(Listing { objects, position, written }) = self.listing.take() else { return false };
                let earlier = std::mem::replace(&mut self.objects, objects).into_iter();
                self.objects
                    .extend(earlier.filter(|(key, it)| written.contains(key) && it.version > position));
                self.position = position;
                self.has_been_listed = true;
                true
            }
            Event::Apply(object) => {
                self.position = version_of(&object);
                self.put(T::key(&object), self.position, read(object))
            }
            Event::Delete(object) => {
                self.position = version_of(&object);
                self.put(T::key(&object), self.position, None)
            }
        }
    }

    /// Keeps or forgets an object, unless a later version is known.
    fn put(&mut self, key: String, version: u64, object: Option<Arc<T>>) -> bool {
        if self.objects.get(&key).is_some_and(|known| known.version > version) {
            return false;
        }
        let earlier = match object.clone() {
            Some(object) => self.objects.insert(key, Versioned { version, object }),
            None => self.objects.remove(&key),
        };
        earlier.map(|it| it.object) != object
    }
}

impl<T> Collection<T> {
    pub fn get(&self, key: &str) -> Option<&Arc<T>> {
        self.objects.get(key).map(|entry| &entry.object)
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.objects.keys()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.objects.values().map(|entry| &entry.object)
    }

    /// As if a list had found nothing.
    pub fn assume_empty(&mut self) {
        self.objects.clear();
        self.has_been_listed = true;
    }
}

// Deriving this would ask the same of `T`.
impl<T> Default for Collection<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), has_been_listed: false, trouble: None, position: 0, listing: None }
    }
}

/// An earlier version is no stand-in for one that cannot be read, which may be the one that closes a service.
fn read<T: Essence>(object: Unread) -> Option<Arc<T>> {
    let (kind, key) = (<T::Of as k8s_openapi::Resource>::KIND, T::key(&object));
    let complain =
        |why: &_| warn!("cannot read the {kind} {key}, so it counts as absent until it is mended: {why}");
    T::of(object).inspect_err(complain).ok()?.map(Arc::new)
}

/// Versions grow. One that is no number counts as the oldest.
fn version_of(object: &Unread) -> u64 {
    object.resource_version().and_then(|version| version.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    impl Essence for ConfigMap {
        type Of = Self;

        fn of(object: Unread) -> Result<Option<Self>, Unreadable> {
            object.read().map(Some)
        }
    }

    fn object(name: &str, version: u64) -> Unread {
        serde_json::from_value(json!({"metadata": {"name": name, "resourceVersion": version.to_string()}}))
            .unwrap()
    }

    fn contents(collection: &Collection<ConfigMap>) -> Vec<(&str, u64)> {
        collection.objects.iter().map(|(key, entry)| (key.as_str(), entry.version)).collect()
    }

    #[test]
    fn a_list_undoes_only_the_writes_that_are_older() {
        let mut collection = Collection::default();
        collection.note_written(object("lost with etcd", 90));
        collection.take_in(Event::Init);
        for (name, version) in [("deleted", 3), ("changed", 6), ("new", 7)] {
            collection.note_written(object(name, version));
        }
        collection.take_in(Event::InitApply(object("changed", 1)));
        collection.take_in(Event::InitApply(object("other", 5)));
        collection.take_in(Event::InitDone);
        assert_eq!(contents(&collection), [("changed", 6), ("new", 7), ("other", 5)]);

        collection.take_in(Event::Delete(object("new", 9)));
        collection.note_written(object("new", 8));
        assert_eq!(contents(&collection), [("changed", 6), ("other", 5)]);
    }

    #[test]
    fn an_object_that_cannot_be_read_counts_as_absent() {
        let mut collection = Collection::default();
        let mut broken = object("broken", 3);
        broken.json["data"] = json!(1);
        for object in [object("broken", 1), object("sound", 2), broken] {
            collection.take_in(Event::Apply(object));
        }
        assert_eq!(contents(&collection), [("sound", 2)]);
    }
}
