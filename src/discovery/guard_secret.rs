//! The Secret that keeps the guards of one set of pods. Each entry is a place, and is named by its number.
//!
//! Any replica may write it, since each write names the version that it changes.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tracing::warn;

use super::api_server::{ApiError, bounded, connect};
use crate::config::parse_object_name;
use crate::guards::places::{Choice, Holder, Place, choose};
use crate::guards::{Guards, Store};

/// Pods that start together lose races to each other.
const MOST_ATTEMPTS: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuardSecret {
    pub namespace: String,
    pub name: String,
}

/// One pod's place in such a Secret.
pub struct PodPlace {
    secret: GuardSecret,
    pod: String,
    /// For a backend, which could give any pod's name: where it was reached.
    reached_at: Option<IpAddr>,
    client: Option<Client>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("it does not exist, and cannot be made; `helm upgrade` makes it again")]
    Missing,
    #[error("the backend's host name is not that of a pod at its address")]
    NotThatPod,
}

impl GuardSecret {
    pub fn place_of(&self, pod: &str, reached_at: Option<IpAddr>) -> PodPlace {
        PodPlace { secret: self.clone(), pod: pod.to_owned(), reached_at, client: None }
    }
}

impl PodPlace {
    /// Takes a place unless the pod has one, puts `own` there unless that is empty, and returns what is there then.
    /// `None` if the pod had better wait for a place.
    pub async fn exchange(&mut self, own: &Guards) -> Result<Option<Guards>, String> {
        let client = match &self.client {
            Some(client) => client.clone(),
            None => self.client.insert(connect().await?).clone(),
        };
        let api = |kind| Api::namespaced_with(client.clone(), &self.secret.namespace, &kind);
        let (secrets, pods) = (api(ApiResource::erase::<Secret>(&())), api(ApiResource::erase::<Pod>(&())));
        let mut attempts = 1;
        loop {
            match self.attempt(&secrets, &pods, own).await {
                Err(Fault::Api(error)) if error.code() == Some(409) && attempts < MOST_ATTEMPTS => {
                    attempts += 1
                }
                outcome => return outcome.map_err(|why| format!("cannot use {}: {why}", self.secret)),
            }
        }
    }

    async fn attempt(
        &self,
        secrets: &Api<DynamicObject>,
        pods: &Api<DynamicObject>,
        own: &Guards,
    ) -> Result<Option<Guards>, Fault> {
        if let Some(ip) = self.reached_at {
            let name = parse_object_name(&self.pod).map_err(|_| Fault::NotThatPod)?;
            bounded(pods.get_opt(&name))
                .await?
                .filter(|pod| has_address(pod, ip))
                .ok_or(Fault::NotThatPod)?;
        }
        let secret = self.get_or_make(secrets).await?;
        let texts = texts_in(&secret);
        let places: Vec<_> = texts.iter().map(|(number, text)| (*number, Place::parse(text))).collect();

        let mut index = places.iter().position(|(_, place)| place.holder.as_ref() == Some(&self.pod));
        if index.is_none() {
            let mut standings = Vec::new();
            for (_, place) in &places {
                let pod = match &place.holder {
                    Some(name) => bounded(pods.get_opt(name)).await?,
                    None => None,
                };
                standings.push((&place.guards, pod.as_ref().map_or(Holder::Gone, standing_of)));
            }
            match choose(&standings, own) {
                Choice::Take(free) => index = Some(free),
                Choice::Add => {}
                Choice::Wait => return Ok(None),
            }
        }
        let (number, mut place) = match index {
            Some(index) => places[index].clone(),
            None => ((0..).find(|number| !texts.contains_key(number)).unwrap_or_default(), Place::default()),
        };
        if texts.get(&number).is_some_and(|text| *text != place.text()) {
            warn!(
                "entry {number} of {} is damaged, and the guards that it has lost are replaced",
                self.secret
            );
        }
        place.holder = Some(self.pod.clone());
        if !own.is_empty() {
            place.guards = own.clone();
        }
        if texts.get(&number) != Some(&place.text()) {
            let patch = Patch::Merge(json!({
                "metadata": {"resourceVersion": secret.resource_version()},
                "stringData": {number.to_string(): place.text()},
            }));
            bounded(secrets.patch(&self.secret.name, &PatchParams::default(), &patch)).await?;
        }
        Ok(Some(place.guards))
    }

    /// The controller may make Secrets. A balancer may not, and the chart makes its own.
    async fn get_or_make(&self, secrets: &Api<DynamicObject>) -> Result<DynamicObject, Fault> {
        if let Some(secret) = bounded(secrets.get_opt(&self.secret.name)).await? {
            return Ok(secret);
        }
        let empty = DynamicObject::new(&self.secret.name, &ApiResource::erase::<Secret>(&()));
        match bounded(secrets.create(&PostParams::default(), &empty)).await {
            Err(error) if error.code() == Some(403) => Err(Fault::Missing),
            made => Ok(made?),
        }
    }
}

impl Store for PodPlace {
    async fn put(&mut self, guards: &Guards) -> Result<(), String> {
        self.exchange(guards).await.map(drop)
    }
}

fn texts_in(secret: &DynamicObject) -> BTreeMap<u32, String> {
    let text = |(name, encoded): (&String, &Value)| {
        let number = name.parse().ok().filter(|number: &u32| number.to_string() == *name)?;
        let bytes = data_encoding::BASE64.decode(encoded.as_str()?.as_bytes()).ok()?;
        Some((number, String::from_utf8_lossy(&bytes).into_owned()))
    };
    secret.data["data"].as_object().into_iter().flatten().filter_map(text).collect()
}

fn status_list<'a>(pod: &'a DynamicObject, name: &str) -> impl Iterator<Item = &'a Value> {
    pod.data["status"][name].as_array().into_iter().flatten()
}

fn has_address(pod: &DynamicObject, ip: IpAddr) -> bool {
    status_list(pod, "podIPs")
        .any(|entry| entry["ip"].as_str().and_then(|text| text.parse().ok()) == Some(ip))
}

fn standing_of(pod: &DynamicObject) -> Holder {
    if matches!(pod.data["status"]["phase"].as_str(), Some("Succeeded" | "Failed")) {
        Holder::Gone
    } else if pod.metadata.deletion_timestamp.is_some() {
        Holder::Leaving
    } else if status_list(pod, "conditions").any(|each| each["type"] == "Ready" && each["status"] == "True") {
        Holder::Ready
    } else {
        Holder::Unready
    }
}

impl fmt::Display for GuardSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Secret {}/{}", self.namespace, self.name)
    }
}
