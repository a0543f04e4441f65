//! Writes Events in the core/v1 form, the only one that tor-controller's Role allows.
//!
//! An Event's name follows from what it says, so all replicas write to the same one.

use std::collections::VecDeque;

use data_encoding::HEXLOWER;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::events::{ClusterEvent, Kind};
use super::tally::{Occurrences, Settlement, Tally};
use crate::clock;
use crate::discovery::api_server::{ApiError, Objects, time_of};
use crate::discovery::kubernetes::{API_VERSION, KIND, Subject};
use crate::report::printable::Printable;
use crate::time::UnixTime;

pub(super) struct EventWriter {
    api: Objects<Event>,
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
            api: Objects::new(client, namespace),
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
        let stored = self.api.peek(&name).await?;
        let Settlement { shared, tally } = entry.tally.settle(stored.as_ref().map(occurrences_in));
        let object = self.object(&name, &entry.event, shared);
        if let Some(stored) = stored {
            let repeat = Event {
                metadata: ObjectMeta {
                    resource_version: stored.metadata.resource_version,
                    ..ObjectMeta::default()
                },
                count: object.count,
                last_timestamp: object.last_timestamp,
                ..Event::default()
            };
            self.api.patch(&name, &PatchParams::default(), Patch::Merge(json!(repeat))).await?;
        } else {
            self.api.create(&PostParams::default(), &object).await?;
        }
        Ok(tally)
    }

    fn name_of(&self, event: &ClusterEvent) -> String {
        let stem = format!("{:.200}", self.name);
        let digest = Sha256::digest([self.uid.as_str(), event.reason, event.message.as_str()].join("\n"));
        format!("{}.{:.16}", stem.trim_end_matches(['-', '.']), HEXLOWER.encode(&digest))
    }

    fn object(&self, name: &str, event: &ClusterEvent, occurrences: Occurrences) -> Event {
        let kind = match event.kind {
            Kind::Normal => "Normal",
            Kind::Warning => "Warning",
        };
        Event {
            metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: Some(API_VERSION.to_owned()),
                kind: Some(KIND.to_owned()),
                name: Some(self.name.clone()),
                namespace: Some(self.namespace.clone()),
                // `kubectl describe` finds an Event only by the uid.
                uid: Some(self.uid.clone()),
                ..ObjectReference::default()
            },
            type_: Some(kind.to_owned()),
            reason: Some(event.reason.to_owned()),
            message: Some(format!("{:.1000}", Printable(&event.message).to_string())),
            source: Some(EventSource { component: Some("onionbraid".to_owned()), host: None }),
            count: Some(occurrences.count.try_into().unwrap_or(i32::MAX)),
            first_timestamp: Some(time_of(occurrences.first)),
            last_timestamp: Some(time_of(occurrences.last)),
            ..Event::default()
        }
    }
}

/// A field that is missing reads as none, or as long ago.
fn occurrences_in(event: &Event) -> Occurrences {
    let time = |time: &Option<Time>| {
        UnixTime(time.as_ref().and_then(|time| time.0.as_second().try_into().ok()).unwrap_or(0))
    };
    let count = event.count.and_then(|count| count.try_into().ok()).unwrap_or(0);
    Occurrences { count, first: time(&event.first_timestamp), last: time(&event.last_timestamp) }
}

const REMEMBERED: usize = 256;
const ATTEMPTS: usize = 5;
