//! Writes Events in the core/v1 form, the only one that tor-controller's Role allows.

use std::collections::VecDeque;

use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use serde_json::json;

use super::events::{ClusterEvent, Kind};
use crate::clock;
use crate::discovery::kubernetes::{API_VERSION, ApiError, KIND, Subject, bounded};
use crate::report::printable::Printable;
use crate::time::UnixTime;

pub(super) struct EventWriter {
    api: Api<DynamicObject>,
    name: String,
    namespace: String,
    uid: String,
    /// The latest last. They wait here while the API server is away.
    entries: VecDeque<Entry>,
}

/// An Event and its repeats.
struct Entry {
    event: ClusterEvent,
    name: String,
    count: u32,
    /// The count that the API server has.
    written: u32,
    first: UnixTime,
    last: UnixTime,
}

impl EventWriter {
    pub fn new(Subject { client, name, namespace, .. }: &Subject) -> Self {
        Self {
            api: Api::namespaced_with(client.clone(), namespace, &resource()),
            name: name.clone(),
            namespace: namespace.clone(),
            uid: String::new(),
            entries: VecDeque::new(),
        }
    }

    pub fn add(&mut self, uid: &str, events: Vec<ClusterEvent>) {
        if uid != self.uid {
            self.uid = uid.to_owned();
            self.entries.clear();
        }
        let now = clock::wall();
        for event in events {
            let known = self.entries.iter().position(|entry| entry.event == event);
            let mut entry = known.and_then(|index| self.entries.remove(index)).unwrap_or_else(|| {
                let stem = format!("{:.200}", self.name);
                let name = format!("{}.{:016x}", stem.trim_end_matches(['-', '.']), rand::random::<u64>());
                Entry { event, name, count: 0, written: 0, first: now, last: now }
            });
            entry.count += 1;
            entry.last = now;
            self.entries.push_back(entry);
        }
        self.entries.drain(..self.entries.len().saturating_sub(REMEMBERED));
    }

    pub async fn flush(&mut self) -> Result<(), String> {
        while let Some(index) = self.entries.iter().position(|entry| entry.written < entry.count) {
            let result = self.write(&self.entries[index]).await;
            // One that the server finds fault with must not block the rest.
            let is_invalid = result.as_ref().is_err_and(|error| matches!(error.code(), Some(400 | 422)));
            if result.is_ok() || is_invalid {
                self.entries[index].written = self.entries[index].count;
            }
            result.map_err(|error| format!("cannot write an Event: {error}"))?;
        }
        Ok(())
    }

    async fn write(&self, entry: &Entry) -> Result<(), ApiError> {
        let stamp = |time: UnixTime| time.to_string().replace(' ', "T") + "Z";
        let repeat = Patch::Merge(json!({"count": entry.count, "lastTimestamp": stamp(entry.last)}));
        let params = PatchParams::default();
        let fold = || bounded(self.api.patch(&entry.name, &params, &repeat));
        if entry.written > 0 {
            match fold().await {
                // Events expire after an hour.
                Err(error) if error.code() == Some(404) => {}
                result => return result.map(drop),
            }
        }
        let kind = match entry.event.kind {
            Kind::Normal => "Normal",
            Kind::Warning => "Warning",
        };
        // `kubectl describe` finds an Event only by the uid.
        let mut object = DynamicObject::new(&entry.name, &resource());
        object.data = json!({
            "involvedObject": {
                "apiVersion": API_VERSION, "kind": KIND, "name": self.name, "namespace": self.namespace, "uid": self.uid,
            },
            "type": kind,
            "reason": entry.event.reason,
            "message": format!("{:.1000}", Printable(&entry.event.message).to_string()),
            "source": {"component": "onionbraid"},
            "count": entry.count,
            "firstTimestamp": stamp(entry.first),
            "lastTimestamp": stamp(entry.last),
        });
        match bounded(self.api.create(&PostParams::default(), &object)).await {
            // An earlier try got through, though its answer did not.
            Err(error) if error.code() == Some(409) => fold().await.map(drop),
            result => result.map(drop),
        }
    }
}

fn resource() -> ApiResource {
    ApiResource::erase::<k8s_openapi::api::core::v1::Event>(&())
}

const REMEMBERED: usize = 256;
