//! Writes Events in the core/v1 form, the only one that tor-controller's Role allows.
//!
//! An Event's name follows from what it says, so all replicas write to the same one.

use std::collections::VecDeque;

use data_encoding::HEXLOWER;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::events::{ClusterEvent, Kind};
use super::peek::peek;
use super::tally::{Occurrences, Settlement, Tally};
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
    tally: Tally,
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
            let position = self.entries.iter().position(|entry| entry.event == event);
            let known = position.and_then(|index| self.entries.remove(index));
            let mut entry = known.unwrap_or(Entry { event, tally: Tally::new(now) });
            entry.tally.add(now);
            self.entries.push_back(entry);
        }
        self.entries.drain(..self.entries.len().saturating_sub(REMEMBERED));
    }

    pub async fn flush(&mut self) -> Result<(), String> {
        while let Some(index) = self.entries.iter().position(|entry| !entry.tally.is_written()) {
            match self.write(&self.entries[index]).await {
                Ok(tally) => self.entries[index].tally = tally,
                Err(error) => {
                    // One that the server finds fault with must not block the rest.
                    if matches!(error.code(), Some(400 | 422)) {
                        self.entries[index].tally.give_up();
                    }
                    return Err(format!("cannot write an Event: {error}"));
                }
            }
        }
        Ok(())
    }

    async fn write(&self, entry: &Entry) -> Result<Tally, ApiError> {
        for _ in 1..ATTEMPTS {
            match self.try_to_write(entry).await {
                // Another replica has written it since we read it, or it has just expired.
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                outcome => return outcome,
            }
        }
        self.try_to_write(entry).await
    }

    async fn try_to_write(&self, entry: &Entry) -> Result<Tally, ApiError> {
        let name = self.name_of(&entry.event);
        let stored = peek(&self.api, &name).await?;
        let Settlement { shared, tally } = entry.tally.settle(stored.as_ref().map(occurrences_in));
        if let Some(stored) = stored {
            let repeat = json!({
                "metadata": {"resourceVersion": stored.metadata.resource_version},
                "count": shared.count,
                "lastTimestamp": stamp(shared.last),
            });
            bounded(self.api.patch(&name, &PatchParams::default(), &Patch::Merge(repeat))).await?;
        } else {
            let object = self.object(&name, &entry.event, shared);
            bounded(self.api.create(&PostParams::default(), &object)).await?;
        }
        Ok(tally)
    }

    fn name_of(&self, event: &ClusterEvent) -> String {
        let stem = format!("{:.200}", self.name);
        let digest = Sha256::digest([self.uid.as_str(), event.reason, event.message.as_str()].join("\n"));
        format!("{}.{:.16}", stem.trim_end_matches(['-', '.']), HEXLOWER.encode(&digest))
    }

    fn object(&self, name: &str, event: &ClusterEvent, occurrences: Occurrences) -> DynamicObject {
        let kind = match event.kind {
            Kind::Normal => "Normal",
            Kind::Warning => "Warning",
        };
        // `kubectl describe` finds an Event only by the uid.
        DynamicObject::new(name, &resource()).data(json!({
            "involvedObject": {
                "apiVersion": API_VERSION, "kind": KIND, "name": self.name, "namespace": self.namespace, "uid": self.uid,
            },
            "type": kind,
            "reason": event.reason,
            "message": format!("{:.1000}", Printable(&event.message).to_string()),
            "source": {"component": "onionbraid"},
            "count": occurrences.count,
            "firstTimestamp": stamp(occurrences.first),
            "lastTimestamp": stamp(occurrences.last),
        }))
    }
}

/// A field that is missing reads as none, or as long ago.
fn occurrences_in(event: &DynamicObject) -> Occurrences {
    let time = |field: &str| event.data[field].as_str().and_then(parse_stamp).unwrap_or(UnixTime(0));
    let count = event.data["count"].as_u64().and_then(|count| u32::try_from(count).ok());
    Occurrences { count: count.unwrap_or(0), first: time("firstTimestamp"), last: time("lastTimestamp") }
}

fn stamp(time: UnixTime) -> String {
    time.to_string().replace(' ', "T") + "Z"
}

fn parse_stamp(text: &str) -> Option<UnixTime> {
    UnixTime::parse(text.strip_suffix('Z')?.replace('T', " ").as_bytes())
}

fn resource() -> ApiResource {
    ApiResource::erase::<k8s_openapi::api::core::v1::Event>(&())
}

const REMEMBERED: usize = 256;
const ATTEMPTS: usize = 5;
